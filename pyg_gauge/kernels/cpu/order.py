"""Edges grouped by one of their ends."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..checks import out_of_range
from ..jit import jit
from ..memo import derived


class EdgeOrder(NamedTuple):
    memory: np.ndarray
    graph: tuple[int, ...]  # for a kernel's header: the nodes at both ends, and three addresses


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
        addresses = [memory.ctypes.data + 8 * start for start in starts]
        return EdgeOrder(memory, (sizes[owner], sizes[1 - owner], *addresses))

    return derived(edge_index, ("order", owner, sizes), sort)
