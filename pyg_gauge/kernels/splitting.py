"""Splitting a set of derivatives into parts that one kernel can take."""

from collections.abc import Callable, Sequence

from torch import Tensor

from .forms import ENDS, LEFT, RIGHT, WEIGHT, EdgeProduct, Form, Index, MixedProduct
from .wiring import Wiring, batch_shape

# A back end's function for the derivatives of a form by the wanted operands.
Partials = Callable[[Form, tuple[int, ...], Sequence[Tensor], Wiring], list[Tensor]]

# In multiply-adds: clearing a sum, and reading it again.
_COST_OF_A_SUM = 4


def simplify(
    partials: Partials,
    form: Form,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    wiring: Wiring,
) -> list[Tensor]:
    """Call a back end in a way that spares it the rarer cases.

    It sees no form of edges alone, no batch of edge rows, and without a graph one species a row.
    """
    if not form.needs_graph:
        if Index.RECEIVER not in form.indices:
            assert isinstance(form, EdgeProduct)
            form, wiring = form.on_node_rows, Wiring(species=wiring.lookup)
        if form.looks_up and (batch := batch_shape(form, tensors)):
            wiring = Wiring(species=wiring.table_rows(Index.SPECIES).repeat(batch.numel()))
        return partials(form, wanted, tensors, wiring)
    if batch_shape(form, tensors):
        on_edges = [i for i, index in enumerate(form.indices) if index is Index.EDGE]
        if any(i in wanted or tensors[i].dim() > 2 for i in on_edges):
            return _sample_by_sample(partials, form, wanted, tensors, wiring)
    return partials(form, wanted, tensors, wiring)


def _sample_by_sample(
    partials: Partials,
    form: Form,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    wiring: Wiring,
) -> list[Tensor]:
    results = [tensors[i].new_zeros(tensors[i].shape) for i in wanted]
    for n in range(batch_shape(form, tensors)[0]):
        sample = [tensor[n] if tensor.dim() > 2 else tensor for tensor in tensors]
        parts = simplify(partials, form, wanted, sample, wiring)
        for result, part in zip(results, parts, strict=True):
            (result[n] if result.dim() > 2 else result).add_(part)
    return results


def share_out(
    indices: Sequence[Index], wanted: Sequence[int], default: int | None = None
) -> dict[int, tuple[int, ...]]:
    """Split the ``wanted`` operands between a sweep over each end of the edges.

    A node's row belongs to the sweep over its end. The first sweep takes all other operands. If
    no node is wanted, that is the one over the end ``default``, or the last end with an operand.
    """
    ends = {i: ENDS.index(indices[i]) for i in wanted if indices[i].is_node}
    default = int(Index.RECEIVER in indices) if default is None else default
    first = min(ends.values(), default=default)
    return {
        end: tuple(i for i in wanted if ends.get(i, first) == end)
        for end in sorted({first, *ends.values()})
    }


def cheaper_end(form: MixedProduct, tensors: Sequence[Tensor], wiring: Wiring) -> int | None:
    """The end at which mixing is clearly cheaper: that with fewer nodes, or with wider fields."""
    costs = []
    for end, (product, mixing) in enumerate(form.stages):
        per_node = mixing.work.per_node + _COST_OF_A_SUM * product.operands[end].width
        on_edges = 2 * wiring.edges().size(1) * product.work.per_edge
        costs.append(tensors[end].size(-2) * per_node + on_edges)
    return next((end for end in (LEFT, RIGHT) if 2 * costs[end] < costs[1 - end]), None)


def partials_in_stages(
    partials: Partials,
    form: MixedProduct,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    wiring: Wiring,
) -> list[Tensor]:
    """A mixed product as two separate ops, with the sums between them in memory."""
    weight = tensors[form.weight]

    def unknown_sums(owner: int) -> Tensor:
        width = form.stages[owner].product.operands[owner].width
        return weight.new_empty(()).expand(*tensors[owner].shape[:-1], width)

    def of_product(owner: int, sums: Tensor, wanted: tuple[int, ...]) -> list[Tensor]:
        operands = list(tensors[: form.weight])
        operands[owner] = sums
        return partials(form.stages[owner].product, wanted, operands, wiring)

    def of_mixing(owner: int, sums: Tensor, wanted: tuple[int, ...]) -> list[Tensor]:
        operands = [sums, sums, weight]
        operands[owner] = tensors[owner]
        return partials(form.stages[owner].mixing, wanted, operands, Wiring())

    results: dict[int, Tensor] = {}
    cheaper = cheaper_end(form, tensors, wiring)
    # Sum over edges and then mix, for the weight and for an end that is not the dearer one.
    sides = (LEFT, RIGHT) if cheaper is None else (cheaper,)
    if mixed_last := [i for i in wanted if i in (*sides, form.weight)]:
        for owner, share in share_out(form.indices, mixed_last, cheaper).items():
            (sums,) = of_product(owner, unknown_sums(owner), (owner,))
            in_mixing = tuple(WEIGHT if i == form.weight else i for i in share)
            results.update(zip(share, of_mixing(owner, sums, in_mixing), strict=True))
    # Mix and then sum over edges, for the rest.
    if rest := tuple(i for i in wanted if i not in results):
        owner = RIGHT if cheaper is None else cheaper
        (sums,) = of_mixing(owner, unknown_sums(owner), (1 - owner,))
        results.update(zip(rest, of_product(owner, sums, rest), strict=True))
    return [results[i] for i in wanted]
