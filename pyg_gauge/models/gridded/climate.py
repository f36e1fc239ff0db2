"""What a model remembers of the variables that it reads or writes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...geometry.earth_grid import EarthGrid
from ...readers.variables import Layout
from .._exact import ExactBuffers

CYCLES = "day", "year"


def grid_config(grid: EarthGrid) -> dict[str, Any]:
    """The coordinates themselves are stored with the weights, since they may be millions."""
    shapes = {"lat": list(grid.lat.shape), "lon": list(grid.lon.shape)}
    return shapes | {"cells": grid.size, "scattered": grid.is_scattered}


def harmonics(phases: Tensor, cycles: Sequence[str]) -> Tensor:
    """From a calendar's phases ``[..., 2]`` to a one, and each cycle's cosine and sine."""
    angles = phases[..., [CYCLES.index(cycle) for cycle in cycles]]
    return torch.cat([torch.ones_like(phases[..., :1]), angles.cos(), angles.sin()], dim=-1)


def per_field(squares: Tensor, layout: Layout) -> Tensor:
    """Give both parts of each vector their mean, since no direction is special."""
    scalars, vectors = layout.counts
    shared = squares[scalars:].view(vectors, 2).mean(dim=1).repeat_interleave(2)
    return torch.cat([squares[:scalars], shared])


class Climate(ExactBuffers):
    """The grid and the statistics of some variables. Arrays are ``[..., cells, channels]``.

    An *anomaly* is a value's departure from its cell's mean, in units of the channel's ``scale``.
    ``seasons`` holds the anomalies' harmonics over the ``cycles``, which only scores use.
    """

    exact = "lat", "lon"
    lat: Tensor
    lon: Tensor
    mean: Tensor
    scale: Tensor
    seasons: Tensor
    ever_known: Tensor

    def __init__(
        self, layout: dict[str, Any], grid: dict[str, Any], cycles: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.layout, self.cycles = Layout.from_config(layout), list(cycles)
        self._is_scattered, shape = grid["scattered"], (grid["cells"], len(self.layout.channels))
        for name in self.exact:
            self.register_buffer(name, torch.zeros(grid[name], dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape[1]))
        self.register_buffer("seasons", torch.zeros(bool(cycles) + 2 * len(cycles), *shape))
        self.register_buffer("ever_known", torch.ones(shape, dtype=torch.bool))
        self._grid: EarthGrid | None = None

    @property
    def grid(self) -> EarthGrid:
        """One object, until weights with other coordinates are loaded."""
        lat, lon, known = self.lat.numpy(force=True), self.lon.numpy(force=True), self._grid
        if known is None or not (np.array_equal(known.lat, lat) and np.array_equal(known.lon, lon)):
            self._grid = known = EarthGrid(lat, lon, self._is_scattered)
        return known

    def place_on(self, grid: EarthGrid) -> None:
        self.lat.copy_(torch.from_numpy(grid.lat))
        self.lon.copy_(torch.from_numpy(grid.lon))
        self._grid = grid

    def shares(self) -> Tensor:
        """Each cell's share of the area, ``[cells]``."""
        return torch.from_numpy(self.grid.areas / self.grid.areas.sum()).to(self.mean)

    def anomalies(self, values: Tensor | np.ndarray) -> Tensor:
        return ((torch.as_tensor(values).to(self.mean) - self.mean) / self.scale).contiguous()

    def values(self, anomalies: Tensor) -> Tensor:
        return torch.addcmul(self.mean, anomalies, self.scale)

    def usual(self, phases: Tensor) -> Tensor:
        """The climatology at the phases ``[B, 2]``, as anomalies."""
        terms = harmonics(phases, self.cycles)[:, : len(self.seasons)]
        return torch.tensordot(terms.to(self.seasons), self.seasons, 1)
