"""Between latitude/longitude arrays and fields on the icosphere."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..._extras import require
from ..._private import is_eager
from ...geometry import cf, icosphere, latlon
from ...geometry.gauge import corner_edges, fill_from
from ...geometry.sphere import C6
from ...groups import field_type
from ...kernels import contract
from ...kernels.prepared import adopt
from ..base.constant import Constant
from ..base.layout import row_sum


class _Resampler(torch.nn.Module):
    index: Tensor
    _is_covered = False

    def __init__(
        self, sphere: Data | int, lat: Any, lon: Any, fields: Any = None, min_valid: float = 0.5
    ) -> None:
        super().__init__()
        sphere = icosphere(sphere) if isinstance(sphere, int) else sphere
        self.lat, self.lon = latlon.as_coordinates(lat, lon)
        self.min_valid = min_valid
        self.fields = None if fields is None else field_type(fields, C6)
        for _, field in () if self.fields is None else self.fields.runs:
            if not field.is_trivial and field.irreps != (C6.irrep(1),):
                raise ValueError(
                    f"Only scalar and vector fields have a meaning on a grid, not {field.name}"
                )
        # A vector goes in 3D.
        runs = () if self.fields is None else self.fields.runs
        widths = {1, *(count * (2 * field.dim - 1) for count, field in runs)}
        self._forms = {width: row_sum(width, weighted=True) for width in widths}
        matrix = self._weights(sphere.pos.cpu().double().numpy(), sphere.face.cpu().numpy())
        self.targets, self.sources = matrix.shape
        self._is_covered = bool(np.abs(matrix.sum(axis=1) - 1).max() < 1e-12)
        index = adopt(torch.from_numpy(np.stack([matrix.col, matrix.row])).long())
        self.register_buffer("index", index, persistent=False)
        self.weights = Constant(torch.from_numpy(matrix.data)[:, None])
        if self.fields is not None and not self.fields.is_permutation:
            _, *axes = latlon.unit_vectors(self.lat[:, None], self.lon)
            self.grid_frame = Constant(torch.from_numpy(np.stack(axes, axis=-2)).flatten(0, 1))
            self.sphere_frame = Constant(sphere.frame)
            self.register_buffer("corner_edges", corner_edges(sphere), persistent=False)

    @property
    def _least_share(self) -> float:
        return max(self.min_valid - 1e-5, 1e-12)

    @classmethod
    def from_xarray(
        cls, sphere: Data | int, array: Any, fields: Any = None, **options: Any
    ) -> Self:
        """Take the coordinates from a ``DataArray`` or ``Dataset``."""
        lat, lon = cf.find_coordinates(array)
        return cls(sphere, lat.values, lon.values, fields, **options)

    def _weights(self, pos: np.ndarray, face: np.ndarray) -> Any:
        raise NotImplementedError

    def _average(self, x: Tensor) -> Tensor:
        """The weighted mean of what is not NaN, channel by channel."""
        # Where looking at the result costs nothing, try without a mask first.
        if self._is_covered and x.is_cpu and is_eager(x):
            total = self._sum(x)
            if not total.sum().isnan():
                return total
        missing = x.isnan()
        total, share = self._sum(x.masked_fill(missing, 0)), self._sum((~missing).to(x.dtype))
        empty = share < self._least_share
        return (total / share.masked_fill(empty, 1)).masked_fill(empty, torch.nan)

    def _sum(self, x: Tensor) -> Tensor:
        width = x.size(-1)
        forms = [form for form in self._forms.values() if form.operands[0].width == width]
        if not forms and torch.compiler.is_compiling():  # which cannot build one
            return self._sum(x.mT.unsqueeze(-1)).squeeze(-1).mT
        if not forms:
            forms.append(row_sum(width, weighted=True))
            self._forms[width] = forms[0]
        operands = x, None, self.weights.like(x)
        return contract(forms[0], operands, self.index, receivers=self.targets)

    def _resample(self, x: Tensor, to_sphere: bool) -> Tensor:
        """Vectors are averaged in 3D, where nothing is special about a pole or a corner."""
        if self.fields is None:
            return self._average(x)
        parts = self.fields.split(x)
        if self.fields.is_permutation:
            return self.fields.join([self._average(part[..., 0])[..., None] for part in parts])
        frames = self.grid_frame.like(x), self.sphere_frame.like(x)
        source, target = frames if to_sphere else frames[::-1]
        results = []
        for part in parts:
            if part.size(-1) == 2:
                part = _multiply(part, source)
                if not to_sphere:
                    part = fill_from(part, source, self.corner_edges)  # type: ignore[arg-type]
            part = self._average(part.flatten(-2)).unflatten(-1, part.shape[-2:])
            results.append(_multiply(part, target.mT) if part.size(-1) == 3 else part)
        return self.fields.join(results)


def _multiply(vectors: Tensor, matrices: Tensor) -> Tensor:
    """``[..., N, count, a]`` by ``[N, a, b]``; a batched product of such small sizes is slower."""
    terms = (vectors[..., i, None] * matrices[:, None, i] for i in range(matrices.size(1)))
    return sum(terms, start=vectors.new_zeros(()))


def _as_tensor(values: Any) -> Tensor:
    if not isinstance(values, Tensor):
        values = np.ma.asarray(values)
        values = torch.from_numpy(
            values.astype(np.result_type(values.dtype, "f4"), order="C").filled(np.nan)
        )
    return values if values.is_floating_point() else values.to(torch.get_default_dtype())


class LatLonToSphere(_Resampler):
    """Resample ``[..., channels, lat, lon]`` to a field ``[..., N, channels]``, differentiably.

    Each node gets the mean over its cell. NaN is left out of the mean, and a node is NaN where
    less than ``min_valid`` of its cell is known, as it is outside a regional grid.

    A tensor gives a tensor and a NumPy array an array. So does an xarray ``DataArray``, or a
    ``Dataset`` whose variables are the channels; their dimensions may come in any order, and
    what the CF conventions call missing counts as NaN.

    Args:
        sphere: An icosphere, or its level.
        lat: The rows' latitudes in degrees, in any order and at any spacing.
        lon: The columns' longitudes, from any start. See also ``geometry.panorama_coordinates``.
        fields: The channels' types, such as ``"1xscalar+1xvector"``; all scalars by default. On
            the grid, a vector is its eastward and then its northward component.
        min_valid: The share of a cell that must be known.
    """

    def _weights(self, pos: np.ndarray, face: np.ndarray) -> Any:
        matrix = latlon.grid_to_sphere(pos, face, self.lat, self.lon)
        if (share := matrix.sum(axis=1).max()) < self._least_share:
            warnings.warn(
                f"Every node will be NaN: this grid covers at most {share:.1%} of a node's cell. "
                "Use a sphere of a higher level, or a lower 'min_valid'.",
                stacklevel=3,
            )
        return matrix

    def forward(self, grid: Any) -> Any:
        values = _as_tensor(self._from_labels(grid) if hasattr(grid, "coords") else grid)
        if values.shape[-2:] != (len(self.lat), len(self.lon)):
            raise ValueError(
                f"Expected [..., channels, {len(self.lat)}, {len(self.lon)}], "
                f"got {list(values.shape)}"
            )
        rows = (values if values.dim() > 2 else values[None]).flatten(-2).mT
        out = self._resample(rows, to_sphere=True)
        return out if isinstance(grid, Tensor) else out.numpy()

    def _from_labels(self, array: Any) -> np.ndarray:
        coordinates = cf.find_coordinates(array)
        for found, expected in zip(coordinates, (self.lat, self.lon), strict=True):
            if found.shape != expected.shape or not np.allclose(found, expected, atol=1e-4):
                raise ValueError(
                    f"The array's '{found.name}' is not the one this module was built for"
                )
        lat, lon = (each.dims[0] for each in coordinates)
        if hasattr(array, "data_vars"):
            names = [name for name, each in array.data_vars.items() if {lat, lon} <= set(each.dims)]
            known = array[names].map(lambda each: each.copy(data=cf.known_values(each)))
            return known.to_dataarray("channel").transpose(..., "channel", lat, lon).values
        values = cf.known_values(array.transpose(..., lat, lon))
        return values[..., None, :, :] if self.fields is None or self.fields.dim == 1 else values


class SphereToLatLon(_Resampler):
    """Resample a field ``[..., N, channels]`` to ``[..., channels, lat, lon]``, differentiably.

    See :class:`LatLonToSphere`. A vector at a corner is replaced by the mean of its neighbours,
    since layers write none there.
    """

    def _weights(self, pos: np.ndarray, face: np.ndarray) -> Any:
        return latlon.sphere_to_grid(pos, face, self.lat, self.lon)

    def forward(self, x: Any) -> Any:
        values = _as_tensor(x)
        if values.dim() < 2 or values.size(-2) != self.sources:
            raise ValueError(f"Expected [..., {self.sources}, channels], got {list(values.shape)}")
        out = self._resample(values, to_sphere=False).mT.unflatten(
            -1, (len(self.lat), len(self.lon))
        )
        return out if isinstance(x, Tensor) else out.numpy()

    def to_xarray(self, x: Any, names: Sequence[str], dims: Sequence[str] = ("time",)) -> Any:
        """A ``Dataset`` with one variable for each channel; ``dims`` names leading dimensions."""
        require("xarray")
        import xarray

        grid = self(_as_tensor(x)).detach().cpu().numpy()
        all_dims = *dims[: grid.ndim - 3], "channel", "lat", "lon"
        coords = {"channel": list(names), "lat": self.lat, "lon": self.lon}
        return xarray.DataArray(grid, coords, all_dims).to_dataset("channel")
