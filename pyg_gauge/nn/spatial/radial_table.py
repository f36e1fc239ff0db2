import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from .edge_basis import EdgeTerms, lengths_and_directions, spline_weights
from .harmonics import harmonic_forms, harmonics
from .products import SPLINE_SPAN

RadialFunction = Callable[[Tensor], Tensor]

_STENCIL = 7  # the samples that one coefficient is made from
# Undoes the smoothing of a cubic B-spline: the factors of f, h² f'', h⁴ f'''' and so on.
_SHARPENING = 1, -1 / 6, 1 / 72, -1 / 2160
_NEAR_ZERO = 1e-9  # in place of a distance of zero, where sin(r) / r has no value
_FINER_IN_FLOAT64 = 8
_MOST_INTERVALS = 2048
# Knots are evenly spaced in log(r + this share of the cutoff), so they are densest where radial
# networks bend the most.
_OFFSET = 0.2
_SHORTEST = 0.12  # of the cutoff: atoms are never so close, and the error is not measured there
# Where a spline's slope is furthest off, within an interval.
_WORST_PLACE = 0.5 - math.sqrt(3) / 6


class _Piece(NamedTuple):
    """One spline, whose knots are where ``density * log1p(rate * (r - start))`` is whole."""

    start: float
    rate: float
    density: float
    last_interval: int
    first_row: int


class RadialTable(torch.nn.Module):
    """Turns functions of distance into cubic splines, so that no network runs on the edges.

    A function is sampled at the knots, and a fixed linear map makes coefficients of the samples.
    Gradients therefore reach the function's parameters. Knots lie closer together at short
    distances, and the splines are zero beyond the cutoff.
    One table serves all layers of a model, which then share what :meth:`locate` gives.

    Args:
        cutoff: The end of the splines.
        lmax: The highest degree of the harmonics that :meth:`locate` gives.
        kinks: Distances where a derivative of the functions jumps. A new spline starts at each.
        intervals: The number of pieces below the cutoff, which :meth:`refine` can choose. It is
            part of the ``state_dict``. In float64 each is split into eight.

    Example:
        >>> table = RadialTable(cutoff=5.0)
        >>> wave = lambda r: torch.sin(r)[:, None]
        >>> error = table.refine([wave])
        >>> values = table.evaluate(table(wave), table.locate(torch.randn(10, 3)))
    """

    intervals: Tensor
    _pieces: Tensor
    _distances: Tensor
    _sources: Tensor
    _factors: Tensor

    def __init__(
        self, cutoff: float, lmax: int = 0, kinks: Sequence[float] = (), intervals: int = 128
    ) -> None:
        super().__init__()
        if not 0 < cutoff < math.inf or not all(0 < kink < cutoff for kink in kinks):
            raise ValueError(f"Expected kinks between 0 and a finite cutoff: {kinks}, {cutoff}")
        self.cutoff, self.lmax, self.kinks = float(cutoff), lmax, tuple(sorted(set(kinks)))
        self.forms = harmonic_forms(lmax)
        self.register_buffer("intervals", torch.tensor(intervals))
        self.register_buffer("_pieces", torch.empty(0), persistent=False)
        self._place_knots()

    def forward(self, function: RadialFunction) -> Tensor:
        """The coefficients ``[..., rows, channels]`` of a function, in its own dtype.

        It maps float64 distances ``[samples]`` to ``[..., samples, channels]``, best in float64.
        A leading dimension holds one table for each ``kind`` of edge. The map is linear, so a
        network's last matrix may as well be applied to the coefficients, which is cheaper.
        """
        samples = function(self._distances)
        near = samples.index_select(-2, self._sources).unflatten(-2, (self.rows, _STENCIL))
        return (near * self._factors.to(samples.dtype)).sum(dim=-2)

    def locate(self, vectors: Tensor, kind: Tensor | None = None) -> EdgeTerms:
        """The harmonics of edge ``vectors``, and their places in the table.

        Args:
            vectors: ``[E, 3]``.
            kind: ``[E]``, which of several tables each edge reads, such as its pair of elements.
        """
        lengths, directions = lengths_and_directions(vectors.to(self._pieces.dtype))
        knot, spline = self._places(lengths)
        knot = knot if kind is None else knot + kind * self.rows
        return EdgeTerms(harmonics(self.forms, directions), knot, spline, self.settings)

    @staticmethod
    def evaluate(coefficients: Tensor, terms: EdgeTerms) -> Tensor:
        """The functions at each edge, ``[E, channels]``."""
        rows = coefficients.flatten(0, -2).to(terms.spline.dtype)
        parts = [terms.spline[:, k, None] * rows[terms.knot + k] for k in range(SPLINE_SPAN)]
        return sum(parts[1:], parts[0])

    @torch.no_grad()
    def error(self, function: RadialFunction) -> float:
        """The largest error of the splines' slopes, as a share of the steepest slope."""
        start, stop = self._distances[:-1], self._distances[1:]
        wanted = (stop - start > _NEAR_ZERO) & (start >= _SHORTEST * self.cutoff)
        points, step = start.lerp(stop, _WORST_PLACE)[wanted], 0.02 * (stop - start)[wanted]
        coefficients = self(function).double()

        def spline(lengths: Tensor) -> Tensor:
            knot, weights = self._places(lengths[:, None])
            parts = (weights[:, [k]] * coefficients[..., knot + k, :] for k in range(SPLINE_SPAN))
            return torch.stack(list(parts)).sum(dim=0)

        exact, found = (
            (each(points + step) - each(points - step)) / step[:, None]
            for each in (function, spline)
        )
        return float((found - exact).abs().max() / exact.abs().max().clamp(min=1e-300))

    def refine(
        self, functions: Sequence[RadialFunction], tolerance: float = 1e-5, fewest: int = 32
    ) -> float:
        """Add intervals to the ``fewest`` until :meth:`error` is within a ``tolerance``.

        The tolerance is that of float32, whatever the dtype is now. Returns the error.
        """
        dtype, count = self._pieces.dtype, fewest
        self.float()
        try:
            while count <= _MOST_INTERVALS:
                self.intervals.fill_(count)
                self._place_knots()
                errors = torch.tensor([self.error(each) for each in functions])
                if (error := float(errors.max())) <= tolerance:
                    return error
                if not math.isfinite(error):
                    raise ValueError("A radial function is NaN or infinite")
                # The error of a slope falls with the third power of the spacing.
                count = math.ceil(count * min(1.05 * (error / tolerance) ** (1 / 3), 2))
        finally:
            self.to(dtype)
        raise ValueError(
            f"A radial function is too rough for a table: its slope is off by {error:.1e} with "
            f"{int(self.intervals)} intervals. It must be smooth except at the 'kinks'."
        )

    def _places(self, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """For ``[E, 1]`` lengths, the first of the four rows that each reads, and their weights."""
        pieces = self._pieces if lengths.dtype == self._pieces.dtype else self._exact_pieces()
        piece = torch.bucketize(lengths.detach()[:, 0], pieces[0, 1:], right=True)
        start, rate, density, last, first_row = (
            row.index_select(0, piece)[:, None] for row in pieces
        )
        place = torch.log1p((lengths - start) * rate) * density
        interval = torch.minimum(place.detach().floor(), last)
        return (interval + first_row).long()[:, 0], spline_weights(interval + 1 - place)

    def _exact_pieces(self) -> Tensor:
        return self._pieces.new_tensor(self._layout, dtype=torch.float64).T.contiguous()

    def _place_knots(self) -> None:
        intervals = int(self.intervals)
        if not 1 <= intervals <= _MOST_INTERVALS:
            raise ValueError(f"'intervals' must be from 1 to {_MOST_INTERVALS}, got {intervals}")
        split = _FINER_IN_FLOAT64 if self._pieces.dtype == torch.float64 else 1
        layout, distances, sources, factors = [], [], [], []
        rows = samples = 0
        for start, stop in pairwise((0.0, *self.kinks, self.cutoff)):
            rate = 1 / (start + _OFFSET * self.cutoff)
            length = math.log1p((stop - start) * rate)
            share = length / math.log1p(1 / _OFFSET)
            count = split * max(round(intervals * share), _STENCIL - 1)
            layout.append(_Piece(start, rate, count / length, count - 1, rows))
            inside = start + np.expm1(np.linspace(0, length, count + 1)[1:-1]) / rate
            distances.append([max(start, _NEAR_ZERO), *inside, stop])
            for knot in range(-1, count + 2):
                first = min(max(knot - _STENCIL // 2, 0), count + 1 - _STENCIL)
                sources.append(samples + first + np.arange(_STENCIL))
                factors.append(_stencil(knot - first))
            rows, samples = rows + count + SPLINE_SPAN - 1, samples + count + 1
        # Edges beyond the cutoff read one more interval, of zeros.
        self._layout = (*layout, _Piece(self.cutoff, 0.0, 0.0, 0, rows))
        sources += [np.zeros(_STENCIL, int)] * SPLINE_SPAN
        factors += [np.zeros(_STENCIL)] * SPLINE_SPAN
        self.rows, device = rows + SPLINE_SPAN, self._pieces.device
        self.settings = self.lmax, self.cutoff, self.rows
        dtype = torch.promote_types(self._pieces.dtype, torch.float32)
        self._pieces = self._exact_pieces().to(dtype)
        self._distances = torch.tensor(np.concatenate(distances), device=device)
        self._sources = torch.tensor(np.concatenate(sources), device=device)
        self._factors = torch.tensor(np.stack(factors)[..., None], device=device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = self._pieces
        super()._apply(fn, recurse)
        if self._pieces is not before:
            self._place_knots()
        return self

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._place_knots()

    def extra_repr(self) -> str:
        return f"cutoff={self.cutoff}, kinks={self.kinks}, intervals={int(self.intervals)}"


@cache
def _stencil(knot: int) -> np.ndarray:
    """The coefficient of a ``knot`` from the samples at knots 0 to 6, through their polynomial."""
    powers = np.vander(np.arange(_STENCIL) - float(knot), increasing=True)
    of_powers = np.zeros(_STENCIL)
    of_powers[::2] = [factor * math.factorial(2 * n) for n, factor in enumerate(_SHARPENING)]
    return np.linalg.solve(powers.T, of_powers)
