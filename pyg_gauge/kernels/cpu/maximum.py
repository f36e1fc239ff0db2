"""The largest of each receiver's messages. Equal ones share the gradient, as symmetry demands."""

from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from ..jit import ParallelJit
from .memory import allocate
from .order import walk_edges

Array = np.ndarray

_PARTS = 16


class Maximum(NamedTuple):
    """Loops for :func:`~pyg_gauge.kernels.shortcut.shortcut`, on ``[..., senders, width]``.

    A message is the sender's row, times the matrix of its edge's kind. Kind 0 is the identity.
    """

    edge_index: Tensor
    receivers: int
    kinds: Tensor | None = None
    matrices: Any = None  # a SciPy CSR array, in which one kind's matrix follows another

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        shape = *x.shape[:-2], self.receivers, x.size(-1)
        results = tuple(allocate(shape, x.dtype) for _ in range(3))
        self._walk(_largest, 1, x, *results)
        return results

    def backward(self, gradient: Tensor, x: Tensor, best: Tensor, ties: Tensor) -> list[Tensor]:
        shares = torch.div(gradient, ties, out=allocate(ties.shape, x.dtype))
        out = allocate(x.shape, x.dtype)
        self._walk(_hand_back, 0, x, out, best, shares)
        return [out]

    def _walk(self, loop: ParallelJit, owner: int, x: Tensor, *others: Tensor) -> None:
        kinds, entries = np.zeros(0, np.int64), (*np.zeros((3, 0), np.uint32), np.zeros(0))
        if self.kinds is not None:
            kinds, listed, width = (
                self.kinds.contiguous().numpy(),
                self.matrices.tocoo(),
                x.size(-1),
            )
            places = self.matrices.indptr[::width], listed.row % width, listed.col
            entries = *(each.astype(np.uint32) for each in places), listed.data
        walk_edges(loop, self.edge_index, owner, self.receivers, [x, *others], kinds, *entries)


@register_jitable
def _add_product(
    out: Array, row: Array, start: int, stop: int, targets: Array, sources: Array, values: Array
) -> None:
    for n in range(start, stop):
        out[targets[n]] += values[n] * row[sources[n]]


@register_jitable
def _compare(message: Array, best: Array, ties: Array) -> None:
    for j in range(len(best)):
        value, old, count = message[j], best[j], ties[j]
        wins = (value > old) | (value != value)
        ties[j] = np.float32(1) if wins else count + np.float32(value == old)
        best[j] = value if wins else old


@register_jitable
def _add_shares(out: Array, message: Array, best: Array, shares: Array) -> None:
    for j in range(len(out)):
        share = shares[j]
        out[j] += share if message[j] == best[j] else np.float32(0)


@ParallelJit
def _largest(
    x: Array, out: Array, best: Array, ties: Array,
    firsts: Array, edges: Array, neighbors: Array,
    kinds: Array, starts: Array, targets: Array, sources: Array, values: Array,
) -> None:  # fmt: skip
    samples, nodes, width = out.shape
    for part in numba.prange(_PARTS):
        moved, rows = np.empty(width, x.dtype), samples * nodes
        for row in range(rows * np.int64(part) // _PARTS, rows * np.int64(part + 1) // _PARTS):
            sample, node = divmod(row, nodes)
            largest, count, result = best[sample, node], ties[sample, node], out[sample, node]
            largest.fill(-np.inf if firsts[node + 1] > firsts[node] else 0.0)
            count.fill(0.0)
            for position in range(firsts[node], firsts[node + 1]):
                sent = x[sample, neighbors[position]]
                if kind := kinds[edges[position]] if len(kinds) else 0:
                    moved.fill(0.0)
                    _add_product(
                        moved, sent, starts[kind], starts[kind + 1], targets, sources, values
                    )
                    _compare(moved, largest, count)
                else:
                    _compare(sent, largest, count)
            for j in range(width):  # a copy, which the caller may overwrite
                result[j] = largest[j]


@ParallelJit
def _hand_back(
    x: Array, out: Array, best: Array, shares: Array,
    firsts: Array, edges: Array, neighbors: Array,
    kinds: Array, starts: Array, targets: Array, sources: Array, values: Array,
) -> None:  # fmt: skip
    samples, nodes, width = out.shape
    for part in numba.prange(_PARTS):
        moved, won, rows = np.empty(width, x.dtype), np.empty(width, x.dtype), samples * nodes
        for row in range(rows * np.int64(part) // _PARTS, rows * np.int64(part + 1) // _PARTS):
            sample, node = divmod(row, nodes)
            sent, total = x[sample, node], out[sample, node]
            total.fill(0.0)
            for position in range(firsts[node], firsts[node + 1]):
                receiver = neighbors[position]
                largest, share = best[sample, receiver], shares[sample, receiver]
                if kind := kinds[edges[position]] if len(kinds) else 0:
                    start, stop = starts[kind], starts[kind + 1]
                    moved.fill(0.0)
                    won.fill(0.0)
                    _add_product(moved, sent, start, stop, targets, sources, values)
                    _add_shares(won, moved, largest, share)
                    _add_product(total, won, start, stop, sources, targets, values)
                else:
                    _add_shares(total, sent, largest, share)
