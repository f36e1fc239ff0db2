import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset

from .._extras import require
from ..geometry import icosphere, node_areas, vectors_from_3d
from ..geometry.cf import around, find_grid, known_values
from ..groups import field_type
from ..nn import LatLonToSphere
from ..readers.times import pairs_apart, read_times, usual_step

_STATISTICS_STEPS = 64


def _pairs(moments: np.ndarray, times: slice, lead: int) -> np.ndarray:
    records = range(len(moments))[times]
    if not 0 <= lead < len(records) or records.step != 1:
        raise ValueError(
            f"A lead of {lead} needs more than {lead} consecutive steps, got {records}"
        )
    pairs = records.start + pairs_apart(moments[times], usual_step(moments), lead)
    if not len(pairs):
        raise ValueError(f"No two of the records in {records} are {lead} time steps apart")
    return pairs


class SphereSeries(Dataset):
    """A gridded time series on the icosphere, read lazily from anything that xarray opens.

    Each ``Data`` is the sphere, with ``x`` at one time and ``y`` ``lead`` steps later, both
    normalised, with 0 for NaN; ``x_mask`` and ``y_mask``, which say what is known; and ``area``,
    which sums to 4π. ``in_fields`` and ``out_fields`` are their types. A variable with further
    dimensions, such as pressure levels, gives one field for each.

    A step is the most common interval between the source's times. Only records that are ``lead``
    steps apart make a sample, and ``pairs`` lists their places in the source.

    Args:
        source: A path, or an ``xarray.Dataset``.
        level: The level of the sphere.
        scalars: The names of scalar variables.
        vectors: Pairs of names, eastward and northward.
        lead: How many time steps ``y`` is ahead.
        times: The records that this data set may read, for ``x`` and for ``y``.
        statistics_times: The records that the normalisation comes from; by default the earlier
            half of the source, so that its parts agree and a later test period stays unseen.
            A scalar is centred and scaled. A vector is only scaled, both components alike.
        latitude: Add the sine of the latitude to ``x``, as a scalar.
        north: Add its gradient, a vector that points north and fades out at the poles.
        time_dim: The name of the time dimension.
        transform: Applied to each sample when it is read.
    """

    def __init__(
        self,
        source: Any,
        level: int,
        scalars: Sequence[str] = (),
        vectors: Sequence[tuple[str, str]] = (),
        lead: int = 1,
        times: slice = slice(None),
        statistics_times: slice | None = None,
        latitude: bool = False,
        north: bool = False,
        time_dim: str = "time",
        transform: Callable[[Data], Data] | None = None,
    ) -> None:
        require("xarray")
        super().__init__(None, transform)
        self.source, self.lead, self.time_dim = source, lead, time_dim
        self._opened: tuple[int, Any] | None = None
        self._variables = [*((name,) for name in scalars), *map(tuple, vectors)]
        grid, self._grid_dims = self._find_grid()
        self.out_fields = field_type(self._describe(), "C6")
        moments = read_times(self._dataset, time_dim)
        self.pairs = _pairs(moments, times, lead)

        self.sphere = icosphere(level)
        self.sphere.area = node_areas(self.sphere)
        self.resample = LatLonToSphere.for_grid(self.sphere, grid, self.out_fields)
        earlier_half = np.argsort(moments, kind="stable")[: (len(moments) + 1) // 2]
        self.mean, self.scale = self._statistics(
            earlier_half if statistics_times is None else np.arange(len(moments))[statistics_times]
        )
        pos = self.sphere.pos
        northward = vectors_from_3d(pos.new_tensor([0, 0, 1]).expand_as(pos), self.sphere)
        self._fixed = torch.cat([pos[:, 2 : 2 + latitude], northward[:, : 2 * north]], dim=1)
        self.in_fields = self.out_fields + field_type(f"{latitude:d}xscalar+{north:d}xvector", "C6")

    @property
    def _dataset(self) -> Any:
        if not isinstance(self.source, str | Path):
            return self.source
        import xarray

        # A file handle must not be shared with forked workers.
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = (
                os.getpid(),
                xarray.open_dataset(self.source, cache=False, decode_times=False),
            )
        return self._opened[1]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}

    def _find_grid(self) -> tuple[Any, Any]:
        dataset = self._dataset
        for names in self._variables or [("",)]:
            if len(names) > 2 or any(name not in dataset.data_vars for name in names):
                raise ValueError(
                    f"Name scalars or pairs from {list(dataset.data_vars)}; got {names}"
                )
        return find_grid(around(dataset, self._variables[0][0]))

    def _describe(self) -> str:
        dataset, runs = self._dataset, []
        needed = {self.time_dim, *self._grid_dims}
        for names in self._variables:
            sizes = dataset[names[0]].sizes
            if not needed <= set(sizes) or dataset[names[-1]].sizes != sizes:
                raise ValueError(
                    f"{names} must have the dimensions {sorted(needed)}, got {dict(sizes)}"
                )
            count = int(np.prod([size for dim, size in sizes.items() if dim not in needed]))
            runs.append(f"{count}x{'scalar' if len(names) == 1 else 'vector'}")
        return "+".join(runs)

    def _read(self, step: int) -> Tensor:
        moment = self._dataset.isel({self.time_dim: step})
        channels = []
        for names in self._variables:
            dims = moment[names[0]].transpose(..., *self._grid_dims).dims
            shape = self.resample.grid.shape
            parts = [known_values(moment[n].transpose(*dims)).reshape(-1, *shape) for n in names]
            channels.append(np.stack(parts, axis=1).reshape(-1, *shape))
        return self.resample(torch.tensor(np.concatenate(channels), dtype=self.sphere.pos.dtype))

    def _statistics(self, steps: np.ndarray) -> tuple[Tensor, Tensor]:
        if not len(steps):
            raise ValueError("'statistics_times' selects no time step")
        # At random: a fixed stride could always land on one hour or one month.
        chosen = np.random.default_rng(0).permutation(steps)[:_STATISTICS_STEPS]
        area, sums = self.sphere.area.double(), torch.zeros(3, self.out_fields.dim).double()
        for step in sorted(chosen):
            values = self._read(step).double()
            known, values = ~values.isnan(), values.nan_to_num()
            sums += area @ torch.stack([known.double(), values, values**2])
        if not sums[0].any():
            raise ValueError(
                "No node has a known value in the records that the normalisation comes from. They "
                "are all missing, or the grid covers under half a cell and needs a higher level."
            )
        mean, square = sums[1:] / sums[0].clamp(min=1e-300)
        owner = self.out_fields.component_fields()
        dims = owner.bincount()
        mean = mean * (dims[owner] == 1)
        variance = (owner.bincount(square - mean**2) / dims)[owner]
        scale = torch.where(variance > 1e-12 * square, variance.sqrt(), 1.0)
        return mean.to(self.sphere.pos), scale.to(self.sphere.pos)

    def denormalize(self, y: Tensor) -> Tensor:
        """``[..., out_fields.dim]`` in the units of the source."""
        return y * self.scale.to(y) + self.mean.to(y)

    def len(self) -> int:
        return len(self.pairs)

    def get(self, idx: int) -> Data:
        now, later = self.pairs[idx]
        x = (self._read(now) - self.mean) / self.scale
        y = (self._read(later) - self.mean) / self.scale if self.lead else x
        x = torch.cat([x, self._fixed], dim=1)
        masks = {"x_mask": ~x.isnan(), "y_mask": ~y.isnan()}
        return Data(x=x.nan_to_num(), y=y.nan_to_num(), **masks, **self.sphere.to_dict())
