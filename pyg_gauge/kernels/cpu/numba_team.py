"""Numba's threads behind OpenMP's interface, for a torch that has no ``GOMP_parallel``."""

import ctypes
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from ..jit import ParallelJit


@intrinsic
def _call(typing_context: Any, function: Any, argument: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return numba.void(numba.int64, numba.int64), generate


@ParallelJit
def _on_each_thread(function: int, argument: int, threads: int) -> None:
    for _ in numba.prange(threads):
        _call(function, argument)  # type: ignore[call-arg]


@ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int32, ctypes.c_int32)
def _fork_join(function: int, argument: int, threads: int, flags: int) -> None:
    _on_each_thread(function, argument, threads, large=True)


# Without an address for the thread's number, workers draw their numbers.
FUNCTIONS = _fork_join, None
