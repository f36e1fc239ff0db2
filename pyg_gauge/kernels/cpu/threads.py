"""Running a kernel on several threads."""

from array import array
from collections.abc import Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from ..jit import ParallelJit, available_threads
from .compiler import Kernel
from .memory import scratch_address

# Multiply-adds that are worth waking a thread for.
_CHUNK_WORK = 400_000
_MOST_CHUNKS = 64
NO_GRAPH = 0, 0, 0, 0, 0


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


def count_chunks(work: int, most: int) -> int:
    """A power of two that depends on the problem alone, and so do the results' last bits."""
    return 1 << (max(min(work // _CHUNK_WORK, most, _MOST_CHUNKS), 1).bit_length() - 1)


def run(
    kernel: Kernel, chunks: int, rows: int, graph: Sequence[int], lookup: int, operands: list[int]
) -> None:
    """The arguments are those of :class:`~pyg_gauge.kernels.cpu.frame.Header`, and what follows."""
    workers = min(available_threads(), chunks) if chunks > 1 else 1
    scratch = scratch_address(workers * kernel.scratch_size * kernel.itemsize)
    header = workers, chunks, rows, *graph, lookup, scratch, kernel.scratch_size
    block = array("q", [*header, *operands, *[0] * workers])
    if workers == 1:
        kernel.function(block.buffer_info()[0], 0)
    else:
        _on_each_worker(kernel.address, block.buffer_info()[0], workers, large=True)
