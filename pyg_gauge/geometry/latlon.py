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
# The most samples to spend on each cell or node, beyond those of one round.
_SAMPLES_FOR_EACH = 16
# A gap of more than this many steps is a hole, or the edge of a regional grid. Two rows may lack.
_HOLE = 3.01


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
        if is_longitude:
            ends, sources = (known[-1] - 360, known[0] + 360), (first[-1], first[0])
        else:
            ends, sources = (-180 - known[0], 180 - known[-1]), (first[0], first[-1])
        self.knots, self.sources = (
            np.r_[ends[0], known, ends[1]],
            np.r_[sources[0], first, sources[1]],
        )
        self.gaps = np.diff(self.knots)
        inner = self.gaps[1:] if is_longitude else self.gaps[1:-1]
        self.spacing = float(np.quantile(inner, 0.5, method="lower"))
        steps = _steps_around(inner, is_longitude)
        is_hole = inner > _HOLE * steps
        if is_longitude:
            self.open = np.r_[is_hole[-1], is_hole]
        else:  # rows may well draw apart towards a pole
            outermost = np.where(is_hole, steps, np.maximum(steps, inner))[[0, -1]]
            south, north = self.gaps[[0, -1]] > _HOLE * outermost
            self.open = np.r_[south, is_hole, north]
        # How far each knot's cell reaches down and up. Into a hole, as far as on its other side.
        halves = np.where(self.open, np.nan, self.gaps / 2)
        reach = np.stack([halves[:-1], halves[1:]])
        reach = np.nan_to_num(np.where(np.isnan(reach), reach[::-1], reach), nan=self.spacing / 2)
        beyond = reach[:, [-1, 0]] if is_longitude else reach[::-1, [0, -1]]
        self.down, self.up = np.c_[beyond[:, 0], reach, beyond[:, 1]]

    def _around(self, points: Array) -> tuple[Array, Array, Array]:
        """The knot below each point, and the distances to it and to the next."""
        low = (np.searchsorted(self.knots, points, "right") - 1).clip(0, len(self.gaps) - 1)
        return low, points - self.knots[low], self.knots[low + 1] - points

    def distance(self, points: Array) -> Array:
        """How far each point is from the nearest cell."""
        low, before, after = self._around(points)
        return np.minimum(before - self.up[low], after - self.down[low + 1]).clip(min=0)

    def locate(self, points: Array) -> list[tuple[Array, Array]]:
        """The knots on both sides of each point, with their linear weights."""
        low, before, after = self._around(points)
        share = before / np.maximum(self.gaps[low], 1e-12)
        return [
            (low, np.where(self.open[low], before <= self.up[low], 1 - share)),
            (low + 1, np.where(self.open[low], after <= self.down[low + 1], share)),
        ]

    def samples(self, count: int) -> Array:
        """``[cells, count]``: evenly spread points in the cell of each coordinate."""
        place = np.searchsorted(self.knots[1:-1], self.values) + 1
        low, high = self.values - self.down[place], self.values + self.up[place]
        return low[:, None] + (high - low)[:, None] * (np.arange(count) + 0.5) / count


def _steps_around(gaps: Array, is_circle: bool) -> Array:
    """The step to expect at each gap: the usual one on either side or in all, whichever is widest.

    So a grid may be coarser in places, while one row in the middle of a hole does not close it.
    """
    padded = np.pad(gaps, 3, "wrap") if is_circle else np.pad(gaps, 3)
    medians = np.median(np.lib.stride_tricks.sliding_window_view(padded, 3), axis=1)
    return np.maximum(medians[:-4], medians[4:]).clip(min=np.quantile(gaps, 0.75, method="lower"))


def _node_spacing(nodes: int) -> float:
    return math.degrees(math.sqrt(8 * math.pi / (math.sqrt(3) * nodes)))


def _sample_budget(pos: Array, lat: Array, lon: Array) -> int:
    """Ordinary grids need less. Very thin cells would need any number."""
    return _SAMPLES_AT_ONCE + _SAMPLES_FOR_EACH * (len(pos) + lat.size * lon.size)


def _is_near(pos: Array, rows: _Axis, columns: _Axis) -> Array:
    """Whether each node's cell may overlap the grid."""
    (lat, lon), radius = degrees_of(pos), _node_spacing(len(pos))
    sine = math.sin(math.radians(radius)) / np.cos(np.radians(lat))
    width = np.where(sine < 1, np.degrees(np.arcsin(sine.clip(max=1))), 180)
    return (rows.distance(lat) <= radius) & (columns.distance(lon % 360) <= width)


def grid_to_sphere(pos: Array, face: Array, lat: Array, lon: Array) -> Any:
    """A sparse ``[nodes, rows * columns]``. A row sums to the share of its cell that is covered."""
    rows, columns = _Axis(lat, False), _Axis(lon, True)
    # A node's cell is one kite of each face around it: the node, two midpoints and the centre.
    kites = np.concatenate([np.roll(face, shift, axis=0) for shift in range(3)], axis=1).T
    kites = kites[_is_near(pos, rows, columns)[kites[:, 0]]]
    kites = kites[np.argsort(kites[:, 0], kind="stable")]
    needed = _node_spacing(len(pos)) / min(rows.spacing, columns.spacing)
    affordable = math.sqrt(_sample_budget(pos, lat, lon) / len(kites))
    count = math.ceil(min(needed, affordable) - 0.1) or 1
    u, v = (each.ravel() for each in np.meshgrid(*[(np.arange(count) + 0.5) / count] * 2))
    shares = np.stack([1 - (u + v) / 2 + u * v / 3, u / 2 - u * v / 6, v / 2 - u * v / 6], axis=1)
    density = 3 - u - v
    total_areas, parts = np.zeros(len(pos)), []
    pieces = math.ceil(len(kites) * len(u) / _SAMPLES_AT_ONCE)
    for part in np.array_split(kites, min(pieces, len(kites))):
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
        parts.append(_add_up(np.concatenate(weights), np.tile(nodes, 4), np.concatenate(cells)))
    return _join(parts, total_areas, len(lat) * len(lon))


def sphere_to_grid(pos: Array, face: Array, lat: Array, lon: Array) -> Any:
    """A sparse ``[rows * columns, nodes]`` whose rows sum to 1."""
    rows, columns = _Axis(lat, False), _Axis(lon, True)
    counts = [
        math.ceil(axis.spacing / _node_spacing(len(pos)) * 1.5 - 0.5) or 1
        for axis in (rows, columns)
    ]
    affordable = _sample_budget(pos, lat, lon) // (lat.size * lon.size)
    counts = [min(count, affordable) for count in counts]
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
        parts.append(_add_up(shares.ravel(), cells, face.T[nearest].ravel()))
    return _join(parts, np.ones(len(lat) * len(lon)), len(pos))


def _add_up(weights: Array, rows: Array, columns: Array) -> tuple[Array, Array, Array]:
    """Entries with each place once, at a cost that follows the span of their rows."""
    first = rows.min()
    matrix = scipy.sparse.csr_array((weights, (rows - first, columns))).tocoo()
    return matrix.data, matrix.row + first, matrix.col


def _join(parts: list[tuple[Array, Array, Array]], row_totals: Array, sources: int) -> Any:
    weights, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    keep = weights > 0
    entries = weights[keep] / row_totals[rows[keep]], (rows[keep], columns[keep])
    return scipy.sparse.coo_array(entries, (len(row_totals), sources))
