"""Frames, log maps and Levi-Civita transporters on a triangle mesh, computed in float64."""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..groups import PlanarGroup
from ..kernels.threads import import_compiled
from ._limits import check_memory
from .hierarchy import Hierarchy
from .polygons import triangulate
from .surface_edges import RECEIVER_SINGULAR, SENDER_SINGULAR, SurfaceEdges, group_code
from .triangles import Array, check_positions, corners, cross, dot, proper_triangles, topology

# A direction that is left of a unit vector with less than this is rounding noise.
_UNDEFINED = 1e-4


class Vertices(NamedTuple):
    pos: Array  # [3, N]
    frame: Array  # [2, 3, N]
    framed: Array  # whether the frame means anything
    area: Array


class Edges(NamedTuple):
    """Directed edges, before their distances are scaled and their weights normalised."""

    ends: Array
    direction: Array  # where the sender lies in the receiver's tangent plane
    distance: Array
    turn: Array
    flip: Array
    singular: Array


def _vertices(points: Array, triangles: Array, signs: Array, pairs: Array) -> Vertices:
    angles, normals, areas = corners(points, triangles)
    pos, members, count = np.ascontiguousarray(points.T), triangles.T.ravel(), len(points)
    weights = signs.T * angles.T
    normal = np.array(
        [np.bincount(members, (weights * n).ravel(), count) for n in normals.T], float
    )
    framed = dot(normal, normal) > _UNDEFINED**2
    normal = np.where(framed, normal, [[0], [0], [1]])
    normal /= np.sqrt(dot(normal, normal))

    # The first axis follows an edge, so that frames move with the mesh.
    tails, heads = np.concatenate([pairs, pairs[::-1]], axis=1)
    second, left = np.zeros_like(normal), np.ones(count, bool)
    candidates = np.arange(len(tails)) if framed.all() else np.flatnonzero(framed[tails])
    while len(candidates):  # each vertex's first edge, then its second if that was too steep
        first = np.full(count, len(tails))
        np.minimum.at(first, tails[candidates], candidates)
        tried = np.flatnonzero(first < len(tails))
        chords = pos.take(heads[first[tried]], axis=1) - pos.take(tried, axis=1)
        second[:, tried] = across = cross(normal.take(tried, axis=1), chords)
        left[tried] = dot(across, across) <= 0.0123**2 * dot(chords, chords)
        candidates = candidates[left[tails[candidates]]]
        candidates = candidates[candidates > first[tails[candidates]]]
    if left.any():
        second[:, left] = cross(normal[:, left], np.eye(3)[:, np.abs(normal[:, left]).argmin(0)])
    second /= np.sqrt(dot(second, second))
    area = np.bincount(members, np.tile(areas / 3, 3), count)
    return Vertices(pos, np.array([cross(second, normal), second]), framed, area)


def _join(vertices: Vertices, pairs: Array, flips: Array) -> Edges:
    """Both directions of each pair. Transport keeps a vector's angle to the edge."""
    chords = vertices.pos.take(pairs[0], axis=1) - vertices.pos.take(pairs[1], axis=1)
    squares, directions, lost = dot(chords, chords), [], []
    for sign, receiver in ((1, pairs[1]), (-1, pairs[0])):
        x, y = (sign * dot(axis.take(receiver, axis=1), chords) for axis in vertices.frame)
        directions.append(np.arctan2(y, x))
        lost.append(~vertices.framed[receiver] | (x * x + y * y <= _UNDEFINED**2 * squares))
    direction, back = np.concatenate(directions), np.concatenate(directions[::-1])
    flip, distance = np.concatenate([flips, flips]), np.concatenate([np.sqrt(squares)] * 2)
    turn = direction + np.pi - np.where(flip, -back, back)
    singular = (
        np.concatenate(lost) * RECEIVER_SINGULAR + np.concatenate(lost[::-1]) * SENDER_SINGULAR
    )
    ends = np.concatenate([pairs, pairs[::-1]], axis=1)
    return Edges(ends, direction, distance, turn, flip, singular)


def _surface(
    vertices: Vertices,
    edges: Edges,
    like: Tensor,
    dtype: torch.dtype,
    radius: float | None = None,
    share: Array | None = None,
) -> Data:
    (sender, receiver), distance, count = edges.ends, edges.distance, len(vertices.area)
    # The floor lets vertices without area share equally.
    area = vertices.area + 1e-12 * (vertices.area.max(initial=0) or 1)
    weight = area[sender] if share is None else area[sender] * share
    total = np.bincount(receiver, weight, count) + (0 if radius is None else area)
    scale = radius or 2 * distance.sum() / max(len(distance), 1) or 1
    columns = {
        "direction": edges.direction,
        "distance": (distance / scale).clip(1e-6, 1),  # 0 would mean a node's own place
        "turn": edges.turn - 2 * np.pi * np.floor(edges.turn / (2 * np.pi)),
        "flip": edges.flip,
        "weight": weight / total[receiver],
        "singular": edges.singular,
        "group": group_code(PlanarGroup(0, bool(edges.flip.any()))),
    }
    geometry = np.empty((len(sender), len(columns)), "f4" if dtype == torch.float32 else "f8")
    for n, name in enumerate(SurfaceEdges._fields):
        geometry[:, n] = columns[name]
    order = np.argsort(receiver * count + sender)
    return Data(
        pos=torch.from_numpy(vertices.pos.T.copy()).to(like),
        frame=torch.from_numpy(vertices.frame.transpose(2, 0, 1).copy()).to(like.device, dtype),
        edge_index=torch.from_numpy(edges.ends.take(order, axis=1)).to(like.device),
        edge_geom=torch.from_numpy(geometry.take(order, axis=0)).to(like.device, dtype),
    )


def _within_radius(vertices: Vertices, ring: Edges, radius: float) -> tuple[Edges, Array]:
    _mesh_walks = import_compiled(f"{__package__}._mesh_walks")
    count = len(vertices.area)
    reached = math.pi * (_mesh_walks.OVERSHOOT * radius) ** 2 * count / (vertices.area.sum() or 1)
    check_memory(2 * count * min(reached, count), f"A radius of {radius}", "a smaller one")
    order = np.argsort(ring.ends[0], kind="stable")
    starts = np.searchsorted(ring.ends[0, order], np.arange(count + 1))
    rotation = np.exp(1j * ring.turn) * (ring.singular == 0)
    logs = ring.distance * np.exp(1j * ring.direction)
    ends, found = _mesh_walks.unfold(
        starts, ring.ends[1, order], logs[order], rotation[order], ring.flip[order], radius
    )
    # Keep a pair both ways if either way needs it.
    wanted = (found[:, 3].real < radius) | (ends[:, 2] > 0)
    marks = scipy.sparse.csr_array(
        (1 + wanted.astype(np.int8), (ends[:, 1], ends[:, 0])), (count, count)
    )
    keep = (1 + wanted) * marks[ends[:, 0], ends[:, 1]] > 1 if len(ends) else wanted
    log, turning, mirroring, distance = found[keep].T

    # Where paths disagree, as halfway around a thin tube, there is no one direction or transporter.
    lead, distance = np.abs(turning) - np.abs(mirroring), distance.real
    agreement = np.abs(lead * log) / (distance + 1e-300)
    share = agreement * (1 - (distance / radius) ** 2).clip(min=0) ** 2
    flip, singular = (
        lead < -_UNDEFINED,
        (agreement < _UNDEFINED) * (RECEIVER_SINGULAR + SENDER_SINGULAR),
    )
    turn = np.angle(np.where(flip, mirroring, turning))
    return Edges(ends[keep, :2].T, np.angle(log), distance, turn, flip, singular), share


def _coarsen(
    vertices: Vertices, pairs: Array, flips: Array
) -> tuple[Array, Vertices, Array, Array]:
    """Keep vertices that are not neighbours, and join those whose followers are."""
    _mesh_walks = import_compiled(f"{__package__}._mesh_walks")
    count, (tails, heads) = len(vertices.area), np.concatenate([pairs, pairs[::-1]], axis=1)
    order = np.argsort(tails, kind="stable")
    starts = np.searchsorted(tails[order], np.arange(count + 1))
    leader, mirrored = _mesh_walks.choose_leaders(starts, heads[order], np.tile(flips, 2)[order])
    kept, cluster = np.unique(leader, return_inverse=True)
    low, high = np.sort(cluster[pairs], axis=0)
    _, first = np.unique(low * len(kept) + high, return_index=True)
    first = first[low[first] < high[first]]
    area = np.bincount(cluster, vertices.area, len(kept))
    coarse = Vertices(vertices.pos[:, kept], vertices.frame[..., kept], vertices.framed[kept], area)
    coarse_flips = flips ^ mirrored[pairs[0]] ^ mirrored[pairs[1]]
    return kept, coarse, np.stack([low, high])[:, first], coarse_flips[first]


def read_mesh_arrays(pos: Tensor, face: Tensor) -> tuple[Array, Array]:
    """Checked positions in float64, and triangles ``[F, 3]``."""
    if pos.dim() != 2 or pos.size(1) not in (2, 3):
        raise ValueError(f"Expected 'pos' of shape [num_vertices, 3], got {list(pos.shape)}")
    points = torch.nn.functional.pad(pos.detach().cpu().double(), (0, 3 - pos.size(1))).numpy()
    check_positions(points)
    if face.dim() != 2 or len(face) not in (3, 4):
        raise ValueError(f"Expected 'face' of shape [3, num_faces], got {list(face.shape)}")
    indices, sizes = face.cpu().long().numpy().T.ravel(), np.full(face.size(1), len(face))
    return points, proper_triangles(triangulate(points, indices, sizes), len(points))


def mesh_gauge(
    pos: Tensor,
    face: Tensor,
    radius: float | None = None,
    depth: int = 1,
    dtype: torch.dtype | None = None,
) -> Data:
    """The geometry that :class:`~pyg_gauge.transforms.MeshGauge` describes, on plain tensors."""
    if depth < 1 or not (radius is None or 0 < radius < math.inf):
        raise ValueError(f"'radius' and 'depth' must be positive, got {radius} and {depth}")
    points, triangles = read_mesh_arrays(pos, face)
    like = pos if pos.is_floating_point() else pos.to(torch.get_default_dtype())
    dtype = dtype or torch.promote_types(like.dtype, torch.float32)
    pairs, flips, signs = topology(triangles, len(points))
    vertices = _vertices(points, triangles, signs, pairs)
    ring = _join(vertices, pairs, flips)
    surfaces, kept = [_surface(vertices, ring, like, dtype)], []
    widened = None
    if radius is not None:
        edges, share = _within_radius(vertices, ring, radius)
        widened = _surface(vertices, edges, like, dtype, radius, share)
    for _ in range(depth - 1):
        places, vertices, pairs, flips = _coarsen(vertices, pairs, flips)
        kept.append(torch.from_numpy(places).to(pos.device))
        surfaces.append(_surface(vertices, _join(vertices, pairs, flips), like, dtype))
    out = surfaces[0]
    if depth > 1:
        out = Hierarchy.from_nested(surfaces, kept, PlanarGroup(0, bool(ring.flip.any())))
    return out if widened is None else out.update(widened)
