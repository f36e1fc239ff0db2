"""Batch normalisation of fields, in two passes over the rows each way."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .frame import Frame
from .loops import over_rows, row_chunks
from .memory import allocate

Array = np.ndarray

_TILE = 32  # rows that are summed in registers


class Normalization(NamedTuple):
    """Loops for :func:`~pyg_gauge.kernels.shortcut.shortcut`.

    The tensors are the rows, a weight for each field and a bias for each column. The results are
    the output, and each field's mean and variance.
    """

    owner: Array  # the field of each column
    centered: Array  # whether each field's mean is taken off
    eps: float

    def _per_field(self, columns: Array) -> Array:
        return np.bincount(self.owner, columns) / np.bincount(self.owner)

    def forward(self, rows: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        x, owner = rows.numpy(), self.owner
        # Moments about the first row lose no digits to a large mean.
        offsets, squares = _means(rows, x[0], rows, x[0])
        mean = self._per_field(x[0] + offsets) * self.centered
        var = self._per_field(squares - offsets**2 + (x[0] + offsets - mean[owner]) ** 2)
        scale = (weight.numpy() / np.sqrt(var + self.eps))[owner]
        out = _combine(rows, 0 * scale, rows, mean[owner], scale, bias.numpy())
        return out, *(torch.from_numpy(each.astype(x.dtype)) for each in (mean, var))

    def backward(
        self, gradient: Tensor, rows: Tensor, weight: Tensor, bias: Tensor, *moments: Tensor
    ) -> list[Tensor]:
        x, owner, (mean, var) = rows.numpy(), self.owner, (each.numpy() for each in moments)
        plain, along = _means(gradient, np.zeros_like(x[0]), rows, mean[owner])
        inverse = 1 / np.sqrt(var + self.eps)
        scale = weight.numpy() * inverse
        slope = -scale * inverse**2 * self._per_field(along)
        shift = -scale * self.centered * self._per_field(plain)
        out = _combine(gradient, scale[owner], rows, mean[owner], slope[owner], shift[owner])
        sums = np.bincount(owner, along) * inverse * len(x), plain * len(x)
        return [out, *(torch.from_numpy(each.astype(x.dtype)) for each in sums)]


def _means(a: Tensor, a_center: Array, b: Tensor, b_center: Array) -> Array:
    """Each column's mean of ``a``, and of ``a * b``, with both centred."""
    sums = np.zeros((row_chunks(a), 2, a.size(1)), a_center.dtype)
    over_rows(_add_rows, a, b, *map(torch.from_numpy, (np.array([a_center, b_center]), sums)))
    return sums.sum(axis=0, dtype=float) / len(a)


def _combine(a: Tensor, a_scale: Array, b: Tensor, *of_b: Array) -> Tensor:
    """``a * a_scale + (b - center) * scale + shift``."""
    out = allocate(a.shape, a.dtype)
    columns = np.array([a_scale, *of_b], out.numpy().dtype)
    over_rows(_combine_rows, a, b, torch.from_numpy(columns), out)
    return out


def _add_rows(frame: Frame, width: int) -> None:
    code, (*tensors, centers, sums) = frame.code, frame.inputs
    with (
        frame.chunks([]) as (start, stop),
        code.loop(start, stop, _TILE) as first,
        code.over_channels(width) as step,
    ):
        totals = [code.local(code.real, step.count) for _ in range(2)]
        for total in totals:
            total.store(step.constant(0))
        with code.loop(first, stop.minimum(first + _TILE)) as row:
            a, b = (
                step.read(tensor + row * width) - step.read(centers + n * width)
                for n, tensor in enumerate(tensors)
            )
            for total, value in zip(totals, (a, a * b), strict=True):
                total.store(total.load(step.count) + value)
        for n, total in enumerate(totals):
            place = sums + (frame.chunk * 2 + n) * width
            step.write(place, step.read(place) + total.load(step.count))


def _combine_rows(frame: Frame, width: int) -> None:
    a, b, columns, out = frame.inputs
    with frame.rows() as row, frame.code.over_channels(width) as step:
        a_scale, center, scale, shift = (step.read(columns + n * width) for n in range(4))
        first, second = (step.read(each + row * width) for each in (a, b))
        step.write(out + row * width, first * a_scale + (second - center) * scale + shift)
