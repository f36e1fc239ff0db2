"""Products of small matrices for optimizers, which a replay can run without returning to Python."""

import torch
from torch import Tensor

from . import portable
from .backends import backend_for


def multiply(left: Tensor, right: Tensor, out: Tensor | None = None, keep: float = 0.0) -> Tensor:
    """``out = keep * out + left @ right`` for stacks ``[count, rows, columns]``, without gradients.

    ``out`` must be contiguous, and share no memory with the other two.
    """
    shape = left.size(0), left.size(1), right.size(2)
    out = left.new_empty(shape) if out is None else out
    fits = right.shape == (shape[0], left.size(2), shape[2]) and left.dim() == 3
    alike = len({(each.dtype, each.device) for each in (left, right, out)}) == 1
    if not (fits and alike and out.shape == shape and out.is_contiguous()):
        raise ValueError(f"Cannot multiply {list(left.shape)} by {list(right.shape)} into {shape}")
    is_ordinary = left.dtype in (torch.float32, torch.float64) and left.numel() > 0
    (backend_for(left) if is_ordinary else portable).multiply(left, right, out, keep)
    return out
