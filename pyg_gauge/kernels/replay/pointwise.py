"""Sums, products, copies and fills of matrices, as CPU kernels that take any shape."""

import operator
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from ..._private import to_copy_op
from ..cache import source_digest
from ..cpu.code import Lanes, Value, real_type
from ..cpu.compiler import Kernel, load_kernel
from ..cpu.frame import Frame, Header
from ..cpu.runtime import CHUNK_WORK, Call
from .steps import Affine, Step, View

aten = torch.ops.aten
_WORK_PER_ELEMENT = 4
_NARROW = 16  # shorter rows are run together, where they follow one another

_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "copy": lambda value: value,
}
# Each op's function, and its operands, given its arguments.
_OPS: dict[Any, tuple[str, Callable[..., Any]]] = {
    **{
        op: (name, lambda *operands: operands)
        for name in ("add", "sub", "mul", "div", "neg")
        for op in (getattr(aten, name), getattr(aten, f"{name}_"))
    },
    aten.rsub: ("sub", lambda *operands: operands[::-1]),
    **dict.fromkeys([aten.clone, to_copy_op], ("copy", lambda x: [x])),
    **dict.fromkeys([aten.copy_, aten.fill_], ("copy", lambda out, x, *_: [x])),
    **dict.fromkeys([aten.zeros, aten.zeros_like, aten.new_zeros], ("copy", lambda *_: [0])),
    aten.zero_: ("copy", lambda *_: [0]),
    **dict.fromkeys([aten.ones, aten.ones_like, aten.new_ones], ("copy", lambda *_: [1])),
}
_REALS = torch.float32, torch.float64


def as_kernel(step: Step) -> Step | None:
    """The step as a kernel with exactly the same result, if there is one."""
    if step.op is None or step.op.overloadpacket not in _OPS or len(step.written) != 1:
        return None
    (name, choose), (out,) = _OPS[step.op.overloadpacket], step.written
    operands = choose(*step.arguments)
    views = [each for each in operands if isinstance(each, View)]
    if name != "copy" and (step.options or len(operands) != (1 if name == "neg" else 2)):
        return None
    dtypes = {view.dtype for view in (out, *views)}
    if not dtypes <= set(_REALS) or (name != "copy" and len(dtypes) > 1):
        return None
    if any(not isinstance(each, View | int | float) for each in operands):
        return None
    if (matrices := _as_matrices(out, views)) is None:
        return None
    (target, *sources), remaining = matrices, iter(matrices[1:])
    (rows, columns), kinds = target.shape, []
    for operand in operands:
        is_view = isinstance(operand, View)
        kinds.append(
            (operand.dtype.itemsize, next(remaining).strides[1]) if is_view else float(operand)
        )
    work = _WORK_PER_ELEMENT * _product(rows, columns) if _product(rows, columns) else 0
    kernel = _kernel(name, out.dtype.itemsize, *kinds)
    call = Call(kernel, Header(rows, work, CHUNK_WORK), (), sources, [target], [columns])
    alike = {view.buffer for view in views if view[1:] == out[1:]}
    in_place = alike - {view.buffer for view in views if view[1:] != out[1:]}
    return Step(None, (call,), (), (), (target,), tuple(sorted(in_place, key=lambda b: b.number)))


def _product(first: Any, second: Any) -> Any:
    """``None`` if it is not affine."""
    return None if isinstance(first, Affine) and isinstance(second, Affine) else first * second


def _as_matrices(out: View, inputs: list[View]) -> list[View] | None:
    """All views in the shape of the output, as two dimensions, of which the last is dense."""
    views, strides = [out, *inputs], []
    for view in views:
        own = [
            0 if size == 1 else step for size, step in zip(view.shape, view.strides, strict=True)
        ]
        strides.append([0] * (len(out.shape) - len(own)) + own)
    # From the innermost outwards: a size, and each view's stride.
    dims: list[tuple[Any, list[Any]]] = []
    for size, *steps in reversed(list(zip(out.shape, *strides, strict=True))):
        if size == 1:
            continue
        inner, inner_steps = dims[-1] if dims else (None, [])
        follows = dims and steps == [step and _product(inner, step) for step in inner_steps]
        wide = len(dims) == 1 and isinstance(inner, int) and inner >= _NARROW
        if follows and not wide and _product(size, inner) is not None:
            dims[-1] = _product(size, inner), inner_steps
        else:
            dims.append((size, steps))
    if not dims or dims[0][1][0] != 1 or any(step not in (0, 1) for step in dims[0][1]):
        dims.insert(0, (1, [1] * len(views)))
    if len(dims) > 2:
        return None
    (columns, column_steps), (rows, row_steps) = (*dims, (1, [0] * len(views)))[:2]
    layouts = zip(views, row_steps, column_steps, strict=True)
    return [view._replace(shape=(rows, columns), strides=tuple(steps)) for view, *steps in layouts]


@cache
def _kernel(name: str, itemsize: int, *operands: float | tuple[int, int]) -> Kernel:
    """An operand is a number, or a tensor's item size and its stride within a row."""
    source = source_digest(Path(__file__))
    return load_kernel((source, name, itemsize, operands), partial(_emit, name, itemsize, operands))


def _emit(name: str, itemsize: int, operands: Any) -> Frame:
    tensors = sum(isinstance(each, tuple) for each in operands)
    frame = Frame(itemsize, inputs=tensors, outputs=1, numbers=1)

    def values(row: Value, step: Lanes) -> Any:
        inputs = iter(frame.inputs)
        for operand in operands:
            if not isinstance(operand, tuple):
                yield step.constant(operand)
                continue
            (size, stride), rows = operand, next(inputs)
            start = rows.memory.of(real_type(size)) + row * rows.stride
            yield (step.read(start) if stride else start.load().splat(step.count)).to_real()

    with frame.rows() as row:
        for step in frame.code.over_columns(frame.numbers[0]):
            step.write(frame.outputs[0](row), _FUNCTIONS[name](*values(row, step)))
    return frame
