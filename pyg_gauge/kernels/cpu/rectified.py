"""The sum of ``relu(x[sender] + term[edge])`` at each receiver."""

from typing import NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable
from torch import Tensor

from ..jit import ParallelJit
from .memory import allocate
from .order import walk_edges

Array = np.ndarray


class RectifiedSum(NamedTuple):
    """Loops for :func:`~pyg_gauge.kernels.shortcut.shortcut`, on ``x`` and the terms."""

    edge_index: Tensor
    receivers: int

    def forward(self, x: Tensor, terms: Tensor) -> list[Tensor]:
        out = allocate((*x.shape[:-2], self.receivers, x.size(-1)), x.dtype)
        walk_edges(_add_up, self.edge_index, 1, self.receivers, [x, out], terms.numpy())
        return [out]

    def backward(self, gradient: Tensor, x: Tensor, terms: Tensor) -> list[Tensor]:
        by_x, by_terms = (allocate(each.shape, x.dtype) for each in (x, terms))
        on_edges = terms.numpy(), by_terms.numpy()
        walk_edges(_hand_back, self.edge_index, 0, self.receivers, [x, by_x, gradient], *on_edges)
        return [by_x, by_terms]


@register_jitable
def _add_message(total: Array, sent: Array, term: Array) -> None:
    for j in range(len(total)):
        value = sent[j] + term[j]
        total[j] += np.float32(0) if value <= 0 else value


@register_jitable
def _add_gradient(by_x: Array, by_term: Array, sent: Array, term: Array, gradient: Array) -> None:
    for j in range(len(by_x)):
        value = gradient[j]
        value = np.float32(0) if sent[j] + term[j] <= 0 else value
        by_x[j] += value
        by_term[j] += value


@ParallelJit
def _add_up(
    x: Array, out: Array, firsts: Array, edges: Array, neighbors: Array, terms: Array
) -> None:
    for node in numba.prange(out.shape[1]):
        for sample in range(len(x)):
            total = out[sample, node]
            total.fill(0)
            for position in range(firsts[node], firsts[node + 1]):
                _add_message(total, x[sample, neighbors[position]], terms[edges[position]])


@ParallelJit
def _hand_back(
    x: Array, by_x: Array, gradient: Array,
    firsts: Array, edges: Array, neighbors: Array, terms: Array, by_terms: Array,
) -> None:  # fmt: skip
    for node in numba.prange(x.shape[1]):
        for sample in range(len(x)):
            by_x[sample, node].fill(0)
        for position in range(firsts[node], firsts[node + 1]):
            term, by_term = terms[edges[position]], by_terms[edges[position]]
            by_term.fill(0)
            for sample in range(len(x)):
                received = gradient[sample, neighbors[position]]
                _add_gradient(by_x[sample, node], by_term, x[sample, node], term, received)
