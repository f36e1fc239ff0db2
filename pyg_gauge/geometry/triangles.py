"""The connectivity of a triangle mesh, and which way its faces turn."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

Array = np.ndarray


def check_positions(pos: Array) -> None:
    if not np.isfinite(pos).all():
        raise ValueError(f"Vertex {np.isfinite(pos).all(axis=1).argmin()} is NaN or infinite")


def proper_triangles(triangles: Array, vertices: int) -> Array:
    """``[F, 3]`` without collapsed or repeated faces."""
    a, b, c = triangles.T
    low, high = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    middle = a + b + c - low - high
    kept = (low < middle) & (middle < high)
    # Sorting a hash is quick, and as a rule shows that no face repeats.
    if not np.diff(np.sort((low * vertices + middle) * vertices + high)).all():
        order = np.lexsort((high, middle, low))
        kept[order[1:]] &= np.diff(np.stack([low, middle, high])[:, order]).any(axis=0)
    return triangles.compress(kept, axis=0)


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
    tails, heads = triangles.ravel(), triangles.take([1, 2, 0], axis=1).ravel()
    keys = np.minimum(tails, heads) * vertices + np.maximum(tails, heads)
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    # Only an edge with exactly two faces says how they are wound.
    shared = starts[np.diff(starts, append=len(keys)) == 2]
    a, b, sides = order[shared], order[shared + 1], order[starts]
    opposed = tails[a] == tails[b]
    pairs = np.stack(np.divmod(keys[sides], vertices))
    if not opposed.any():
        return Topology(pairs, np.zeros(len(sides), bool), np.ones(triangles.shape, int))

    def following(side: Array) -> Array:
        return side - side % 3 + (side + 1) % 3

    face_signs, twisted = _agree(len(triangles), a // 3, b // 3, opposed)
    signs = np.repeat(face_signs, 3)
    if twisted.any():
        # No winding suits such a surface, but one suits the fan around each vertex.
        partners = np.r_[np.where(opposed, b, following(b)), np.where(opposed, following(b), b)]
        fan_signs, _ = _agree(len(tails), np.r_[a, following(a)], partners, np.tile(opposed, 2))
        signs = np.where(np.repeat(twisted, 3), fan_signs, signs)
    return Topology(pairs, signs[sides] != signs[following(sides)], signs.reshape(-1, 3))


def lengths(vectors: Array) -> Array:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


# These two take the components first, since NumPy is slow along a short last axis.
def dot(a: Array, b: Array) -> Array:
    return np.einsum("i...,i...->...", a, b)


def cross(a: Array, b: Array) -> Array:
    return np.array(
        [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
    )


class Corners(NamedTuple):
    """What each face contributes to its vertices."""

    angles: Array  # [F, 3]
    normals: Array  # [F, 3], which fade to zero as a face collapses
    areas: Array  # [F]


def corners(pos: Array, triangles: Array) -> Corners:
    a, b, c = (pos.T.take(corner, axis=1) for corner in triangles.T)
    sides = b - a, c - b, a - c
    normals = cross(sides[0], sides[1])
    squares = dot(normals, normals)
    doubled, cosines = np.sqrt(squares), [-dot(sides[k], sides[k - 1]) for k in range(3)]
    # A sliver has a wide angle and no direction to speak of.
    floor = 1e-3 * sum(dot(side, side) for side in sides)
    normals *= doubled / (squares + floor**2 + 1e-300)
    return Corners(np.arctan2(doubled, cosines).T, normals.T, doubled / 2)
