"""Checking and sorting an index in plain torch, without waiting for a GPU."""

import torch
from torch import Tensor

from .._private import assert_later
from .wiring import out_of_range


def in_range(name: str, index: Tensor, size: int) -> Tensor:
    """Indices that are safe to follow. A GPU reports a bad one when it gets there."""
    valid = ((index >= 0) & (index < size)).all()
    if not index.is_cpu and size > 0:
        assert_later(valid, f"'{name}' holds an index out of range")
        return index.clamp(0, size - 1)
    if not valid:
        raise out_of_range(name, index, size)
    return index.contiguous()


def sort_edges(nodes: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Where each node's run starts, ``[size + 1]``, and the stable order of edges that gives it."""
    ordered, order = in_range("edge_index", nodes, size).sort(stable=True)
    return torch.searchsorted(ordered, torch.arange(size + 1, device=nodes.device)), order
