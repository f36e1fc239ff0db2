"""Checking and sorting an index in plain torch, without waiting for a GPU."""

import torch
from torch import Tensor

from .checks import out_of_range


def in_range(name: str, index: Tensor, size: int) -> Tensor:
    """Indices that are safe to follow. A GPU reports a bad one when it gets there."""
    valid = (index >= 0) & (index < size)
    if not index.is_cpu and size > 0:
        torch._assert_async(valid.all(), f"'{name}' holds an index out of range")
        return index.clamp(0, size - 1)
    if not valid.all():
        position = int(valid.int().argmin())
        raise out_of_range(name, int(index[position]), position, size)
    return index.contiguous()


def sort_edges(nodes: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Where each node's run starts, ``[size + 1]``, and the stable order of edges that gives it."""
    ordered, order = in_range("edge_index", nodes, size).sort(stable=True)
    return torch.searchsorted(ordered, torch.arange(size + 1, device=nodes.device)), order
