"""Splitting a set of derivatives into steps that one kernel can take."""

from collections.abc import Callable, Sequence

from torch import Tensor

from .forms import Form, Index, MixedProduct

Backend = Callable[
    [Form, tuple[int, ...], Sequence[Tensor], Tensor | None, Tensor | None], list[Tensor]
]

# In multiply-adds: clearing a sum, and reading it again.
_COST_OF_A_SUM = 4


def share_out(
    indices: Sequence[Index], wanted: Sequence[int], default: int | None = None
) -> dict[int, tuple[int, ...]]:
    """Split the ``wanted`` operands between a sweep over senders (0) and one over receivers (1).

    A node's row belongs to the sweep over its end. The first sweep takes all other operands; if
    no node is wanted, that is the one over the end ``default``, or the receivers.
    """
    ends = {i: int(indices[i] is Index.RECEIVER) for i in wanted if indices[i].is_node}
    first = min(ends.values(), default=1 if default is None else default)
    return {
        end: tuple(i for i in wanted if ends.get(i, first) == end)
        for end in sorted({first, *ends.values()})
    }


def cheaper_end(
    form: MixedProduct, tensors: Sequence[Tensor], edge_index: Tensor | None
) -> int | None:
    """The end at which mixing is clearly cheaper: that with fewer nodes, or with wider fields."""
    assert edge_index is not None
    costs = []
    for end, (product, mixing) in enumerate(form.stages):
        sums = product.operands[end].width
        on_nodes = tensors[end].size(-2) * (mixing.work[1] + _COST_OF_A_SUM * sums)
        costs.append(on_nodes + 2 * edge_index.size(1) * product.work[0])
    return next((end for end in (0, 1) if 2 * costs[end] < costs[1 - end]), None)


def partials_in_stages(
    backend: Backend,
    form: MixedProduct,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    edge_index: Tensor | None,
    lookup: Tensor | None,
) -> list[Tensor]:
    """A mixed product as two separate ops, with the sums between them in memory."""
    *ends_and_scalars, weight = tensors

    def arguments(owner: int, sums: Tensor | None) -> tuple[list[Tensor], list[Tensor]]:
        if sums is None:
            width = form.stages[owner].product.operands[owner].width
            sums = weight.new_empty(()).expand(*tensors[owner].shape[:-1], width)
        to_product = list(ends_and_scalars)
        to_product[owner] = sums
        to_mixing = [sums, sums, weight]
        to_mixing[owner] = tensors[owner]
        return to_product, to_mixing

    results: dict[int, Tensor] = {}
    cheaper = cheaper_end(form, tensors, edge_index)
    # Gather and then mix, for the weight and for an end that is not the dearer one.
    dense = [i for i in wanted if i == len(tensors) - 1 or (i < 2 and cheaper in (i, None))]
    shares = (
        share_out([operand.index for operand in form.operands], dense, cheaper) if dense else {}
    )
    for owner, share in shares.items():
        product, mixing = form.stages[owner]
        (sums,) = backend(product, (owner,), arguments(owner, None)[0], edge_index, lookup)
        mixed = tuple(min(i, 2) for i in share)
        found = backend(mixing, mixed, arguments(owner, sums)[1], None, None)
        results.update(zip(share, found, strict=True))
    # Mix and then scatter, for the rest.
    if rest := tuple(i for i in wanted if i not in results):
        owner = 1 if cheaper is None else cheaper
        product, mixing = form.stages[owner]
        (sums,) = backend(mixing, (1 - owner,), arguments(owner, None)[1], None, None)
        found = backend(product, rest, arguments(owner, sums)[0], edge_index, lookup)
        results.update(zip(rest, found, strict=True))
    return [results[i] for i in wanted]


def shares_edge_outputs(form: Form, wanted: tuple[int, ...], tensors: Sequence[Tensor]) -> bool:
    """Whether several samples of a batch would write the gradient of one edge."""
    return tensors[0].dim() > 2 and any(form.operands[i].index is Index.EDGE for i in wanted)


def sample_by_sample(
    backend: Backend,
    form: Form,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    edge_index: Tensor | None,
    lookup: Tensor | None,
) -> list[Tensor]:
    on_nodes = [operand.index.is_node for operand in form.operands]
    results = [tensors[i].new_zeros(tensors[i].shape) for i in wanted]
    for n in range(len(tensors[0])):
        sample = [t[n] if node else t for t, node in zip(tensors, on_nodes, strict=True)]
        found = backend(form, wanted, sample, edge_index, lookup)
        for i, result, part in zip(wanted, results, found, strict=True):
            (result[n] if on_nodes[i] else result).add_(part)
    return results
