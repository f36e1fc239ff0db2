"""The weights that resample between the cells of a map and a triangulated sphere.

Each target cell gets the mean, over its area, of the linearly interpolated source. That is an
area average where the source is finer, and smooth interpolation where it is coarser.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial import cKDTree

from .delaunay import HOLE, Delaunay, volumes_opposite

Array = np.ndarray
# Maps unit vectors to the cells that they are interpolated from, each with its weight.
Interpolation = Callable[[Array], list[tuple[Array, Array]]]

_SAMPLES_AT_ONCE = 500_000
# The most samples to spend on each cell or node, beyond those of one round.
_SAMPLES_FOR_EACH = 16


def panorama_coordinates(height: int, width: int) -> tuple[Array, Array]:
    """Latitudes and longitudes of an equirectangular image's pixels, with north at the top."""
    return 90 - 180 * (np.arange(height) + 0.5) / height, 360 * (
        np.arange(width) + 0.5
    ) / width - 180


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
        is_hole = inner > HOLE * steps
        if is_longitude:
            self.open = np.r_[is_hole[-1], is_hole]
        else:  # rows may well draw apart towards a pole
            outermost = np.where(is_hole, steps, np.maximum(steps, inner))[[0, -1]]
            south, north = self.gaps[[0, -1]] > HOLE * outermost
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

    def bounds(self) -> tuple[Array, Array]:
        """Where the cell of each coordinate begins and ends."""
        place = np.searchsorted(self.knots[1:-1], self.values) + 1
        return self.values - self.down[place], self.values + self.up[place]

    def samples(self, count: int) -> Array:
        """``[cells, count]``: evenly spread points in the cell of each coordinate."""
        low, high = self.bounds()
        return low[:, None] + (high - low)[:, None] * (np.arange(count) + 0.5) / count


def _steps_around(gaps: Array, is_circle: bool) -> Array:
    """The step to expect at each gap: the usual one on either side or in all, whichever is widest.

    So a grid may be coarser in places, while one row in the middle of a hole does not close it.
    """
    padded = np.pad(gaps, 3, "wrap") if is_circle else np.pad(gaps, 3)
    medians = np.median(np.lib.stride_tricks.sliding_window_view(padded, 3), axis=1)
    return np.maximum(medians[:-4], medians[4:]).clip(min=np.quantile(gaps, 0.75, method="lower"))


def node_spacing(nodes: float) -> float:
    """In radians, between the neighbours of a hexagonal lattice that covers the sphere."""
    return math.sqrt(8 * math.pi / (math.sqrt(3) * nodes))


def _sample_budget(nodes: int, cells: int) -> int:
    """Ordinary grids need less. Very thin cells would need any number."""
    return _SAMPLES_AT_ONCE + _SAMPLES_FOR_EACH * (nodes + cells)


def cell_areas(lat: Array, lon: Array) -> Array:
    """``[rows, columns]``, on the unit sphere. A column that is listed twice shares its area."""
    rows, columns = _Axis(lat, False), _Axis(lon, True)
    south, north = np.sin(np.radians(np.clip(rows.bounds(), -90, 90)))
    west, east = np.radians(columns.bounds())
    _, place, copies = np.unique(columns.values, return_inverse=True, return_counts=True)
    return np.outer(north - south, (east - west) / copies[place])


def _is_near(pos: Array, rows: _Axis, columns: _Axis) -> Array:
    """Whether each node's cell may overlap the grid."""
    (lat, lon), radius = degrees_of(pos), math.degrees(node_spacing(len(pos)))
    sine = math.sin(math.radians(radius)) / np.cos(np.radians(lat))
    width = np.where(sine < 1, np.degrees(np.arcsin(sine.clip(max=1))), 180)
    return (rows.distance(lat) <= radius) & (columns.distance(lon % 360) <= width)


def grid_to_sphere(pos: Array, face: Array, lat: Array, lon: Array) -> Any:
    """A sparse ``[nodes, rows * columns]``. A row sums to the share of its cell that is covered."""
    rows, columns = _Axis(lat, False), _Axis(lon, True)

    def bilinear(points: Array) -> list[tuple[Array, Array]]:
        point_lat, point_lon = degrees_of(points)
        found = []
        for row, row_weight in rows.locate(point_lat):
            beyond_pole = (row == 0) | (row == len(rows.gaps))
            for column, weight in columns.locate((point_lon + 180 * beyond_pole) % 360):
                cell = rows.sources[row] * len(lon) + columns.sources[column]
                found.append((cell, row_weight * weight))
        return found

    step, is_near = math.radians(min(rows.spacing, columns.spacing)), _is_near(pos, rows, columns)
    return _node_means(pos, face, is_near, bilinear, step, len(lat) * len(lon))


def points_to_sphere(pos: Array, face: Array, triangles: Delaunay, cells: int) -> Any:
    """As :func:`grid_to_sphere`, from the points of a triangulation."""

    def linear(points: Array) -> list[tuple[Array, Array]]:
        return triangles.interpolation(points / np.linalg.norm(points, axis=1, keepdims=True))

    everywhere = np.ones(len(pos), bool)
    return _node_means(pos, face, everywhere, linear, triangles.spacing / math.sqrt(2), cells)


def _node_means(
    pos: Array, face: Array, is_near: Array, interpolate: Interpolation, step: float, cells: int
) -> Any:
    """Average over the cell of each node that ``is_near``, with samples about a ``step`` apart."""
    # A node's cell is one kite of each face around it: the node, two midpoints and the centre.
    kites = np.concatenate([np.roll(face, shift, axis=0) for shift in range(3)], axis=1).T
    kites = kites[is_near[kites[:, 0]]]
    kites = kites[np.argsort(kites[:, 0], kind="stable")]
    needed = node_spacing(len(pos)) / step
    affordable = math.sqrt(_sample_budget(len(pos), cells) / len(kites))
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
        sources, weights = map(np.stack, zip(*interpolate(points.reshape(-1, 3)), strict=True))
        rows = np.tile(nodes, len(sources))
        parts.append(_add_up((weights * areas).ravel(), rows, sources.ravel()))
    return _join(parts, total_areas, cells)


def sphere_to_grid(pos: Array, face: Array, lat: Array, lon: Array) -> Any:
    """A sparse ``[rows * columns, nodes]`` whose rows sum to 1."""
    rows, columns = _Axis(lat, False), _Axis(lon, True)
    counts = [_samples_across(math.radians(axis.spacing), len(pos)) for axis in (rows, columns)]
    affordable = _sample_budget(len(pos), lat.size * lon.size) // (lat.size * lon.size)
    counts = [min(count, affordable) for count in counts]
    sample_lat, sample_lon = rows.samples(counts[0]), columns.samples(counts[1])
    # A row at a pole is one point, whatever its longitude.
    sample_lat = np.where(np.abs(lat[:, None]) == 90, lat[:, None], sample_lat)
    areas = np.maximum(np.cos(np.radians(sample_lat)), 1e-9)
    areas = areas / (areas.sum(axis=1, keepdims=True) * counts[1])
    faces, parts = _Faces(pos, face), []
    pieces = math.ceil(sample_lat.size * sample_lon.size / _SAMPLES_AT_ONCE)
    for part in np.array_split(np.arange(len(lat)), min(pieces, len(lat))):
        points = unit_vectors(sample_lat[part, None, :, None], sample_lon[None, :, None, :])[0]
        weight = np.broadcast_to(areas[part, None, :, None], points.shape[:-1])
        shape = -1, math.prod(counts)
        parts.append(
            faces.means(points.reshape(*shape, 3), weight.reshape(shape), part[0] * len(lon))
        )
    return _join(parts, np.ones(len(lat) * len(lon)), len(pos))


def sphere_to_points(pos: Array, face: Array, lat: Array, lon: Array, areas: Array) -> Any:
    """A sparse ``[points, nodes]``. A point's cell is taken for a square of its area."""
    sides = np.sqrt(areas)
    count = _samples_across(float(np.median(sides)), len(pos))
    steps = (np.arange(count) + 0.5) / count - 0.5
    offsets = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    faces, parts = _Faces(pos, face), []
    pieces = math.ceil(len(lat) * len(offsets) / _SAMPLES_AT_ONCE)
    for part in np.array_split(np.arange(len(lat)), min(pieces, len(lat))):
        up, *axes = unit_vectors(lat[part], lon[part])
        points = up[:, None] + sides[part, None, None] * (offsets @ np.stack(axes, axis=1))
        parts.append(faces.means(points, np.full(points.shape[:2], 1 / len(offsets)), part[0]))
    return _join(parts, np.ones(len(lat)), len(pos))


def _samples_across(width: float, nodes: int) -> int:
    return math.ceil(width / node_spacing(nodes) * 1.5 - 0.5) or 1


class _Faces:
    """Linear interpolation on an icosphere."""

    def __init__(self, pos: Array, face: Array) -> None:
        self.nodes, self.corners = face.T, pos[face.T]
        # On faces this even, the face with the nearest centre holds a point, or very nearly does.
        self.tree = cKDTree(self.corners.mean(axis=1), balanced_tree=False, compact_nodes=False)

    def means(self, samples: Array, weights: Array, first: int) -> tuple[Array, Array, Array]:
        """The entries for ``[cells, count, 3]``, where the cells' numbers begin with ``first``."""
        points = samples.reshape(-1, 3)
        nearest = self.tree.query(points)[1]
        shares = volumes_opposite(self.corners[nearest], points).clip(min=0)
        shares *= weights.reshape(-1, 1) / shares.sum(axis=1, keepdims=True)
        cells = first + np.arange(shares.size) // samples[0].size
        return _add_up(shares.ravel(), cells, self.nodes[nearest].ravel())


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
