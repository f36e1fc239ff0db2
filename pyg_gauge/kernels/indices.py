"""Checking and sorting an index in plain torch, without waiting for a GPU."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._private import assert_later
from .wiring import out_of_range


class SortedIndex(NamedTuple):
    starts: Tensor  # [size + 1]: where the run of each value starts
    order: Tensor  # the stable order of the entries that gives those runs
    values: Tensor  # the entries in that order


def in_range(name: str, index: Tensor, size: int) -> Tensor:
    """Indices that are safe to follow. A GPU reports a bad one when it gets there."""
    if not index.is_cpu and (size > 0 or index.numel() == 0):
        safe = index.clamp(0, size - 1)
        assert_later((safe == index).all(), f"'{name}' holds an index out of range")
        return safe
    if not ((index >= 0) & (index < size)).all():
        raise out_of_range(name, index, size)
    return index.contiguous()


def sort_index(name: str, index: Tensor, size: int) -> SortedIndex:
    values, order = in_range(name, index, size).sort(stable=True)
    starts = torch.searchsorted(values, torch.arange(size + 1, device=index.device))
    return SortedIndex(starts, order, values)


def sort_edges(nodes: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Where each node's run starts, ``[size + 1]``, and the stable order of edges that gives it."""
    return sort_index("edge_index", nodes, size)[:2]
