"""The sum of ``relu(x[sender] + term[edge])`` at each receiver."""

from typing import NamedTuple

from torch import Tensor

from .frame import Frame
from .loops import over_edges
from .memory import allocate


class RectifiedSum(NamedTuple):
    """Loops for :func:`~pyg_gauge.kernels.shortcut.shortcut`, on ``x`` and the terms, in 2D."""

    edge_index: Tensor
    receivers: int

    def forward(self, x: Tensor, terms: Tensor) -> list[Tensor]:
        out = allocate((self.receivers, x.size(-1)), x.dtype)
        over_edges(_add_up, self.edge_index, 1, self.receivers, x, terms, out)
        return [out]

    def backward(self, gradient: Tensor, x: Tensor, terms: Tensor) -> list[Tensor]:
        results = [allocate(each.shape, x.dtype) for each in (x, terms)]
        over_edges(_hand_back, self.edge_index, 0, self.receivers, x, terms, gradient, *results)
        return results


def _add_up(frame: Frame, width: int) -> None:
    code, (x, terms, out), total = frame.code, frame.inputs, frame.scratch(width)
    with frame.rows() as row:
        code.clear(total, width)
        with frame.edges(row) as (edge, sender), code.over_channels(width) as step:
            value = step.read(x + sender * width) + step.read(terms + edge * width)
            zero = step.constant(0)
            step.store(total, step.load(total) + value.compare("<=", zero).select(zero, value))
        with code.over_channels(width) as step:
            step.write(out + row * width, step.load(total))


def _hand_back(frame: Frame, width: int) -> None:
    code, total = frame.code, frame.scratch(width)
    x, terms, gradient, by_x, by_terms = frame.inputs
    with frame.rows() as row:
        code.clear(total, width)
        with frame.edges(row) as (edge, receiver), code.over_channels(width) as step:
            value = step.read(x + row * width) + step.read(terms + edge * width)
            zero = step.constant(0)
            passed = value.compare("<=", zero).select(zero, step.read(gradient + receiver * width))
            step.write(by_terms + edge * width, passed)
            step.store(total, step.load(total) + passed)
        with code.over_channels(width) as step:
            step.write(by_x + row * width, step.load(total))
