"""Running the Triton kernels, without ever waiting for the device."""

import hashlib
import linecache
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import portable
from ..forms import ENDS, EdgeProduct, Form, Index, MixedProduct, Mixing, Operand, Path, Slot, Term
from ..indices import in_range, sort_edges
from ..memo import derived
from ..staged import partials_in_stages, sample_by_sample, share_out, shares_edge_outputs
from .dense import mixing_partial
from .sparse import Source, generate

# Copies of a table's gradient: a few, to spread the atomic adds; or, so that each has one writer
# and the order of the adds is fixed, as many as fit these elements.
_SPREAD_COPIES = 8
_PRIVATE_ELEMENTS = 1 << 26


def partials(
    form: Form,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    edge_index: Tensor | None,
    lookup: Tensor | None,
) -> list[Tensor]:
    if isinstance(form, MixedProduct):
        return partials_in_stages(partials, form, wanted, tensors, edge_index, lookup)
    if shares_edge_outputs(form, wanted, tensors):
        return sample_by_sample(partials, form, wanted, tensors, edge_index, lookup)
    with torch.cuda.device_of(tensors[0]):
        if isinstance(form, Mixing):
            return _mixing_partials(form, wanted, tensors)
        assert isinstance(form, EdgeProduct)
        results: dict[int, Tensor] = {}
        for owner, share in share_out([o.index for o in form.operands], wanted).items():
            results |= _sweep(form, owner, share, tensors, edge_index, lookup)
        return [results[i] for i in wanted]


@cache
def sparse_kernel(form: EdgeProduct, owner: int, wanted: tuple[int, ...]) -> tuple[Any, Source]:
    source = generate(form, ENDS[owner], wanted)
    # Triton reads a kernel's source back, by the name of its file.
    name = f"pyg_gauge_kernel_{hashlib.sha256(source.text.encode()).hexdigest()[:16]}.py"
    linecache.cache[name] = len(source.text), None, source.text.splitlines(keepends=True), name
    scope: dict[str, Any] = {"tl": tl, "__name__": __name__}
    exec(compile(source.text, name, "exec"), scope)
    sizes = [*(f"size{i}" for i in wanted), "rows", "owners", "others", "copies"]
    return triton.jit(scope["kernel"], do_not_specialize=sizes), source


def _edge_order(edge_index: Tensor, owner: int, sizes: tuple[int, int]) -> tuple[Tensor, ...]:
    def sort() -> tuple[Tensor, ...]:
        starts, edges = sort_edges(edge_index[owner], sizes[owner])
        others = in_range("edge_index", edge_index[1 - owner], sizes[1 - owner])
        return starts, edges, others[edges]

    return derived(edge_index, ("device order", owner, sizes), sort)


def _sweep(
    form: EdgeProduct,
    owner: int,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    edge_index: Tensor | None,
    lookup: Tensor | None,
) -> dict[int, Tensor]:
    kernel, source = sparse_kernel(form, owner, wanted)
    operands, first = form.operands, tensors[0]
    shapes = {o.index: t.shape for o, t in zip(operands, tensors, strict=True)}
    rows = shapes[ENDS[owner]][:-1].numel()
    order: Sequence[Tensor | None] = None, None, None
    sizes = 1, 1
    if form.needs_graph:
        assert edge_index is not None
        sizes = shapes[Index.SENDER][-2], shapes[Index.RECEIVER][-2]
        order = _edge_order(edge_index, owner, sizes)
    if rows == 0 or source.items == 0 or (edge_index is not None and edge_index.size(1) == 0):
        return {i: first.new_zeros(tensors[i].shape) for i in wanted}
    knots = None
    if limits := [
        len(t) - o.span + 1
        for o, t in zip(operands, tensors, strict=True)
        if o.index is Index.LOOKUP
    ]:
        assert lookup is not None
        knots = derived(lookup, ("knots", *limits), lambda: in_range("lookup", lookup, min(limits)))

    table_size = sum(tensors[i].numel() for i in wanted if operands[i].index.is_table)
    tile_rows, copies = max(32 // source.lanes, 1), _SPREAD_COPIES
    tiles = triton.cdiv(rows, tile_rows)
    if table_size and torch.are_deterministic_algorithms_enabled():
        tile_rows, tiles = 1, min(rows, max(_PRIVATE_ELEMENTS // (table_size * source.items), 1))
        copies = tiles * source.items
    outputs, summed = {}, []
    for i in wanted:
        shape = tensors[i].shape
        if operands[i].index.is_table or operands[i].scalar:
            summed.append(i)
            outputs[i] = first.new_zeros(
                copies if operands[i].index.is_table else source.items, *shape
            )
        else:
            outputs[i] = (
                first.new_zeros(shape) if i in source.partly_written else first.new_empty(shape)
            )
    kernel[(tiles * source.items,)](
        *(None if wanted == (i,) else tensor.contiguous() for i, tensor in enumerate(tensors)),
        *outputs.values(),
        *order,
        knots,
        *(tensors[i].numel() for i in wanted),
        *(rows, sizes[owner], sizes[1 - owner], copies),
        *(tile_rows, source.items, tl.float32 if first.dtype == torch.float32 else tl.float64),
        num_warps=1,
    )
    return outputs | {i: outputs[i].sum(dim=0) for i in summed}


@cache
def _change_of_basis(operand: Operand) -> EdgeProduct | None:
    """The form whose two derivatives take rows into an operand's basis, and back."""
    if all(segment.basis is None for segment in operand.segments):
        return None
    plain = replace(operand, segments=tuple(replace(s, basis=None) for s in operand.segments))
    paths = tuple(
        Path(s.channels, (tuple(Term(1.0, (Slot(0, n, m), Slot(1, n, m))) for m in range(s.dim)),))
        for n, s in enumerate(operand.segments)
    )
    return EdgeProduct((operand, plain), paths)


def _mixing_partials(
    form: Mixing, wanted: tuple[int, ...], tensors: Sequence[Tensor]
) -> list[Tensor]:
    if tensors[0].dtype == torch.float64:  # not every Triton multiplies such matrices
        return portable.partials(form, wanted, tensors, None, None)

    def convert(side: int, rows: Tensor, inward: bool) -> Tensor:
        change = _change_of_basis(form.operands[side]) if side < 2 else None
        return (
            rows
            if change is None
            else partials(change, (int(inward),), [rows, rows], None, None)[0]
        )

    inputs = [t if wanted == (i,) else convert(i, t, inward=True) for i, t in enumerate(tensors)]
    return [convert(i, mixing_partial(form, i, inputs), inward=False) for i in wanted]
