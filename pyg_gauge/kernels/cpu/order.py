"""Edges grouped by one of their ends."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..checks import out_of_range
from ..jit import ParallelJit, jit
from ..memo import derived

_LARGE = 100_000  # elements of messages that are worth several threads


class EdgeOrder(NamedTuple):
    """Where each node's edges start; and in that order, the edges' numbers and their other ends."""

    arrays: tuple[np.ndarray, ...]
    addresses: tuple[int, ...]


@jit
def _all_below(index: np.ndarray, size: int) -> bool:
    outside = False
    for n in range(len(index)):
        outside |= (index[n] < 0) | (index[n] >= size)
    return not outside


def check_range(name: str, index: np.ndarray, size: int) -> None:
    if not _all_below(index, size):
        position = int(((index < 0) | (index >= size)).argmax())
        raise out_of_range(name, index[position], position, size)


@jit
def _counting_sort(owners: np.ndarray, others: np.ndarray, nodes: int) -> np.ndarray:
    count = len(owners)
    # One spare edge at the end, since a kernel looks ahead.
    memory = np.zeros(nodes + 2 * count + 3, np.int64)
    for owner in owners:
        memory[owner + 2] += 1
    for node in range(nodes):
        memory[node + 2] += memory[node + 1]
    for edge in range(count):
        position = memory[owners[edge] + 1]
        memory[owners[edge] + 1] += 1
        memory[nodes + 2 + position] = edge
        memory[nodes + 3 + count + position] = others[edge]
    return memory


def edge_order(edge_index: Tensor, owner: int, sizes: tuple[int, int]) -> EdgeOrder:
    """Check the edges and sort them, stably, by sender (``owner`` 0) or by receiver."""

    def sort() -> EdgeOrder:
        ends = np.ascontiguousarray(edge_index.numpy())
        for end, size in zip(ends, sizes, strict=True):
            check_range("edge_index", end, size)
        memory = _counting_sort(ends[owner], ends[1 - owner], sizes[owner])
        starts = 0, sizes[owner] + 2, sizes[owner] + 3 + ends.shape[1]
        first = memory.ctypes.data
        return EdgeOrder(tuple(memory[n:] for n in starts), tuple(first + 8 * n for n in starts))

    return derived(edge_index, ("order", owner, sizes), sort)


def walk_edges(
    loop: ParallelJit,
    edge_index: Tensor,
    owner: int,
    receivers: int,
    on_nodes: list[Tensor],
    *rest: np.ndarray,
) -> None:
    """Call ``loop`` with ``on_nodes`` as ``[samples, nodes, width]``, the order and the rest.

    The first of those tensors is the senders'.
    """
    samples, (senders, width) = on_nodes[0].shape[:-2].numel(), on_nodes[0].shape[-2:]
    if edge_index.shape[:-1] != (2,):
        raise ValueError("Expected an 'edge_index' of shape [2, num_edges]")
    order = edge_order(edge_index, owner, (senders, receivers))
    arrays = [each.numpy().reshape(samples, *each.shape[-2:]) for each in on_nodes]
    loop(*arrays, *order.arrays, *rest, large=samples * edge_index.size(1) * width > _LARGE)
