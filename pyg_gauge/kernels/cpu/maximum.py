"""The largest of each receiver's messages. Equal ones share the gradient, as symmetry demands."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .code import INT, Pointer, Value
from .frame import Frame
from .loops import over_edges
from .memory import allocate

_OWN_TENSORS = 4  # before the transport


class Maximum(NamedTuple):
    """Loops for :func:`~pyg_gauge.kernels.shortcut.shortcut`, on ``[..., senders, width]``.

    A message is the sender's row, times a sparse matrix if there is a ``transport``. That is each
    edge's kind, of which 0 is the identity; where each kind's entries start; and the entries' rows,
    columns and values.
    """

    edge_index: Tensor
    receivers: int
    transport: Sequence[Tensor] = ()

    def forward(self, x: Tensor) -> list[Tensor]:
        shape = *x.shape[:-2], self.receivers, x.size(-1)
        results = [allocate(shape, x.dtype) for _ in range(3)]
        over_edges(_largest, self.edge_index, 1, self.receivers, x, *results, *self.transport)
        return results

    def backward(self, gradient: Tensor, x: Tensor, best: Tensor, ties: Tensor) -> list[Tensor]:
        shares = torch.div(gradient, ties, out=allocate(ties.shape, x.dtype))
        tensors = x, allocate(x.shape, x.dtype), best, shares, *self.transport
        over_edges(_hand_back, self.edge_index, 0, self.receivers, *tensors)
        return [tensors[1]]


class _Transport:
    def __init__(self, frame: Frame, width: int) -> None:
        *integers, self._values = frame.inputs[_OWN_TENSORS:]
        self._kinds, self._starts, *self._sides = (Pointer(frame.code, p.ir, INT) for p in integers)
        self.code, self._width = frame.code, width

    def moves(self, edge: Value) -> Value:
        return (self._kinds + edge).load().compare("!=", self.code.integer(0))

    def cleared(self, edge: Value, spare: Pointer, otherwise: Pointer) -> Pointer:
        """A row of zeros if this edge moves anything."""
        with self.code.when(self.moves(edge)):
            self.code.clear(spare, self._width)
        address = self.code.builder.select(self.moves(edge).ir, spare.ir, otherwise.ir)
        return Pointer(self.code, address, spare.element)

    def add(self, edge: Value, target: Pointer, source: Pointer, transposed: bool = False) -> None:
        bounds = self._starts + (self._kinds + edge).load()
        with (
            self.code.when(self.moves(edge)),
            self.code.loop(bounds.load(), (bounds + 1).load()) as n,
        ):
            row, column = ((side + n).load() for side in self._sides[:: -1 if transposed else 1])
            term = (self._values + n).load() * (source + column).load()
            (target + row).store((target + row).load() + term)


def _message(frame: Frame, width: int, edge: Value, sent: Pointer) -> Pointer:
    if len(frame.inputs) == _OWN_TENSORS:
        return sent
    transport = _Transport(frame, width)
    transport.add(edge, message := transport.cleared(edge, frame.scratch(width), sent), sent)
    return message


def _largest(frame: Frame, width: int) -> None:
    code, (x, *results) = frame.code, frame.inputs[:_OWN_TENSORS]
    best, ties = frame.scratch(width), frame.scratch(width)
    with frame.rows() as row:
        code.clear(best, width, -math.inf)
        code.clear(ties, width)
        with frame.edges(row) as (edge, sender):
            message = _message(frame, width, edge, x + sender * width)
            with code.over_channels(width) as step:
                value, old, count = step.read(message), step.load(best), step.load(ties)
                wins = value.compare(">", old) | value.compare("!=", value)
                count = value.compare("==", old).select(count + step.constant(1), count)
                step.store(ties, wins.select(step.constant(1), count))
                step.store(best, wins.select(value, old))
        with code.over_channels(width) as step:
            count, zero = step.load(ties), step.constant(0)
            largest = count.compare(">", zero).select(step.load(best), zero)
            # The first is a copy, which the caller may overwrite.
            for result, value in zip(results, (largest, largest, count), strict=True):
                step.write(result + row * width, value)


def _hand_back(frame: Frame, width: int) -> None:
    code, (x, out, best, shares) = frame.code, frame.inputs[:_OWN_TENSORS]
    transport = _Transport(frame, width) if len(frame.inputs) > _OWN_TENSORS else None
    total = frame.scratch(width)
    with frame.rows() as row:
        code.clear(total, width)
        with frame.edges(row) as (edge, receiver):
            message, start = _message(frame, width, edge, x + row * width), receiver * width
            won = transport.cleared(edge, frame.scratch(width), total) if transport else total
            with code.over_channels(width) as step:
                is_best = step.read(message).compare("==", step.read(best + start))
                share = is_best.select(step.read(shares + start), step.constant(0))
                step.store(won, step.load(won) + share)
            if transport:
                transport.add(edge, total, won, transposed=True)
        with code.over_channels(width) as step:
            step.write(out + row * width, step.load(total))
