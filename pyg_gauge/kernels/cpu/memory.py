"""Allocating a kernel's outputs."""

import ctypes
import mmap
from collections.abc import Sequence

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20
_ADVICE = getattr(mmap, "MADV_HUGEPAGE", None)
_libc = None if _ADVICE is None else ctypes.CDLL(None)


def allocate(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """``torch.empty``, on huge pages: faulting in small ones can take longer than the kernel."""
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    if _libc is not None and tensor.nbytes >= 2 * _HUGE_PAGE:
        start = tensor.data_ptr() - tensor.data_ptr() % mmap.PAGESIZE
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(tensor.nbytes), _ADVICE)
    return tensor
