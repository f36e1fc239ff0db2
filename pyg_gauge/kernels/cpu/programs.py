"""Whole kernels, put together from the sparse and dense stages."""

from collections.abc import Callable

from ..forms import ENDS, EdgeProduct, Form, Index, MixedProduct, Mixing
from .code import Pointer, Value
from .dense import TILE, DenseStage
from .frame import Frame
from .sparse import EdgeWalk


def dense_stage(form: Mixing | MixedProduct, owner: int, itemsize: int) -> DenseStage:
    mixing = form if isinstance(form, Mixing) else form.stages[owner].mixing
    return DenseStage(mixing, 1 - owner, itemsize)


def build(form: Form, owner: int, wanted: tuple[int, ...], itemsize: int) -> Frame:
    """One sweep over the senders or left side (``owner`` 0), or the receivers or right side."""
    frame = Frame(itemsize, len(form.operands))
    if isinstance(form, EdgeProduct):
        _emit_product(frame, form, ENDS[owner], wanted)
    elif isinstance(form, Mixing):
        dense = dense_stage(form, owner, itemsize)
        staging, source = dense.stagings[dense.source], frame.inputs[dense.source]

        def stage(row: Value, staged: Pointer) -> None:
            staging.read(frame.code, source + row * staging.operand.width, staged)

        _emit_tiles(frame, dense, wanted, stage)
    else:
        assert isinstance(form, MixedProduct)
        walk = EdgeWalk(frame, form.stages[owner].product, ENDS[owner], (owner,))
        dense = dense_stage(form, owner, itemsize)
        _emit_tiles(frame, dense, wanted, lambda row, sums: walk.emit_row(row, {owner: sums}))
    return frame


def _emit_product(frame: Frame, form: EdgeProduct, owner: Index, wanted: tuple[int, ...]) -> None:
    walk = EdgeWalk(frame, form, owner, wanted)
    owned = [i for i in wanted if form.operands[i].index is owner]
    sums = {i: frame.scratch(walk.stagings[i].size) for i in owned}
    tables = [i for i in wanted if form.operands[i].index.is_table]
    with frame.rows(tables) as row:
        walk.emit_row(row, sums)
        for i, staged in sums.items():
            target = frame.outputs[i] + row * form.operands[i].width
            walk.stagings[i].write(frame.code, target, staged)


def _emit_tiles(
    frame: Frame,
    dense: DenseStage,
    wanted: tuple[int, ...],
    fill: Callable[[Value, Pointer], None],
) -> None:
    code, side, weight = frame.code, dense.target, len(frame.inputs) - 1
    staging = dense.stagings[side]
    # The spare row takes the reads of a last register block that reaches past the channels.
    tiles = [frame.scratch((TILE + 1) * each.stride) for each in dense.stagings]
    with (
        frame.chunks([weight] if weight in wanted else []) as (start, stop),
        code.loop(start, stop, TILE) as first,
    ):
        rows = (stop - first).minimum(code.integer(TILE))

        def move(transfer: Callable[..., None], tensor: Pointer) -> None:
            with code.loop(0, rows) as n:
                row = tensor + (first + n) * staging.operand.width
                transfer(code, row, tiles[side] + n * staging.stride)

        with code.loop(0, rows) as n:
            fill(first + n, tiles[dense.source] + n * dense.stagings[dense.source].stride)
        if side in wanted:
            dense.emit_side(code, tiles[dense.source], frame.inputs[weight], tiles[side], rows)
            move(staging.write, frame.outputs[side])
        if weight in wanted:
            move(staging.read, frame.inputs[side])
            dense.emit_weight(code, tiles, frame.outputs[weight], rows)
