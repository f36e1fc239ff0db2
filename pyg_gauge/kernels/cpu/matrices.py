"""Products of stacks of small matrices, of any shape, by one kernel."""

from functools import cache, partial

from torch import Tensor

from .code import Lanes, Pointer, Value
from .compiler import Kernel, load_kernel
from .frame import Frame, Header, Rows
from .machine import host
from .runtime import CHUNK_WORK, Call, launch
from .staging import copy_transposed

_VECTORS = 2  # across a block of the result
_DEPTH = 256  # the rows of a panel of the right matrix


def multiply(left: Tensor, right: Tensor, out: Tensor, keep: float) -> None:
    count, rows, depth = left.shape
    columns, right = right.size(2), right if 1 in right.stride()[1:] else right.contiguous()
    header = Header(count * rows, count * rows * depth * columns, CHUNK_WORK, chunk_rows=32)
    numbers = rows, columns, depth, *left.stride()[1:], *right.stride()[1:]
    launch(Call(_kernel(out.element_size(), keep), header, (), [left, right], [out], numbers))


@cache
def _kernel(itemsize: int, keep: float) -> Kernel:
    return load_kernel(("matrices", itemsize, keep), partial(_emit, itemsize, keep))


def _emit(itemsize: int, keep: float) -> Frame:
    frame = Frame(itemsize, inputs=2, outputs=1, numbers=7)
    code, (rows, columns, depth, *_) = frame.code, frame.numbers
    width = _VECTORS * code.vector
    panel = frame.scratch(_DEPTH * width)
    with (
        frame.chunks() as (start, stop),
        code.loop(start // rows, (stop + rows - 1) // rows) as item,
        code.loop(0, columns, width) as column,
        code.loop(0, depth, _DEPTH) as level,
    ):
        levels = (depth - level).minimum(code.integer(_DEPTH))
        steps = [
            Lanes(code, columns, code.vector, column + v * code.vector) for v in range(_VECTORS)
        ]
        _fill_panel(frame, panel, frame.inputs[1](item), steps, level, levels)
        own = (start - item * rows).maximum(code.integer(0)), (stop - item * rows).minimum(rows)
        _multiply_by_panel(frame, panel, item, own, steps, (level, levels), keep)
    return frame


def _fill_panel(
    frame: Frame, panel: Pointer, right: Pointer, steps: list[Lanes], level: Value, levels: Value
) -> None:
    """Dense rows, with zeros past the last column."""
    code, (_, columns, *_, row_stride, column_stride) = frame.code, frame.numbers
    width, first = _VECTORS * code.vector, steps[0].start
    is_dense = column_stride.compare("==", code.integer(1))
    with code.when(is_dense), code.loop(0, levels) as k:
        for v, step in enumerate(steps):
            (panel + k * width + v * code.vector).store(step.read(right + (level + k) * row_stride))
    with code.when(~is_dense):
        code.clear(panel, levels * width)
        count = (columns - first).minimum(code.integer(width))
        source = Rows(right + level + first * column_stride, column_stride)
        copy_transposed(code, Rows(panel, width), source, levels, count)


def _multiply_by_panel(
    frame: Frame,
    panel: Pointer,
    item: Value,
    own: tuple[Value, Value],
    steps: list[Lanes],
    depths: tuple[Value, Value],
    keep: float,
) -> None:
    code, (_, columns, _, row_stride, depth_stride, *_) = frame.code, frame.numbers
    (level, levels), height, vector = depths, host().registers // 4, code.vector
    sums = [[code.local(code.real, vector) for _ in steps] for _ in range(height)]
    is_first = level.compare("==", code.integer(0))
    with code.loop(*own, height) as first:
        # Rows past the end repeat the last one, and store the same values again.
        rows = [(first + r).minimum(own[1] - 1) for r in range(height)]
        targets = [frame.outputs[0](item) + row * columns for row in rows]
        sources = [frame.inputs[0](item) + row * row_stride + level * depth_stride for row in rows]
        for target, line in zip(targets, sums, strict=True):
            for step, total in zip(steps, line, strict=True):
                old = step.read(target)
                kept = old * step.constant(keep) if keep else step.constant(0)
                total.store(is_first.select(kept, old))
        with code.loop(0, levels) as k:
            right = [(panel + (k * _VECTORS + v) * vector).load(vector) for v in range(_VECTORS)]
            for source, line in zip(sources, sums, strict=True):
                left = (source + k * depth_stride).load().splat(vector)
                for value, total in zip(right, line, strict=True):
                    total.store(total.load(vector) + left * value)
        for target, line in zip(targets, sums, strict=True):
            for step, total in zip(steps, line, strict=True):
                step.write(target, total.load(vector))
