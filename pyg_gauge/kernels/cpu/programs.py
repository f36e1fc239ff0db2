"""Whole kernels for forms, put together from the sparse and dense stages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from ..forms import ENDS, EdgeProduct, Form, Index, MixedProduct, Mixing
from .code import Pointer, Value
from .dense import TILE, DenseStage
from .frame import Frame, Table
from .machine import CACHE_LINE, round_up
from .sparse import EdgeWalk


def dense_stage(form: Mixing | MixedProduct, owner: int, itemsize: int) -> DenseStage:
    mixing = form if isinstance(form, Mixing) else form.stages[owner].mixing
    return DenseStage(mixing, 1 - owner, itemsize)


def build(form: Form, owner: int, wanted: tuple[int, ...], itemsize: int) -> Frame:
    """One sweep over the senders or left side (``owner`` 0), or the receivers or right side.

    Its indices are the order, the lookup and the species. It has an input and an output for each
    operand, and its numbers are the rows of each wanted table.
    """
    count, tables = len(form.operands), [i for i in wanted if form.indices[i].is_table]
    frame = Frame(itemsize, indices=3, inputs=count, outputs=count, numbers=len(tables))
    table_rows = dict(zip(tables, frame.numbers, strict=True))
    if isinstance(form, EdgeProduct):
        _emit_product(frame, form, ENDS[owner], wanted, table_rows)
    elif isinstance(form, Mixing):
        dense = dense_stage(form, owner, itemsize)
        staging, source = dense.stagings[dense.source], frame.inputs[dense.source]

        def stage(row: Value, staged: Pointer) -> None:
            staging.read(frame.code, source(row), staged)

        _emit_tiles(frame, dense, wanted, table_rows, stage)
    else:
        assert isinstance(form, MixedProduct)
        walk = EdgeWalk(frame, form.stages[owner].product, ENDS[owner], (owner,))
        dense = dense_stage(form, owner, itemsize)

        def sum_edges(row: Value, staged: Pointer) -> None:
            walk.emit_row(row, {owner: staged})

        _emit_tiles(frame, dense, wanted, table_rows, sum_edges)
    return frame


def _emit_product(
    frame: Frame,
    form: EdgeProduct,
    owner: Index,
    wanted: tuple[int, ...],
    table_rows: dict[int, Value],
) -> None:
    code, walk = frame.code, EdgeWalk(frame, form, owner, wanted)
    # Without a graph, a row has one "edge", which can write it where it lies.
    staged = [
        i
        for i in wanted
        if form.indices[i] is owner and (form.needs_graph or not form.operands[i].is_plain)
    ]
    sums = {i: frame.scratch(walk.stagings[i].size) for i in staged}

    def copy_out(i: int, total: Pointer) -> None:
        for step in code.over_columns(table_rows[i] * form.operands[i].width):
            step.write(frame.outputs[i].memory, step.read(total))

    line = CACHE_LINE // code.itemsize
    tables = {
        i: Table(rows * round_up(form.operands[i].width, line), partial(copy_out, i))
        for i, rows in table_rows.items()
    }
    with frame.rows(tables) as row:
        walk.emit_row(row, sums)
        for i, memory in sums.items():
            walk.stagings[i].write(code, frame.outputs[i](row), memory)


@contextmanager
def _runs_of_a_species(
    frame: Frame, by_species: bool, start: Value, stop: Value
) -> Iterator[tuple[Value, Value, Value]]:
    """A species, and the part of a chunk's positions that it has."""
    if not by_species:
        yield frame.code.integer(0), start, stop
        return
    with frame.code.loop(0, frame.header["owners"]) as species:
        bounds = frame.order.first_edges + species
        yield species, start.maximum(bounds.load()), stop.minimum((bounds + 1).load())


def _emit_tiles(
    frame: Frame,
    dense: DenseStage,
    wanted: tuple[int, ...],
    table_rows: dict[int, Value],
    fill: Callable[[Value, Pointer], None],
) -> None:
    """``fill`` stages a row of the side that is not swept."""
    code, side, weight = frame.code, dense.target, len(frame.inputs) - 1
    staging, by_species = dense.stagings[side], Index.SPECIES in dense.form.indices
    # The spare row takes the reads of a last register block that reaches past the channels.
    tiles = [frame.scratch((TILE + 1) * each.stride) for each in dense.stagings]
    tables = {}
    if weight in wanted:
        unpack = partial(dense.emit_unpacking, code, table_rows[weight], frame.outputs[weight])
        tables[weight] = Table(table_rows[weight] * dense.sum_size, unpack)
    with (
        frame.chunks(tables) as chunk,
        _runs_of_a_species(frame, by_species, *chunk) as (species, start, stop),
        code.loop(start, stop, TILE) as first,
    ):
        count = (stop - first).minimum(code.integer(TILE))

        @contextmanager
        def tile_rows(which: int) -> Iterator[tuple[Value, Pointer]]:
            with code.loop(0, count) as n:
                row = (frame.order.edges + first + n).load() if by_species else first + n
                yield row, tiles[which] + n * dense.stagings[which].stride

        with tile_rows(dense.source) as (row, staged):
            fill(row, staged)
        if side in wanted:
            packed = frame.inputs[weight](species)
            dense.emit_side(code, tiles[dense.source], packed, tiles[side], count)
            with tile_rows(side) as (row, staged):
                staging.write(code, frame.outputs[side](row), staged)
        if weight in wanted:
            with tile_rows(side) as (row, staged):
                staging.read(code, frame.inputs[side](row), staged)
            dense.emit_weight(code, tiles, frame.sums[weight] + species * dense.sum_size, count)
