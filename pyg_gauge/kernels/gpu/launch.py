"""Running the Triton kernels, without ever waiting for the device."""

import hashlib
import linecache
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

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
from ..indices import in_range, sort_index
from ..prepared import derive
from ..schedule import current_schedule
from ..splitting import partials_in_stages, share_out
from ..wiring import Wiring, node_counts
from .dense import mixing_partial
from .shares import Shares, join, share_edges
from .sparse import Source, generate, size_parameters

# Copies of a table's gradient: a few, to spread the atomic adds; or, so that each has one writer
# and the order of the adds is fixed, as many as fit these elements.
_SPREAD_COPIES = 8
_PRIVATE_ELEMENTS = 1 << 26
_THREADS_IN_A_WARP = 32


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
def sparse_kernel(
    form: EdgeProduct, owner: int, wanted: tuple[int, ...], most_lanes: int, most_sums: int
) -> tuple[Any, Source]:
    source = generate(form, ENDS[owner], wanted, most_lanes, most_sums)
    # Triton reads a kernel's source back, by the name of its file.
    name = f"pyg_gauge_kernel_{hashlib.sha256(source.text.encode()).hexdigest()[:16]}.py"
    linecache.cache[name] = len(source.text), None, source.text.splitlines(keepends=True), name
    scope: dict[str, Any] = {"tl": tl, "__name__": __name__}
    exec(compile(source.text, name, "exec"), scope)
    return triton.jit(scope["kernel"], do_not_specialize=size_parameters(wanted)), source


def _checked(form: Form, tensors: Sequence[Tensor], wiring: Wiring, index: Index) -> Tensor | None:
    pairs = zip(form.operands, tensors, strict=True)
    limits = [len(tensor) - operand.span + 1 for operand, tensor in pairs if operand.index is index]
    return in_range(index.value, wiring.table_rows(index), min(limits)) if limits else None


class _Grid(NamedTuple):
    tiles: int  # the programs for each item, which take further tiles if there are more
    rows: int  # the tasks in a tile
    warps: int
    copies: int  # of each table's gradient


def _plan_grid(source: Source, tasks: int, table_size: int) -> _Grid:
    if table_size and torch.are_deterministic_algorithms_enabled():
        tiles = min(tasks, max(_PRIVATE_ELEMENTS // (table_size * source.items), 1))
        return _Grid(tiles, rows=1, warps=1, copies=tiles * source.items)
    schedule = current_schedule()
    rows = max(schedule.rows, _THREADS_IN_A_WARP * schedule.warps // source.lanes)
    return _Grid(triton.cdiv(tasks, rows), rows, schedule.warps, _SPREAD_COPIES)


def _sweep(
    form: EdgeProduct,
    owner: int,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    wiring: Wiring,
) -> dict[int, Tensor]:
    schedule, operands, first = current_schedule(), form.operands, tensors[0]
    kernel, source = sparse_kernel(form, owner, wanted, schedule.channels, schedule.sums_per_warp)
    owner_shape = tensors[form.indices.index(ENDS[owner])].shape
    tasks, shares, graph_sizes = owner_shape[:-1].numel(), None, (1, 1, 1)
    if form.needs_graph and wiring.edges().size(1) == 0:
        tasks = 0
    elif form.needs_graph:
        owners, others = owner_shape[-2], node_counts(form, tensors)[1 - owner]
        shares = derive(share_edges, wiring.edges(), owner, owners, others, schedule.edges)
        graph_sizes = len(shares.cuts) - 1, owners, others or 0
        tasks = owner_shape[:-2].numel() * graph_sizes[0]
    if tasks == 0 or source.items == 0:
        return {i: first.new_zeros(tensors[i].shape) for i in wanted}

    table_size = sum(tensors[i].numel() for i in wanted if operands[i].index.is_table)
    grid = _plan_grid(source, tasks, table_size)
    # How many addends of each result the kernel keeps apart.
    copies = {
        i: grid.copies if operands[i].index.is_table else source.items if operands[i].scalar else 1
        for i in wanted
    }

    def allocate(i: int, *shape: int) -> Tensor:
        if copies[i] > 1:
            return first.new_zeros(copies[i], *shape)
        needs_zeros = i in source.partly_written or operands[i].index.is_table
        return first.new_zeros(shape) if needs_zeros else first.new_empty(shape)

    def add_copies(buffers: dict[int, Tensor]) -> dict[int, Tensor]:
        return {i: each.sum(dim=0) if copies[i] > 1 else each for i, each in buffers.items()}

    outputs = {i: allocate(i, *tensors[i].shape) for i in wanted}
    split = [i for i in wanted if shares is not None and operands[i].index.is_node]
    spills = {i: allocate(i, tasks, operands[i].width) for i in split}
    kernel[(grid.tiles * source.items,)](
        *(t.contiguous() if form.reads(i, wanted) else None for i, t in enumerate(tensors)),
        *outputs.values(),
        *map(spills.get, wanted),
        *(shares or [None] * len(Shares._fields)),
        *(_checked(form, tensors, wiring, index) for index in (Index.LOOKUP, Index.SPECIES)),
        *(tensors[i].numel() for i in wanted),
        *(tasks, *graph_sizes, grid.copies),
        ROWS=grid.rows,
        ITEMS=source.items,
        REAL=tl.float32 if first.dtype == torch.float32 else tl.float64,
        num_warps=grid.warps,
        enable_fp_fusion=True,
    )
    results = add_copies(outputs)
    if shares is not None:
        for i, spill in add_copies(spills).items():
            join(results[i], spill, shares, schedule.edges)
    return results


@cache
def _change_of_basis(operand: Operand) -> EdgeProduct | None:
    """The form whose two derivatives take rows into an operand's basis, and back."""
    if all(segment.basis is None for segment in operand.segments):
        return None
    plain = replace(operand, segments=tuple(replace(s, basis=None) for s in operand.segments))
    paths = tuple(
        Path(s.channels, (tuple(Term(1.0, (Slot(0, n, m), Slot(1, n, m))) for m in range(s.dim)),))
        for n, s in enumerate(operand.segments)
        if s.width
    )
    return EdgeProduct((operand, plain), paths)


def _mixing_partials(
    form: Mixing, wanted: tuple[int, ...], tensors: Sequence[Tensor], wiring: Wiring
) -> list[Tensor]:
    def convert(side: int, rows: Tensor, inward: bool) -> Tensor:
        change = None if side == WEIGHT else _change_of_basis(form.operands[side])
        return rows if change is None else partials(change, (int(inward),), [rows] * 2, wiring)[0]

    inputs = [convert(i, t, True) if form.reads(i, wanted) else t for i, t in enumerate(tensors)]
    species, schedule = None, current_schedule()
    if Index.SPECIES in form.indices:
        species = sort_index("species", wiring.table_rows(Index.SPECIES), len(tensors[WEIGHT]))
    return [convert(i, mixing_partial(form, i, inputs, species, schedule), False) for i in wanted]
