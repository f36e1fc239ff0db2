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
from ..forms import (
    ENDS,
    WEIGHT,
    EdgeProduct,
    Form,
    Index,
    MixedProduct,
    Mixing,
    Operand,
    Path,
    Slot,
    Term,
)
from ..indices import in_range, sort_edges
from ..prepared import derive
from ..splitting import partials_in_stages, share_out
from ..wiring import Wiring, node_counts
from .dense import mixing_partial
from .sparse import Source, generate

# Copies of a table's gradient: a few, to spread the atomic adds; or, so that each has one writer
# and the order of the adds is fixed, as many as fit these elements.
_SPREAD_COPIES = 8
_PRIVATE_ELEMENTS = 1 << 26


def partials(
    form: Form, wanted: tuple[int, ...], tensors: Sequence[Tensor], wiring: Wiring
) -> list[Tensor]:
    if isinstance(form, MixedProduct):
        return partials_in_stages(partials, form, wanted, tensors, wiring)
    with torch.cuda.device_of(tensors[0]):
        if isinstance(form, Mixing):
            return _mixing_partials(form, wanted, tensors, wiring)
        assert isinstance(form, EdgeProduct)
        results: dict[int, Tensor] = {}
        for owner, share in share_out(form.indices, wanted).items():
            results |= _sweep(form, owner, share, tensors, wiring)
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


def _edge_order(edge_index: Tensor, owner: int, counts: tuple[Any, Any]) -> tuple[Tensor, ...]:
    starts, edges = sort_edges(edge_index[owner], counts[owner])
    others = edge_index[1 - owner]
    if counts[1 - owner] is not None:
        others = in_range("edge_index", others, counts[1 - owner])
    return starts, edges, others[edges]


def _checked(form: Form, tensors: Sequence[Tensor], wiring: Wiring, index: Index) -> Tensor | None:
    pairs = zip(form.operands, tensors, strict=True)
    limits = [len(tensor) - operand.span + 1 for operand, tensor in pairs if operand.index is index]
    return in_range(index.value, wiring.table_rows(index), min(limits)) if limits else None


def _sweep(
    form: EdgeProduct,
    owner: int,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    wiring: Wiring,
) -> dict[int, Tensor]:
    kernel, source = sparse_kernel(form, owner, wanted)
    operands, first = form.operands, tensors[0]
    rows = tensors[form.indices.index(ENDS[owner])].shape[:-1].numel()
    order: Sequence[Tensor | None] = None, None, None
    sizes = [1, 1]
    if form.needs_graph:
        counts = node_counts(form, tensors)
        order = derive(_edge_order, wiring.edges(), owner, counts)
        sizes = [count or 0 for count in counts]
    if rows == 0 or source.items == 0 or (form.needs_graph and wiring.edges().size(1) == 0):
        return {i: first.new_zeros(tensors[i].shape) for i in wanted}
    lookups = [_checked(form, tensors, wiring, index) for index in (Index.LOOKUP, Index.SPECIES)]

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
        *(t.contiguous() if form.reads(i, wanted) else None for i, t in enumerate(tensors)),
        *outputs.values(),
        *order,
        *lookups,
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
    form: Mixing, wanted: tuple[int, ...], tensors: Sequence[Tensor], wiring: Wiring
) -> list[Tensor]:
    # Not every Triton multiplies matrices of float64, and a tile's rows must share their weights.
    if tensors[0].dtype == torch.float64 or Index.SPECIES in form.indices:
        return portable.partials(form, wanted, tensors, wiring)

    def convert(side: int, rows: Tensor, inward: bool) -> Tensor:
        change = None if side == WEIGHT else _change_of_basis(form.operands[side])
        return rows if change is None else partials(change, (int(inward),), [rows] * 2, wiring)[0]

    inputs = [convert(i, t, True) if form.reads(i, wanted) else t for i, t in enumerate(tensors)]
    return [convert(i, mixing_partial(form, i, inputs), inward=False) for i in wanted]
