"""Running a kernel on several threads."""

import ctypes
from array import array
from collections.abc import Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from ..jit import ParallelJit

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


@intrinsic
def _call(typing_context: Any, kernel: Any, arguments: Any, worker: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 2)
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return numba.void(numba.int64, numba.int64, numba.int64), generate


@ParallelJit
def _on_each_worker(kernel: int, arguments: int, workers: int) -> None:
    for worker in numba.prange(workers):
        _call(kernel, arguments, worker)  # type: ignore[call-arg]


def run(kernel: int, arguments: Sequence[int], workers: int) -> None:
    block = array("q", arguments)
    address = block.buffer_info()[0]
    if workers == 1:
        _KERNEL(kernel)(address, 0)
    else:
        _on_each_worker(kernel, address, workers, large=True)
