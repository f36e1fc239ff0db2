"""The sum of ``relu(x[sender] + features[edge] @ weight)`` at each receiver."""

from typing import NamedTuple

from torch import Tensor

from ..calculus import total
from .code import Lanes, Value
from .frame import Frame
from .loops import edge_chunks, over_edges
from .machine import round_up
from .memory import allocate

_PADDING = 16


class RectifiedSum(NamedTuple):
    """Loops for :func:`~pyg_gauge.kernels.shortcut.shortcut`, on those three matrices."""

    edge_index: Tensor
    receivers: int
    learns_features: bool

    def forward(self, x: Tensor, features: Tensor, weight: Tensor) -> list[Tensor]:
        tensors = x, features, weight, allocate((self.receivers, x.size(1)), x.dtype)
        over_edges(_add_up, self.edge_index, 1, self.receivers, *tensors, options=(len(weight),))
        return [tensors[-1]]

    def backward(
        self, gradient: Tensor, x: Tensor, features: Tensor, weight: Tensor
    ) -> list[Tensor | None]:
        by_x, by_features = allocate(x.shape, x.dtype), allocate(features.shape, x.dtype)
        # Rows are padded, since a load has to wait for a masked store.
        chunks, padded = edge_chunks(x, self.edge_index, len(x)), round_up(x.size(1), _PADDING)
        sums = x.new_zeros(chunks, len(weight), padded)
        tensors = x, features, weight, gradient, by_x, by_features, sums
        options = len(weight), self.learns_features
        over_edges(_hand_back, self.edge_index, 0, self.receivers, *tensors, options=options)
        return [by_x, by_features if self.learns_features else None, sums.sum(0)[:, : x.size(1)]]


def _message(
    frame: Frame, step: Lanes, count: int, sender: Value, edge: Value
) -> tuple[Value, Value]:
    """The message before its activation, and whether that makes it zero."""
    (x, features, weight), width = frame.inputs[:3], step.channels
    terms = (
        (features + edge * count + k).load().splat(step.count) * step.read(weight + k * width)
        for k in range(count)
    )
    value = total([step.read(x + sender * width), *terms])
    return value, value.compare("<=", step.constant(0))


def _add_up(frame: Frame, width: int, count: int) -> None:
    code = frame.code
    with frame.rows() as row, code.over_channels(width) as step:
        (running := code.local(code.real, step.count)).store(zero := step.constant(0))
        with frame.edges(row) as (edge, sender):
            value, cut = _message(frame, step, count, sender, edge)
            running.store(running.load(step.count) + cut.select(zero, value))
        step.write(frame.inputs[3] + row * width, running.load(step.count))


def _hand_back(frame: Frame, width: int, count: int, learns_features: bool) -> None:
    code, (_, features, weight, gradient, by_x, by_features, sums) = frame.code, frame.inputs
    with frame.rows() as row, code.over_channels(width) as step:
        (running := code.local(code.real, step.count)).store(zero := step.constant(0))
        is_first = step.start.compare("==", code.integer(0))
        with frame.edges(row) as (edge, receiver):
            _, cut = _message(frame, step, count, row, edge)
            passed = cut.select(zero, step.read(gradient + receiver * width))
            running.store(running.load(step.count) + passed)
            for k in range(count):
                place = sums + (frame.chunk * count + k) * round_up(width, _PADDING)
                feature = (features + edge * count + k).load().splat(step.count)
                step.store(place, step.load(place) + feature * passed)
                if learns_features:
                    place = by_features + edge * count + k
                    share = (passed * step.read(weight + k * width)).sum_lanes()
                    place.store(is_first.select(share, place.load() + share))
        step.write(by_x + row * width, running.load(step.count))
