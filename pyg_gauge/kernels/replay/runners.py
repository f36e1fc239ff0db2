"""Running steps: a row of CPU kernels in one call, and any other op through torch."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import _private
from ..threads import import_compiled
from .memory import Memory, factor_matrix
from .steps import Affine, CannotReplay, Step, View, find, substitute

_FACTORY_OPTIONS = "dtype", "layout", "device", "pin_memory", "memory_format"
_CPU = f"{__package__.rpartition('.')[0]}.cpu"


class Runner:
    """A list of steps, bound to the memory of a program."""

    def __init__(self, steps: Sequence[Step], memory: Memory, point: tuple[int, ...]) -> None:
        self._memory = memory
        self._numbers: list[Any] = []  # the blocks of all kernels, with offsets for addresses
        self._buffers: list[int] = []  # the buffer that each of those numbers is an offset into
        self._varying_ops: dict[int, _OpCall] = {}  # those with a size among their arguments
        self._parts: list[Callable[[], Any]] = []
        spans = []
        for is_kernel, row in groupby(steps, lambda step: step.op is None):
            if is_kernel:
                start = len(self._numbers)
                for step in row:
                    self._add_block(step.arguments[0])
                spans.append((len(self._parts), start, len(self._numbers)))
                self._parts.append(lambda: None)
            else:
                for step in row:
                    call = _OpCall(step, memory)
                    if call.varies:
                        self._varying_ops[len(self._parts)] = call
                    self._parts.append(call.at(point))
        self._factors = factor_matrix(self._numbers, len(point))
        self._owners = np.array(self._buffers, np.int64)
        self._blocks = np.zeros(len(self._numbers), np.int64)
        for position, start, stop in spans:
            self._parts[position] = self._kernels(start, stop)
        self.bind(point)

    def _add_block(self, call: Any) -> None:
        leading = call.leading()
        self._numbers += leading
        self._buffers += [-1] * len(leading)
        for view in (*call.indices, *call.inputs, *call.outputs):
            self._numbers += (
                (view.offset * view.dtype.itemsize, view.strides[0]) if view else (0, 0)
            )
            self._buffers += view.buffer.number if view else -1, -1

    def _kernels(self, start: int, stop: int) -> Callable[[], None]:
        run_blocks = import_compiled(f"{_CPU}.runtime").run_blocks
        first, end = (self._blocks.ctypes.data + 8 * place for place in (start, stop))

        def run() -> None:
            if not run_blocks(first, end):
                raise CannotReplay("An index is out of range")

        return run

    def bind(self, point: tuple[int, ...]) -> None:
        np.add(self._factors @ point, self._memory.addresses[self._owners], out=self._blocks)
        for position, call in self._varying_ops.items():
            self._parts[position] = call.at(point)

    def run(self) -> None:
        for part in self._parts:
            part()


class _OpCall:
    def __init__(self, step: Step, memory: Memory) -> None:
        self._parts = substitute(View, memory.tensor, (step.arguments, step.options, step.results))
        self.varies = any(find(Affine, self._parts))
        all_fresh = all(isinstance(each, View) for each in step.results)
        self._op, self._out_names = (all_fresh and _out_variant(step.op)) or (step.op, ())
        self._keywords = {each.name for each in _private.schema(self._op).arguments}

    def at(self, point: tuple[int, ...]) -> Callable[[], Any]:
        arguments, options, results = substitute(Affine, lambda n: n.at(point), self._parts)
        options = {key: value for key, value in options if key in self._keywords}
        options.update(zip(self._out_names, results, strict=False))
        call = partial(_private.bare_function(self._op), *arguments, **options)
        if self._out_names or all(each is None for each in results):
            return call
        return partial(_run_and_copy, call, results, self._op)


def _run_and_copy(call: Callable[[], Any], results: Sequence[Any], op: Any) -> None:
    out = call()
    for found, expected in zip(
        out if isinstance(out, tuple | list) else [out], results, strict=True
    ):
        if isinstance(expected, Tensor) and found.shape == expected.shape:
            expected.copy_(found)
        elif isinstance(expected, Tensor) or (expected is not None and found != expected):
            raise CannotReplay(f"The result of {op} depends on the values of its input")


@cache
def _out_variant(op: Any) -> tuple[Any, tuple[str, ...]] | None:
    """The overload that writes into given tensors, and the names of those."""
    if op.namespace != "aten" or torch.Tag.dynamic_output_shape in op.tags:
        return None

    def inputs(overload: Any) -> list[tuple[str, str]]:
        arguments = _private.schema(overload).arguments
        kept = [
            a for a in arguments if not (a.is_out or (a.kwarg_only and a.name in _FACTORY_OPTIONS))
        ]
        return [(each.name, str(each.type)) for each in kept]

    for name in op.overloadpacket.overloads():
        other = getattr(op.overloadpacket, name)
        outs = [each for each in _private.schema(other).arguments if each.is_out]
        # Torch generates the missing ones as a call and a copy, without the options of a factory.
        is_real = torch.Tag.generated not in other.tags and all(
            str(o.type) == "Tensor" for o in outs
        )
        if outs and is_real and inputs(other) == inputs(op):
            return other, tuple(each.name for each in outs)
    return None
