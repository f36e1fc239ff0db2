import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..groups.spatial import coupling
from ..kernels.memo import is_constant
from ._expect import expect
from .constant import Constant

MAX_L = 11
SPAN = 4  # knots that a cubic B-spline reads at any one point
# Their weights, in powers of the way left to the next knot, so that the cutoff gives an exact zero.
_POLYNOMIALS = np.array([[0, 1, 4, 1], [0, 3, 0, -3], [0, 3, -6, 3], [1, -3, 3, -1]]) / 6


class EdgeTerms(NamedTuple):
    """What a :class:`TensorProductConv` needs of each edge, and the settings it was made with."""

    harmonics: Tensor  # [E, (lmax + 1)²]
    knot: Tensor  # [E], the first of the four knots
    spline: Tensor  # [E, 4], their weights
    settings: tuple[int, float, int]


class EdgeBasis(torch.nn.Module):
    """Spherical harmonics and cubic B-spline weights of edge vectors.

    The harmonics equal e3nn's with ``normalization="component"``. Those above l = 0 are zero for a
    zero vector, where all derivatives are finite. Layers with equal settings can share one result.

    Args:
        lmax: The highest degree.
        cutoff: The end of the spline.
        intervals: The number of equal spline pieces below the cutoff.
    """

    def __init__(self, lmax: int, cutoff: float, intervals: int) -> None:
        super().__init__()
        if not 0 <= lmax <= MAX_L:
            raise ValueError(f"'lmax' must be from 0 to {MAX_L}, got {lmax}")
        if not 0 < cutoff < math.inf or intervals < 1:
            raise ValueError(
                f"'cutoff' and 'intervals' must be positive, got {cutoff}, {intervals}"
            )
        self.settings = lmax, float(cutoff), intervals
        matrices = [_raising(degree) for degree in range(1, lmax + 1)]
        self.raising = torch.nn.ModuleList(map(Constant, matrices))
        self.polynomials = Constant(torch.from_numpy(_POLYNOMIALS))
        self._couplings = np.array(
            [
                (n * n + m, (n - 1) ** 2 + column // 3, column % 3, float(matrix[m, column]))
                for n, matrix in enumerate(matrices, 1)
                for m, column in matrix.nonzero().tolist()
            ]
        ).reshape(-1, 4)

    def forward(self, vectors: Tensor) -> EdgeTerms:
        if vectors.dim() != 2 or vectors.size(1) != 3:
            raise ValueError(
                f"Expected 'edge_geom' of shape [num_edges, 3], got {list(vectors.shape)}"
            )
        if (
            is_constant(vectors)
            and vectors.is_cpu
            and vectors.dtype in (torch.float32, torch.float64)
        ):
            from ._edge_terms import expand  # Numba takes a while to import

            (lmax, cutoff, intervals), values = self.settings, vectors.contiguous().numpy()
            constants = self._couplings.astype(values.dtype), lmax + 1, _POLYNOMIALS
            harmonics, knot, spline, finite = expand(
                values, *constants, intervals / cutoff, intervals
            )
            if finite:  # otherwise the way below names the edge
                as_tensor = torch.from_numpy
                return EdgeTerms(
                    as_tensor(harmonics), as_tensor(knot), as_tensor(spline), self.settings
                )
        with torch.autocast(vectors.device.type, enabled=False):
            return self._differentiable(vectors)

    def _differentiable(self, vectors: Tensor) -> EdgeTerms:
        _, cutoff, intervals = self.settings
        # Edges innermost: torch is slow along short dimensions.
        vectors = vectors.T.contiguous()
        square = (vectors * vectors).sum(dim=0)
        expect(square < math.inf, "'edge_geom' is NaN or infinite")
        apart = square > 1e-24
        inverse = torch.where(apart, square, 1.0).rsqrt() * apart
        direction = vectors * inverse
        one = torch.ones_like(square)
        harmonics = [one[None]]
        for step in self.raising:
            harmonics.append(step.like(one) @ (harmonics[-1][:, None] * direction).flatten(0, 1))  # type: ignore[operator]

        place = (square * inverse * (intervals / cutoff)).clamp(max=intervals)
        knot = place.detach().long().clamp(0, intervals - 1)
        t = (knot + 1) - place
        spline = torch.stack([one, t, t * t, t * t * t]).T @ self.polynomials.like(t)
        return EdgeTerms(torch.cat(harmonics).T.contiguous(), knot, spline, self.settings)


def _raising(degree: int) -> Tensor:
    """The matrix that takes ``Y[degree - 1] ⊗ direction`` to ``Y[degree]``."""
    symbols = coupling(degree - 1, 1, degree)
    # Along the y axis, only the middle component of a harmonic is not zero: it is sqrt(2l + 1).
    scale = math.sqrt((2 * degree + 1) / (2 * degree - 1)) / symbols[degree - 1, 1, degree]
    return scale * symbols.flatten(0, 1).T
