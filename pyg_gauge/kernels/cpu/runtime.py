"""Running kernels: one call into machine code takes any number of them, on torch's threads."""

import ctypes
from array import array
from collections.abc import Sequence
from enum import IntEnum, auto
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from torch import Tensor

from ..memory import workspace
from ..recorder import active_recorder
from ..threads import available_threads, import_compiled
from .code import INT, INT32, POINTER, Code, Pointer, Value
from .compiler import Kernel, load_code
from .frame import MOST_CHUNKS, Header, Job, Preamble, read_block

# Multiply-adds that are worth a second thread, and that are worth each further chunk.
_SHARED_WORK = 150_000
CHUNK_WORK = 400_000
_FEWEST_ROWS_TO_SHARE = 8
_FIXED_LENGTH = len(Preamble._fields) + len(Header._fields)


class Call(NamedTuple):
    """One kernel and its arguments, in the order of its :class:`~.frame.Frame`."""

    kernel: Kernel
    header: Header
    indices: Sequence[Any] = ()
    inputs: Sequence[Any] = ()
    outputs: Sequence[Any] = ()
    numbers: Sequence[int] = ()

    def leading(self) -> list[int]:
        """The block up to its tensors."""
        kernel, header, indices, inputs, outputs, numbers = self
        tensors = len(indices) + len(inputs) + len(outputs)
        return [_FIXED_LENGTH + len(numbers) + 2 * tensors, *kernel, *header, *numbers]


def as_rows(tensor: Tensor) -> Tensor:
    """One dense row or a matrix of them, which is all that kernels read. A view if it can be."""
    if tensor.dim() > 2:
        tensor = tensor.flatten(0, -2)
    return tensor if tensor.stride()[-1] == 1 else tensor.contiguous()


def launch(call: Call) -> bool:
    """Run a call on tensors that are matrices, 1-D or ``None``. False if an index is bad."""
    block = call.leading()
    for tensor in (*call.indices, *call.inputs, *call.outputs):
        block += (0, 0) if tensor is None else (tensor.data_ptr(), tensor.stride()[0])
    if (recorder := active_recorder()) is not None:
        recorder.note_call(call)
    memory = array("q", block)
    start = memory.buffer_info()[0]
    return run_blocks(start, start + 8 * len(block))


class _Run(IntEnum):
    """The one argument of the loop over blocks."""

    BLOCK = 0  # the next to run
    END = auto()
    THREADS = auto()
    WORKSPACE = auto()
    CAPACITY = auto()  # of the workspace in bytes, or what the next block needs if that is more
    FORK_JOIN = auto()
    THREAD_NUMBER = auto()
    FAILED = auto()


def run_blocks(start: int, end: int) -> bool:
    """Run the blocks between two addresses, in order. False if one found an index out of range."""
    loop, needed = _loop(), 0
    while start < end:
        run = array("q", [start, end, available_threads(), *workspace(needed), *_team(), 0])
        loop(run.buffer_info()[0])
        start, _, _, _, needed, _, _, failed = run
        if failed:
            return False
    return True


@cache
def _team() -> tuple[int, int]:
    """The addresses of ``GOMP_parallel`` and ``omp_get_thread_num`` in torch's own OpenMP.

    Threads of another pool would compete with torch's, which keep spinning after each operation.
    """
    for path in Path(torch.__file__).with_name("lib").glob("libtorch_cpu.*"):
        library = ctypes.CDLL(str(path))
        if hasattr(library, "GOMP_parallel"):
            functions = library.GOMP_parallel, library.omp_get_thread_num
            break
    else:
        functions = import_compiled(f"{__package__}.numba_team").FUNCTIONS
    fork_join, thread_number = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions)
    return fork_join, thread_number


@cache
def _loop() -> Any:
    return ctypes.CFUNCTYPE(None, ctypes.c_int64)(load_code("runtime", _emit_loop).address)


def _count_chunks(code: Code, header: Any) -> Value:
    """A power of two that depends on the problem alone, and so do the results' last bits."""
    most = (header.work // header.chunk_work).minimum(header.rows // header.chunk_rows)
    enough_work = header.work.compare(">=", code.integer(_SHARED_WORK))
    enough_rows = header.rows.compare(">=", code.integer(_FEWEST_ROWS_TO_SHARE))
    chunks = (enough_work & enough_rows).select(code.integer(2), code.integer(1))
    for power in range(2, MOST_CHUNKS.bit_length()):
        count = code.integer(1 << power)
        chunks = most.compare(">=", count).select(count, chunks)
    return chunks


def _call_kernel(code: Code, job: Pointer, worker: Value) -> None:
    block = code.pointer((job + Job.BLOCK.value).load(), INT)
    code.call_address(read_block(block)[0].kernel, block, job, worker)  # type: ignore[arg-type]


def _emit_worker(module: ir.Module) -> Value:
    """The function that each thread of a team runs."""
    code = Code(module, 8, "worker", [POINTER])
    job = Pointer(code, code.function.args[0], INT)
    function, number = (job + Job.THREAD_NUMBER.value).load(), code.local(INT, 1)
    known = function.compare("!=", code.integer(0))
    with code.when(known):
        number.store(code.call_address(function, returns=INT32).convert(INT))
    with code.when(~known):
        number.store((job + Job.ARRIVED.value).increment())
    _call_kernel(code, job, number.load())
    code.builder.ret_void()
    return Value(code, code.function)


def _emit_loop() -> tuple[Code, int]:
    code = Code(ir.Module(), 8, "kernel", [POINTER])
    worker, zero = _emit_worker(code.module), code.integer(0)
    run = {field: Pointer(code, code.function.args[0], INT) + field.value for field in _Run}
    memory = code.local(INT, Job.TAKEN + MOST_CHUNKS)
    job = {field: memory + field.value for field in Job}
    with code.repeat(lambda: run[_Run.BLOCK].load().compare("<", run[_Run.END].load())):
        address = run[_Run.BLOCK].load()
        preamble: Any
        preamble, header = read_block(code.pointer(address, INT))
        chunks = _count_chunks(code, header)
        workers = chunks.minimum(run[_Run.THREADS].load())
        scratch = workers * preamble.scratch_bytes
        needed = scratch + chunks * header.sums * preamble.itemsize
        with code.when(needed.compare(">", run[_Run.CAPACITY].load())):
            run[_Run.CAPACITY].store(needed)
            code.builder.ret_void()
        start = run[_Run.WORKSPACE].load()
        values = [address, run[_Run.THREAD_NUMBER].load(), workers, chunks, start, start + scratch]
        for field, value in zip(Job, [*values, zero, zero, zero], strict=False):
            job[field].store(value)
        with code.loop(0, workers) as n:
            (job[Job.TAKEN] + n).store(zero)
        alone = workers.compare("==", code.integer(1))
        with code.when(alone):
            _call_kernel(code, memory, zero)
        with code.when(~alone):
            team_size, flags = workers.convert(INT32), zero.convert(INT32)
            code.call_address(run[_Run.FORK_JOIN].load(), worker, memory, team_size, flags)
        run[_Run.FAILED].store(job[Job.FAILED].load())
        with code.when(job[Job.FAILED].load().compare("!=", zero)):
            code.builder.ret_void()
        run[_Run.BLOCK].store(address + preamble.length * 8)
    return code, 0
