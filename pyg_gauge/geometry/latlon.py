"""The weights that resample between a latitude/longitude grid and a triangulated sphere.

Each target cell gets the mean, over its area, of the linearly interpolated source. That is an
area average where the source is finer, and smooth interpolation where it is coarser.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial import cKDTree

Array = np.ndarray

_SAMPLES_AT_ONCE = 500_000
# A gap this many times the usual spacing is the edge of a regional grid.
_HOLE = 3.0


def panorama_coordinates(height: int, width: int) -> tuple[Array, Array]:
    """Latitudes and longitudes of an equirectangular image's pixels, with north at the top."""
    return 90 - 180 * (np.arange(height) + 0.5) / height, 360 * (
        np.arange(width) + 0.5
    ) / width - 180


def as_coordinates(lat: Any, lon: Any) -> tuple[Array, Array]:
    """Check two lists of degrees, in any order."""
    lat, lon = (np.array(np.asarray(values), np.float64) for values in (lat, lon))
    for name, values in (("lat", lat), ("lon", lon)):
        if values.ndim != 1 or len(np.unique(values)) < 2 or not np.isfinite(values).all():
            raise ValueError(f"'{name}' must list two or more finite degrees, in one dimension")
    if np.abs(lat).max() > 90 + 1e-4:
        raise ValueError(f"'lat' reaches {np.abs(lat).max():g}°. Are 'lat' and 'lon' swapped?")
    if np.abs(lat).max() < 1.58 and 6.0 < np.ptp(lon) < 6.29:
        raise ValueError("'lat' and 'lon' look like radians. Give degrees.")
    if len(np.unique(lat)) < len(lat):
        raise ValueError("'lat' lists a latitude twice")
    return lat.clip(-90, 90), lon


def unit_vectors(lat: Array, lon: Array) -> tuple[Array, Array, Array]:
    """Up, east and north, each ``[..., 3]``. At a pole the last two follow the meridian."""
    lat, lon = np.broadcast_arrays(np.radians(lat), np.radians(lon))
    up = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)
    east = np.stack([-np.sin(lon), np.cos(lon), np.zeros_like(lon)], axis=-1)
    return up, east, np.cross(up, east)


def degrees_of(points: Array) -> tuple[Array, Array]:
    """Latitude and longitude of ``[..., 3]``."""
    x, y, z = np.moveaxis(points, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


class _Axis:
    """Sorted coordinates with one more at each end, from beyond the seam or the pole."""

    def __init__(self, values: Array, is_longitude: bool) -> None:
        self.values = (values % 360).round(9) % 360 if is_longitude else values
        known, first = np.unique(self.values, return_index=True)
        self.spacing = float(np.median(np.diff(known)))
        if is_longitude:
            ends, sources = (known[-1] - 360, known[0] + 360), (first[-1], first[0])
        else:
            ends, sources = (-180 - known[0], 180 - known[-1]), (first[0], first[-1])
        self.knots, self.sources = (
            np.r_[ends[0], known, ends[1]],
            np.r_[sources[0], first, sources[1]],
        )
        self.gaps = np.diff(self.knots)
        self.open = self.gaps > _HOLE * self.spacing
        if not is_longitude:  # rows may be as uneven as they like
            self.open[1:-1] = False
            self.open[[0, -1]] = self.gaps[[0, -1]] > _HOLE * self.gaps[[1, -2]]

    def locate(self, points: Array) -> list[tuple[Array, Array]]:
        """The knots on both sides of each point, with their linear weights."""
        low = (np.searchsorted(self.knots, points, "right") - 1).clip(0, len(self.gaps) - 1)
        before, after = points - self.knots[low], self.knots[low + 1] - points
        share = before / np.maximum(self.gaps[low], 1e-12)
        # The last cell before a hole reaches half a step into it.
        return [
            (low, np.where(self.open[low], before <= self.spacing / 2, 1 - share)),
            (low + 1, np.where(self.open[low], after <= self.spacing / 2, share)),
        ]

    def samples(self, count: int) -> Array:
        """``[cells, count]``: evenly spread points in the cell of each coordinate."""
        place = np.searchsorted(self.knots[1:-1], self.values)
        reach = np.where(self.open, self.spacing, self.gaps) / 2
        low, high = self.values - reach[place], self.values + reach[place + 1]
        return low[:, None] + (high - low)[:, None] * (np.arange(count) + 0.5) / count


def _node_spacing(nodes: int) -> float:
    return math.degrees(math.sqrt(8 * math.pi / (math.sqrt(3) * nodes)))


def grid_to_sphere(pos: Array, face: Array, lat: Array, lon: Array) -> Any:
    """A sparse ``[nodes, rows * columns]``. A row sums to the share of its cell that is covered."""
    rows, columns = _Axis(lat, False), _Axis(lon, True)
    count = math.ceil(_node_spacing(len(pos)) / min(rows.spacing, columns.spacing) - 0.1) or 1
    # A node's cell is one kite of each face around it: the node, two midpoints and the centre.
    u, v = (each.ravel() for each in np.meshgrid(*[(np.arange(count) + 0.5) / count] * 2))
    shares = np.stack([1 - (u + v) / 2 + u * v / 3, u / 2 - u * v / 6, v / 2 - u * v / 6], axis=1)
    density = 3 - u - v
    kites = np.concatenate([np.roll(face, shift, axis=0) for shift in range(3)], axis=1).T
    kites = kites[np.argsort(kites[:, 0], kind="stable")]
    total_areas, parts = np.zeros(len(pos)), []
    for part in np.array_split(kites, math.ceil(len(kites) * len(u) / _SAMPLES_AT_ONCE)):
        corners = pos[part]
        points = shares @ corners
        # The solid angle of a flat patch falls with the cube of its distance.
        areas = np.abs(np.linalg.det(corners))[:, None] * density / (points**2).sum(-1) ** 1.5
        nodes, areas = np.repeat(part[:, 0], len(u)), areas.ravel()
        total_areas += np.bincount(nodes, areas, len(pos))
        point_lat, point_lon = degrees_of(points.reshape(-1, 3))
        cells, weights = [], []
        for row, row_weight in rows.locate(point_lat):
            beyond_pole = (row == 0) | (row == len(rows.gaps))
            for column, weight in columns.locate((point_lon + 180 * beyond_pole) % 360):
                cells.append(rows.sources[row] * len(lon) + columns.sources[column])
                weights.append(areas * row_weight * weight)
        entries = np.concatenate(weights), (np.tile(nodes, 4), np.concatenate(cells))
        parts.append(scipy.sparse.csr_array(entries, (len(pos), len(lat) * len(lon))).tocoo())
    return _join(parts, total_areas)


def sphere_to_grid(pos: Array, face: Array, lat: Array, lon: Array) -> Any:
    """A sparse ``[rows * columns, nodes]`` whose rows sum to 1."""
    rows, columns = _Axis(lat, False), _Axis(lon, True)
    counts = [
        math.ceil(axis.spacing / _node_spacing(len(pos)) * 1.5 - 0.5) or 1
        for axis in (rows, columns)
    ]
    sample_lat, sample_lon = rows.samples(counts[0]), columns.samples(counts[1])
    # A row at a pole is one point, whatever its longitude.
    sample_lat = np.where(np.abs(lat[:, None]) == 90, lat[:, None], sample_lat)
    corners = pos[face.T]
    # On faces this even, the face with the nearest centre holds a point, or very nearly does.
    tree = cKDTree(corners.mean(axis=1), balanced_tree=False, compact_nodes=False)
    areas = np.maximum(np.cos(np.radians(sample_lat)), 1e-9)
    areas = areas / (areas.sum(axis=1, keepdims=True) * counts[1])
    parts, pieces = [], math.ceil(sample_lat.size * sample_lon.size / _SAMPLES_AT_ONCE)
    for part in np.array_split(np.arange(len(lat)), min(pieces, len(lat))):
        points = unit_vectors(sample_lat[part, None, :, None], sample_lon[None, :, None, :])[0]
        weight = np.broadcast_to(areas[part, None, :, None], points.shape[:-1]).reshape(-1, 1)
        points = points.reshape(-1, 3)
        nearest = tree.query(points)[1]
        around = corners[nearest]
        opposite = np.cross(np.roll(around, -1, axis=1), np.roll(around, -2, axis=1))
        shares = np.einsum("nij,nj->ni", opposite, points).clip(min=0)
        shares *= weight / shares.sum(axis=1, keepdims=True)
        cells = part[0] * len(lon) + np.arange(shares.size) // (3 * math.prod(counts))
        entries = shares.ravel(), (cells, face.T[nearest].ravel())
        parts.append(scipy.sparse.csr_array(entries, (len(lat) * len(lon), len(pos))).tocoo())
    return _join(parts, np.ones(len(lat) * len(lon)))


def _join(parts: list[Any], row_totals: Array) -> Any:
    weights, rows, columns = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("data", "row", "col")
    )
    keep = weights > 0
    entries = weights[keep] / row_totals[rows[keep]], (rows[keep], columns[keep])
    return scipy.sparse.coo_array(entries, parts[0].shape)


def find_coordinate_names(array: Any) -> tuple[str, str]:
    """The latitude and longitude dimensions of an xarray object."""
    found = []
    for axis, unit in (("latitude", "north"), ("longitude", "east")):
        names = [
            name
            for name in array.dims
            if str(name).lower() in (axis, axis[:3])
            or array[name].attrs.get("standard_name") == axis
            or str(array[name].attrs.get("units")).lower() in (f"degrees_{unit}", f"degree_{unit}")
        ]
        if len(names) != 1 or names[0] not in array.coords:
            raise ValueError(
                f"Expected one {axis} coordinate among the dimensions {list(array.dims)}"
            )
        found.append(names[0])
    return found[0], found[1]
