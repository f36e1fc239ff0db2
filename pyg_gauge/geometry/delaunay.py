"""Any points on the unit sphere: their cells' areas, and linear interpolation between them."""

import itertools
import math

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull, cKDTree

from .sphere import node_positions

Array = np.ndarray

# In radians. Points that are closer differ by no more than float32's rounding, or 6 m on Earth.
SAME_PLACE = 1e-6
# A gap of more than this many steps is a hole, or the edge of a regional grid. Two rows may lack.
HOLE = 3.01
# An empty cap of this radius gets a stand-in point, so that the hull always holds the centre.
_EMPTY = 0.9


def chord(angle: float) -> float:
    return 2 * math.sin(angle / 2)


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("...i,...i->...", a, b)


def volumes_opposite(corners: Array, points: Array) -> Array:
    """The barycentric shares ``[n, 3]`` of points in anticlockwise triangles, up to a factor."""
    sides = np.cross(np.roll(corners, -1, axis=1), np.roll(corners, -2, axis=1))
    return _dot(sides, points[:, None])


class Delaunay:
    """The triangles between unit vectors ``[N, 3]``. Points in one place share a corner."""

    def __init__(self, pos: Array) -> None:
        tree = cKDTree(pos)
        pairs = tree.query_pairs(SAME_PLACE, output_type="ndarray").T
        links = scipy.sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (len(pos),) * 2)
        self._corner_of = connected_components(links, directed=False)[1]
        self._point_of = np.unique(self._corner_of, return_index=True)[1]
        stand_ins = node_positions(0).numpy()
        stand_ins = stand_ins[tree.query(stand_ins)[0] > chord(_EMPTY)]
        self._corners = np.concatenate([pos[self._point_of], stand_ins])
        # On a sphere, the faces of the convex hull are the Delaunay triangles.
        hull = ConvexHull(self._corners)
        self._faces, self._across = hull.simplices, hull.neighbors
        self._circumcenters = hull.equations[:, :3]
        clockwise = np.linalg.det(self._corners[self._faces]) < 0
        for table in (self._faces, self._across):
            table[clockwise] = table[clockwise, ::-1]

        corners = self._corners[self._faces]
        sizes = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).max(axis=1)
        smallest = np.full(len(self._corners), np.inf)
        np.minimum.at(smallest, self._faces, sizes[:, None])
        is_real = (self._faces < len(self._point_of)).all(axis=1)
        real_sizes = sizes[is_real] if is_real.any() else sizes
        #: The longest side of a usual triangle, in radians
        self.spacing = float(np.quantile(real_sizes, 0.75, method="lower"))
        steps = smallest[self._faces].max(axis=1).clip(min=self.spacing)
        self._is_hole = ~is_real | (sizes > HOLE * steps)
        self._steps = smallest[self._corner_of].clip(min=self.spacing)
        self._reach = smallest[self._corner_of] / 2
        self._points, self._centers = tree, cKDTree(corners.mean(axis=1))

    def areas(self, reach: float | None = None) -> Array:
        """Each point's Voronoi cell, up to ``reach`` from it: by default about one step."""
        limits = np.full(len(self._corners), reach or self.spacing)
        if reach is None:
            limits[self._corner_of] = self._steps
        limits, areas = limits.clip(max=1.5), np.zeros(len(self._corners))
        # A cell consists of right triangles: its point, a side's middle, and a circumcentre.
        for own, other in itertools.permutations(range(3), 2):
            nodes = self._faces[:, own]
            here, there = self._corners[nodes], self._corners[self._faces[:, other]]
            left = np.cross(here, there)
            leg = np.arctan2(np.linalg.norm(left, axis=1), _dot(here, there)) / 2
            ahead = np.cross(left, here)
            angle = np.arctan2(_dot(self._circumcenters, left), _dot(self._circumcenters, ahead))
            inward = 1 if other == (own + 1) % 3 else -1
            part = inward * np.sign(angle) * _right_triangle(leg, np.abs(angle), limits[nodes])
            areas += np.bincount(nodes, part, len(areas))
        return areas[self._corner_of] / np.bincount(self._corner_of)[self._corner_of]

    def interpolation(self, points: Array) -> list[tuple[Array, Array]]:
        """Three of our points for each of these unit vectors, with their linear weights.

        In a hole, the nearest one serves for half a step, and beyond that all weights are zero.
        """
        face, shares = self._centers.query(points)[1], np.empty((len(points), 3))
        walking = np.arange(len(points))
        while len(walking):  # which ends, on Delaunay's triangles
            found = volumes_opposite(self._corners[self._faces[face[walking]]], points[walking])
            shares[walking], is_outside = found, found.min(axis=1) < -1e-14
            walking = walking[is_outside]
            face[walking] = self._across[face[walking], found[is_outside].argmin(axis=1)]
        shares = shares.clip(min=0) / shares.clip(min=0).sum(axis=1, keepdims=True)
        sources = self._point_of[self._faces[face].clip(max=len(self._point_of) - 1)]
        in_hole = self._is_hole[face]
        distance, nearest = self._points.query(points[in_hole])
        sources[in_hole, 0], shares[in_hole] = nearest, 0
        shares[in_hole, 0] = distance <= self._reach[nearest]
        return list(zip(sources.T, shares.T, strict=True))


def _right_triangle(leg: Array, angle: Array, limit: Array) -> Array:
    """The area within ``limit`` of the corner that has this angle and this adjacent leg."""
    inner = np.minimum(angle, np.arccos((np.tan(leg) / np.tan(limit)).clip(max=1)))
    return inner - np.arcsin(np.cos(leg) * np.sin(inner)) + (angle - inner) * (1 - np.cos(limit))
