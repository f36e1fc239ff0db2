"""The connectivity of a triangle mesh, and which way its faces turn."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

Array = np.ndarray


def check_mesh(pos: Array, face: Array) -> None:
    vertices = len(pos)
    if not np.isfinite(pos).all():
        raise ValueError(f"Vertex {np.isfinite(pos).all(axis=1).argmin()} is NaN or infinite")
    if face.ndim != 2 or len(face) not in (3, 4):
        raise ValueError(f"Expected 'face' of shape [3, num_faces], got {list(face.shape)}")
    if len(bad := np.argwhere((face < 0) | (face >= vertices))):
        corner, number = bad[0]
        raise ValueError(
            f"Face {number} has the index {face[corner, number]}, but there are {vertices} vertices"
        )


def as_triangles(face: Array, vertices: int) -> Array:
    """``[F, 3]`` from PyG's ``[3, F]`` or from quads, without collapsed or repeated faces."""
    triangles = face.T if len(face) == 3 else face.T[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    low, middle, high = np.sort(triangles, axis=1).T
    order = np.lexsort((high, low * vertices + middle))
    repeated = np.zeros(len(order), bool)
    repeated[order[1:]] = (np.diff(np.stack([low, middle, high])[:, order]) == 0).all(axis=0)
    return triangles[(low < middle) & (middle < high) & ~repeated]


class Topology(NamedTuple):
    pairs: Array  # [2, edges], each undirected edge once
    flips: Array  # whether its two ends are oriented in opposite senses
    signs: Array  # [F, 3], 1 where a corner's vertex is oriented as the face is wound, else -1


def _agree(count: int, first: Array, second: Array, opposed: Array) -> tuple[Array, Array]:
    """Signs for ``count`` things, such that linked ones differ just where they are ``opposed``.

    Of the two answers for a connected set, the one that keeps more of it positive wins. Also
    returns where there is no answer.
    """
    # Each thing is there twice, as itself and as its negative.
    rows = np.r_[first, first + count]
    columns = np.r_[second + count * opposed, second + count * ~opposed]
    links = scipy.sparse.coo_array((np.ones(len(rows), bool), (rows, columns)), (2 * count,) * 2)
    sets, labels = connected_components(links, directed=False)
    plain, negated = labels[:count], labels[count:]
    votes = np.bincount(plain, minlength=sets) * sets - np.arange(sets)
    return np.where(votes[plain] >= votes[negated], 1, -1), plain == negated


def topology(triangles: Array, vertices: int) -> Topology:
    # Side k of a face leads from its corner k to the next; both are numbered 3 * face + k.
    tails, heads = triangles.ravel(), np.roll(triangles, -1, axis=1).ravel()
    keys = np.minimum(tails, heads) * vertices + np.maximum(tails, heads)
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    # Only an edge with exactly two faces says how they are wound.
    shared = starts[np.diff(starts, append=len(keys)) == 2]
    a, b, sides = order[shared], order[shared + 1], order[starts]
    opposed = tails[a] == tails[b]

    def following(side: Array) -> Array:
        return side - side % 3 + (side + 1) % 3

    face_signs, twisted = _agree(len(triangles), a // 3, b // 3, opposed)
    signs = np.repeat(face_signs, 3)
    if twisted.any():
        # No winding suits such a surface, but one suits the fan around each vertex.
        partners = np.r_[np.where(opposed, b, following(b)), np.where(opposed, following(b), b)]
        fan_signs, _ = _agree(len(tails), np.r_[a, following(a)], partners, np.tile(opposed, 2))
        signs = np.where(np.repeat(twisted, 3), fan_signs, signs)
    pairs = np.stack(np.divmod(keys[sides], vertices))
    return Topology(pairs, signs[sides] != signs[following(sides)], signs.reshape(-1, 3))


def sum_at(index: Array, values: Array, count: int) -> Array:
    """Add the rows of ``values`` up by ``index``."""
    if values.ndim == 1:
        return np.bincount(index, values, count)
    return np.stack([np.bincount(index, column, count) for column in values.T], axis=1)


def lengths(vectors: Array) -> Array:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


class Corners(NamedTuple):
    """What each face contributes to its vertices."""

    angles: Array  # [F, 3]
    normals: Array  # [F, 3], which fade to zero as a face collapses
    areas: Array  # [F]


def corners(pos: Array, triangles: Array) -> Corners:
    points = pos.take(triangles, 0)
    sides = np.roll(points, -1, axis=1) - points
    cross = np.cross(sides[:, 0], sides[:, 1])
    doubled = lengths(cross)
    cosines = -np.einsum("fki,fki->fk", sides, np.roll(sides, 1, axis=1))
    # A sliver has a wide angle and no direction to speak of.
    floor = 1e-3 * np.einsum("fki,fki->f", sides, sides) + 1e-300
    size = np.hypot(doubled, floor)
    normals = cross / size[:, None] * (doubled / size)[:, None]
    return Corners(np.arctan2(doubled[:, None], cosines), normals, doubled / 2)
