"""Batch normalisation of fields, in two passes over the rows each way."""

from typing import NamedTuple

import numba
import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from ..jit import ParallelJit
from .memory import allocate

Array = np.ndarray

_LARGE = 100_000  # elements that are worth several threads
_PARTS = 16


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
        offsets, squares = _means(x, x[0], x, x[0])
        mean = self._per_field(x[0] + offsets) * self.centered
        var = self._per_field(squares - offsets**2 + (x[0] + offsets - mean[owner]) ** 2)
        scale = (weight.numpy() / np.sqrt(var + self.eps))[owner]
        out = _combine(rows, 0 * scale, rows, mean[owner], scale, bias.numpy())
        return out, *(torch.from_numpy(each.astype(x.dtype)) for each in (mean, var))

    def backward(
        self, gradient: Tensor, rows: Tensor, weight: Tensor, bias: Tensor, *moments: Tensor
    ) -> list[Tensor]:
        x, owner, (mean, var) = rows.numpy(), self.owner, (each.numpy() for each in moments)
        plain, along = _means(gradient.numpy(), np.zeros_like(x[0]), x, mean[owner])
        inverse = 1 / np.sqrt(var + self.eps)
        scale = weight.numpy() * inverse
        slope = -scale * inverse**2 * self._per_field(along)
        shift = -scale * self.centered * self._per_field(plain)
        out = _combine(gradient, scale[owner], rows, mean[owner], slope[owner], shift[owner])
        sums = np.bincount(owner, along) * inverse * len(x), plain * len(x)
        return [out, *(torch.from_numpy(each.astype(x.dtype)) for each in sums)]


def _means(a: Array, a_center: Array, b: Array, b_center: Array) -> Array:
    """Each column's mean of ``a``, and of ``a * b``, with both centred."""
    large = a.size > _LARGE
    sums = np.zeros((_PARTS if large else 1, 2, a.shape[1]))
    _add_rows(sums, a, a_center, b, b_center, large=large)
    return sums.sum(axis=0) / len(a)


def _combine(a: Tensor, a_scale: Array, b: Tensor, *of_b: Array) -> Tensor:
    """``a * a_scale + (b - center) * scale + shift``."""
    out = allocate(a.shape, a.dtype)
    columns = np.array([a_scale, *of_b], out.numpy().dtype)
    _combine_rows(out.numpy(), a.numpy(), b.numpy(), columns, large=a.numel() > _LARGE)
    return out


@register_jitable
def _add_row(
    plain: Array, products: Array, a: Array, a_center: Array, b: Array, b_center: Array
) -> None:
    for j in range(len(a)):
        value, other = a[j] - a_center[j], b[j] - b_center[j]
        plain[j] += value
        products[j] += np.float64(value) * other


@ParallelJit
def _add_rows(sums: Array, a: Array, a_center: Array, b: Array, b_center: Array) -> None:
    parts = len(sums)
    for part in numba.prange(parts):
        plain, products = sums[part, 0], sums[part, 1]
        for row in range(len(a) * np.int64(part) // parts, len(a) * np.int64(part + 1) // parts):
            _add_row(plain, products, a[row], a_center, b[row], b_center)


@ParallelJit
def _combine_rows(out: Array, a: Array, b: Array, columns: Array) -> None:
    a_scale, center, scale, shift = columns[0], columns[1], columns[2], columns[3]
    for row in numba.prange(len(out)):
        for j in range(out.shape[1]):
            out[row, j] = a[row, j] * a_scale[j] + (b[row, j] - center[j]) * scale[j] + shift[j]
