"""A mixed product as two separate ops, with the sums between them in memory."""

from collections.abc import Callable, Sequence

from torch import Tensor

from .forms import Form, Index, MixedProduct

Backend = Callable[
    [Form, tuple[int, ...], Sequence[Tensor], Tensor | None, Tensor | None], list[Tensor]
]


def share_out(indices: Sequence[Index], wanted: Sequence[int]) -> dict[int, tuple[int, ...]]:
    """Split the ``wanted`` operands between a sweep over senders (0) and one over receivers (1).

    A node's row belongs to the sweep over its end. The first sweep takes all other operands.
    """
    ends = {i: int(indices[i] is Index.RECEIVER) for i in wanted if indices[i].is_node}
    first = min(ends.values(), default=1)
    return {
        end: tuple(i for i in wanted if ends.get(i, first) == end)
        for end in sorted({first, *ends.values()})
    }


def partials_in_stages(
    backend: Backend,
    form: MixedProduct,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    edge_index: Tensor | None,
    lookup: Tensor | None,
) -> list[Tensor]:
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
    dense = [i for i in wanted if not form.operands[i].scalar]
    shares = share_out([operand.index for operand in form.operands], dense) if dense else {}
    for owner, share in shares.items():
        product, mixing = form.stages[owner]
        (sums,) = backend(product, (owner,), arguments(owner, None)[0], edge_index, lookup)
        mixed = tuple(min(i, 2) for i in share)
        found = backend(mixing, mixed, arguments(owner, sums)[1], None, None)
        results.update(zip(share, found, strict=True))
    if scalars := tuple(i for i in wanted if i not in results):
        product, mixing = form.stages[1]
        (sums,) = backend(mixing, (0,), arguments(1, None)[1], None, None)
        found = backend(product, scalars, arguments(1, sums)[0], edge_index, lookup)
        results.update(zip(scalars, found, strict=True))
    return [results[i] for i in wanted]
