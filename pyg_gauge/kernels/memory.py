"""Allocating a kernel's outputs.

The system allocator hands large blocks back to the operating system, and faulting them in again
takes longer than most kernels. So a bounded number of them is kept for reuse.
"""

import math
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .recorder import active_recorder
from .threads import at_fork

POOL_BYTES = 256 << 20
_SMALL = 256 << 10
_ALIGNMENT = 64
_DTYPES: dict[torch.dtype, np.dtype] = {
    torch.float32: np.dtype("f4"),
    torch.float64: np.dtype("f8"),
    torch.int64: np.dtype("i8"),
}


@dataclass(eq=False)
class _Block:
    memory: np.ndarray
    user: Callable[[], np.ndarray | None] = lambda: None


_blocks: list[_Block] = []
_lock = threading.Lock()
_scratch = threading.local()


def _start_afresh() -> None:
    global _lock
    _lock = threading.Lock()
    _blocks.clear()


at_fork(after_in_child=_start_afresh)


def release_memory() -> None:
    """Give the blocks that are kept for reuse back to the system."""
    with _lock:
        _blocks.clear()
    vars(_scratch).clear()


def workspace(size: int) -> tuple[int, int]:
    """The address and the size of ``size`` bytes or more, which are the calling thread's own."""
    if size > getattr(_scratch, "size", -1):
        _scratch.memory = _new_block(size).memory
        _scratch.size, _scratch.address = size, _scratch.memory.ctypes.data
    return _scratch.address, _scratch.size


def _new_block(size: int) -> _Block:
    memory = np.empty(size + _ALIGNMENT, np.uint8)  # NumPy asks for huge pages
    start = -memory.ctypes.data % _ALIGNMENT
    return _Block(memory[start : start + size])


def allocate(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Like ``torch.empty``."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALL or active_recorder() is not None:  # which must see the memory being made
        return torch.empty(shape, dtype=dtype, device="cpu")
    with _lock:
        # The last one used is the likeliest to be in the cache.
        for block in reversed(_blocks):
            if size <= len(block.memory) <= 2 * size and block.user() is None:
                _blocks.remove(block)
                _blocks.append(block)
                break
        else:
            # Batches vary in size, so a block that is a little too small has had its day.
            _blocks[:] = [
                b
                for b in _blocks
                if b.user() is not None or not size < 2 * len(b.memory) < 2 * size
            ]
            block = _new_block(size)
            if len(block.memory) <= POOL_BYTES // 2:
                _blocks.append(block)
            while sum(len(each.memory) for each in _blocks) > POOL_BYTES:
                del _blocks[0]
        # The tensor's storage holds this view, and the block is idle once the view is gone.
        view = np.ndarray(shape, _DTYPES[dtype], block.memory)
        block.user = weakref.ref(view)
    return torch.from_numpy(view)
