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
from ...geometry.earth_grid import EarthGrid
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
    _to_sphere: bool

    def __init__(
        self,
        sphere: Data | int,
        lat: Any,
        lon: Any,
        fields: Any = None,
        min_valid: float = 0.5,
        scattered: bool = False,
    ) -> None:
        super().__init__()
        sphere = icosphere(sphere) if isinstance(sphere, int) else sphere
        self.grid = EarthGrid(lat, lon, scattered)
        self.lat, self.lon = self.grid.lat, self.grid.lon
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
            _, *axes = latlon.unit_vectors(*self.grid.degrees())
            self.grid_frame = Constant(torch.from_numpy(np.stack(axes, axis=-2)))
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
        return cls.for_grid(sphere, cf.find_grid(array)[0], fields, **options)

    @classmethod
    def for_grid(
        cls, sphere: Data | int, grid: EarthGrid, fields: Any = None, **options: Any
    ) -> Self:
        return cls(sphere, grid.lat, grid.lon, fields, scattered=grid.is_scattered, **options)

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

    def resample_rows(self, x: Tensor) -> Tensor:
        """From ``[..., sources, channels]`` to ``[..., targets, channels]``, with flat cells."""
        if self.fields is None:
            return self._average(x)
        parts = self.fields.split(x)
        if self.fields.is_permutation:
            return self.fields.join([self._average(part[..., 0])[..., None] for part in parts])
        # Vectors are averaged in 3D, where nothing is special about a pole or a corner.
        frames = self.grid_frame.like(x), self.sphere_frame.like(x)
        source, target = frames if self._to_sphere else frames[::-1]
        results = []
        for part in parts:
            if part.size(-1) == 2:
                part = _multiply(part, source)
                if not self._to_sphere:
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
            On a curvilinear grid, both have a value for each cell.
        fields: The channels' types, such as ``"1xscalar+1xvector"``; all scalars by default. On
            the grid, a vector is its eastward and then its northward component.
        min_valid: The share of a cell that must be known.
        scattered: ``lat`` and ``lon`` list single points, as on HEALPix or an unstructured grid,
            and the input is ``[..., channels, points]``.
    """

    _to_sphere = True

    def _weights(self, pos: np.ndarray, face: np.ndarray) -> Any:
        matrix = self.grid.to_sphere(pos, face)
        if (share := matrix.sum(axis=1).max()) < self._least_share:
            warnings.warn(
                f"Every node will be NaN: this grid covers at most {share:.1%} of a node's cell. "
                "Use a sphere of a higher level, or a lower 'min_valid'.",
                stacklevel=3,
            )
        return matrix

    def forward(self, grid: Any) -> Any:
        values = _as_tensor(self._from_labels(grid) if hasattr(grid, "coords") else grid)
        shape = self.grid.shape
        if values.shape[-len(shape) :] != shape:
            raise ValueError(
                f"Expected [..., channels, {', '.join(map(str, shape))}], got {list(values.shape)}"
            )
        out = self.resample_rows(torch.atleast_2d(values.flatten(-len(shape))).mT)
        return out if isinstance(grid, Tensor) else out.numpy()

    def _from_labels(self, array: Any) -> np.ndarray:
        grid, dims = cf.find_grid(array)
        axes = cf.find_coordinates(array), (grid.lat, grid.lon), (self.lat, self.lon)
        for axis, found, expected in zip(*axes, strict=True):
            if found.shape != expected.shape or not np.allclose(found, expected, atol=1e-4):
                raise ValueError(
                    f"The array's '{axis.name}' is not the one this module was built for"
                )
        if hasattr(array, "data_vars"):
            fields = array.set_coords([axis.name for axis in axes[0]]).data_vars
            names = [name for name, each in fields.items() if set(dims) <= set(each.dims)]
            known = array[names].map(lambda each: each.copy(data=cf.known_values(each)))
            return known.to_dataarray("channel").transpose(..., "channel", *dims).values
        values = cf.known_values(array.transpose(..., *dims))
        is_one_channel = self.fields is None or self.fields.dim == 1
        return np.expand_dims(values, -len(dims) - 1) if is_one_channel else values


class SphereToLatLon(_Resampler):
    """Resample a field ``[..., N, channels]`` to ``[..., channels, lat, lon]``, differentiably.

    See :class:`LatLonToSphere`. A vector at a corner is replaced by the mean of its neighbours,
    since layers write none there.
    """

    _to_sphere = False

    def _weights(self, pos: np.ndarray, face: np.ndarray) -> Any:
        return self.grid.from_sphere(pos, face)

    def forward(self, x: Any) -> Any:
        values = _as_tensor(x)
        if values.dim() < 2 or values.size(-2) != self.sources:
            raise ValueError(f"Expected [..., {self.sources}, channels], got {list(values.shape)}")
        out = self.resample_rows(values).mT.unflatten(-1, self.grid.shape)
        return out if isinstance(x, Tensor) else out.numpy()

    def to_xarray(self, x: Any, names: Sequence[str], dims: Sequence[str] = ("time",)) -> Any:
        """A ``Dataset`` with one variable for each channel; ``dims`` names leading dimensions."""
        require("xarray")
        import xarray

        grid = self(_as_tensor(x)).detach().cpu().numpy()
        coords = cf.plain_coordinates(self.grid)
        cells = dict.fromkeys(coords["lat"].dims + coords["lon"].dims)
        all_dims = *dims[: grid.ndim - 1 - len(cells)], "channel", *cells
        coords["channel"] = list(names)
        return xarray.DataArray(grid, coords, all_dims).to_dataset("channel")
