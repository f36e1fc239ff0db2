"""Cutting a mesh's polygons into triangles."""

import numpy as np

from .._extras import require
from .triangles import Array, lengths

# Shares of a polygon's size: less is rounding noise, and less thickness is flat.
_NOISE, _FLAT = 1e-6, 1e-3


def triangulate(pos: Array, indices: Array, sizes: Array, base: int = 0) -> Array:
    """Triangles ``[F, 3]`` that keep each polygon's outline, winding and place in the order.

    Args:
        pos: The vertices, ``[N, 3]``.
        indices: The corners of all polygons, one polygon after another.
        sizes: The number of corners of each polygon.
        base: The number of the first vertex in ``indices``, and of the first face in messages.
    """
    polygon, starts = np.arange(len(sizes)).repeat(sizes), sizes.cumsum() - sizes
    if len(bad := np.flatnonzero(sizes < 3)):
        raise ValueError(f"Face {bad[0] + base} has {sizes[bad[0]]} corners, and needs three")
    if len(bad := np.flatnonzero((indices < base) | (indices >= len(pos) + base))):
        raise ValueError(
            f"Face {polygon[bad[0]] + base} has the index {indices[bad[0]]}, "
            f"but there are {len(pos)} vertices"
        )
    indices = indices - base
    last = np.flatnonzero(np.arange(len(indices)) - starts[polygon] >= 2)
    owner = polygon[last]
    triangles = indices[np.stack([starts[owner], last - 1, last], axis=1)]

    larger = sizes[owner] > 3
    for number in _folded_fans(pos, triangles[larger], owner[larger]):
        outline = indices[starts[number] : starts[number] + sizes[number]]
        first = starts[number] - 2 * number
        rows = triangles[first : first + len(outline) - 2]
        if (ears := _clip_ears(pos[outline], number + base)) is not None:
            rows[: len(ears)], rows[len(ears) :] = outline[ears], -1  # if a corner is repeated
    return triangles[triangles[:, 0] >= 0]


def _folded_fans(pos: Array, fans: Array, owner: Array) -> Array:
    """The polygons with a triangle that faces backwards, and so lies outside of the outline."""
    normals = np.cross(pos[fans[:, 1]] - pos[fans[:, 0]], pos[fans[:, 2]] - pos[fans[:, 0]])
    totals = np.stack([np.bincount(owner, each)[owner] for each in normals.T], axis=1)
    areas = lengths(normals)
    squares = np.bincount(owner, lengths(pos[fans[:, 1]] - pos[fans[:, 0]]) ** 2)[owner]
    backwards = (normals * totals).sum(axis=1) <= _NOISE * areas**2
    return np.unique(owner[backwards & (areas > _NOISE * squares)])


def _clip_ears(outline: Array, number: int) -> Array | None:
    """Triangles among a polygon's corners; ``None`` if it is too twisted or thin to tell."""
    require("mapbox_earcut")
    import mapbox_earcut

    centered = outline - outline.mean(axis=0)
    _, extents, axes = np.linalg.svd(centered, full_matrices=False)
    flat = centered @ axes[:2].T
    ears = mapbox_earcut.triangulate_float64(flat, np.array([len(flat)], np.uint32))
    ears = np.sort(ears.reshape(-1, 3), axis=1)  # which winds them as the polygon is wound

    points = flat[:, 0] + 1j * flat[:, 1]
    a, b, c = points[ears.T]
    covered = np.abs(((b - a).conj() * (c - a)).imag).sum()
    enclosed = abs((points.conj() * np.roll(points, -1)).imag.sum())
    if abs(covered - enclosed) <= _NOISE * covered and np.isin(points, points[ears]).all():
        return ears
    if extents[2] > _FLAT * extents[0] or extents[1] < _FLAT * extents[0]:
        return None
    raise ValueError(f"Face {number} crosses itself, so it is unclear what it covers")
