"""Frames, log maps and Levi-Civita transporters on a triangle mesh, computed in float64."""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..groups import PlanarGroup
from ._limits import check_memory
from .hierarchy import Hierarchy
from .surface_edges import RECEIVER_SINGULAR, SENDER_SINGULAR, SurfaceEdges, group_code
from .triangles import Array, as_triangles, check_mesh, corners, lengths, sum_at, topology

# A direction that is left of a unit vector with less than this is rounding noise.
_UNDEFINED = 1e-4


class Vertices(NamedTuple):
    pos: Array
    frame: Array
    framed: Array  # whether the frame means anything
    area: Array


class Edges(NamedTuple):
    """Directed edges, before their distances are scaled and their weights normalised."""

    ends: Array
    log: Array  # complex: where the sender lies in the receiver's tangent plane
    turn: Array
    flip: Array
    singular: Array


def _vertices(pos: Array, triangles: Array, signs: Array, pairs: Array) -> Vertices:
    angles, normals, areas = corners(pos, triangles)
    members, count = triangles.ravel(), len(pos)
    normal = sum_at(
        members, ((signs * angles)[:, :, None] * normals[:, None]).reshape(-1, 3), count
    )
    framed = lengths(normal) > _UNDEFINED
    normal = np.where(framed[:, None], normal, [0, 0, 1])
    normal /= lengths(normal)[:, None]

    # The first axis follows an edge, so that frames move with the mesh.
    tails, heads = np.concatenate([pairs, pairs[::-1]], axis=1)
    chords = pos.take(heads, 0) - pos.take(tails, 0)
    across = np.cross(normal.take(tails, 0), chords)
    usable = np.flatnonzero((lengths(across) > 0.0123 * lengths(chords)) & framed[tails])
    chosen = np.full(count, len(tails))
    np.minimum.at(chosen, tails[usable], usable)
    second = np.cross(normal, np.eye(3)[np.abs(normal).argmin(axis=1)])
    second[chosen < len(tails)] = across[chosen[chosen < len(tails)]]
    second /= lengths(second)[:, None]
    frame = np.stack([np.cross(second, normal), second], axis=1)
    return Vertices(pos, frame, framed, sum_at(members, np.repeat(areas / 3, 3), count))


def _join(vertices: Vertices, pairs: Array, flips: Array) -> Edges:
    """Both directions of each pair. Transport keeps a vector's angle to the edge."""
    sender, receiver = index = np.concatenate([pairs, pairs[::-1]], axis=1)
    chords, flip = vertices.pos.take(sender, 0) - vertices.pos.take(receiver, 0), np.tile(flips, 2)
    x, y = np.einsum("eai,ei->ae", vertices.frame.take(receiver, 0), chords)
    direction, length = np.arctan2(y, x), lengths(chords)
    lost = ~vertices.framed[receiver] | (np.hypot(x, y) <= _UNDEFINED * length)
    back, back_lost = (np.roll(each, len(flips)) for each in (direction, lost))
    turn = direction + np.pi - np.where(flip, -back, back)
    singular = lost * RECEIVER_SINGULAR + back_lost * SENDER_SINGULAR
    return Edges(index, length * np.exp(1j * direction), turn, flip, singular)


def _surface(
    vertices: Vertices, edges: Edges, radius: float | None, share: Array | None, like: Tensor
) -> Data:
    sender, receiver = edges.ends
    distance, count = np.abs(edges.log), len(vertices.pos)
    # The floor lets vertices without area share equally.
    area = vertices.area + 1e-12 * (vertices.area.max(initial=0) or 1)
    weight = area[sender] if share is None else area[sender] * share
    total = sum_at(receiver, weight, count) + (0 if radius is None else area)
    scale = radius or 2 * distance.sum() / max(len(distance), 1) or 1
    order = np.argsort(receiver * count + sender)
    columns = (
        np.angle(edges.log),
        (distance / scale).clip(1e-6, 1),  # 0 would mean a node's own place
        edges.turn % (2 * np.pi),
        edges.flip,
        weight / total[receiver],
        edges.singular,
    )
    group = torch.tensor(group_code(PlanarGroup(0, bool(edges.flip.any()))))
    geometry = SurfaceEdges(*(torch.from_numpy(column[order]) for column in columns), group)  # type: ignore[call-arg]
    return Data(
        pos=torch.from_numpy(vertices.pos).to(like),
        frame=torch.from_numpy(vertices.frame).to(like),
        edge_index=torch.from_numpy(edges.ends.take(order, 1)).to(like.device),
        edge_geom=geometry.pack(like.dtype).to(like.device),
    )


def _within_radius(vertices: Vertices, ring: Edges, radius: float) -> tuple[Edges, Array]:
    from . import _mesh_walks  # Numba takes a while to import

    count = len(vertices.pos)
    reached = math.pi * (_mesh_walks.OVERSHOOT * radius) ** 2 * count / (vertices.area.sum() or 1)
    check_memory(2 * count * min(reached, count), f"A radius of {radius}", "a smaller one")
    order = np.argsort(ring.ends[0], kind="stable")
    starts = np.searchsorted(ring.ends[0, order], np.arange(count + 1))
    rotation = np.exp(1j * ring.turn) * (ring.singular == 0)
    ends, found = _mesh_walks.unfold(
        starts, ring.ends[1, order], ring.log[order], rotation[order], ring.flip[order], radius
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
    return Edges(
        ends[keep, :2].T, distance * np.exp(1j * np.angle(log)), turn, flip, singular
    ), share


def _coarsen(
    vertices: Vertices, pairs: Array, flips: Array
) -> tuple[Array, Vertices, Array, Array]:
    """Keep vertices that are not neighbours, and join those whose followers are."""
    from . import _mesh_walks

    count, (tails, heads) = len(vertices.pos), np.concatenate([pairs, pairs[::-1]], axis=1)
    order = np.argsort(tails, kind="stable")
    starts = np.searchsorted(tails[order], np.arange(count + 1))
    leader, mirrored = _mesh_walks.choose_leaders(starts, heads[order], np.tile(flips, 2)[order])
    kept, cluster = np.unique(leader, return_inverse=True)
    low, high = np.sort(cluster[pairs], axis=0)
    _, first = np.unique(low * len(kept) + high, return_index=True)
    first = first[low[first] < high[first]]
    area = sum_at(cluster, vertices.area, len(kept))
    coarse = Vertices(vertices.pos[kept], vertices.frame[kept], vertices.framed[kept], area)
    coarse_flips = flips ^ mirrored[pairs[0]] ^ mirrored[pairs[1]]
    return kept, coarse, np.stack([low, high])[:, first], coarse_flips[first]


def read_mesh_arrays(pos: Tensor, face: Tensor) -> tuple[Array, Array]:
    """Checked positions in float64, and triangles ``[F, 3]``."""
    if pos.dim() != 2 or pos.size(1) not in (2, 3):
        raise ValueError(f"Expected 'pos' of shape [num_vertices, 3], got {list(pos.shape)}")
    points = np.pad(pos.detach().cpu().double().numpy(), ((0, 0), (0, 3 - pos.size(1))))
    check_mesh(points, faces := face.cpu().long().numpy())
    return points, as_triangles(faces, len(points))


def mesh_gauge(pos: Tensor, face: Tensor, radius: float | None = None, depth: int = 1) -> Data:
    """The geometry that :class:`~pyg_gauge.transforms.MeshGauge` describes, on plain tensors."""
    if depth < 1 or not (radius is None or 0 < radius < math.inf):
        raise ValueError(f"'radius' and 'depth' must be positive, got {radius} and {depth}")
    points, triangles = read_mesh_arrays(pos, face)
    like = pos if pos.is_floating_point() else pos.to(torch.get_default_dtype())
    pairs, flips, signs = topology(triangles, len(points))
    vertices = _vertices(points, triangles, signs, pairs)
    ring = _join(vertices, pairs, flips)
    surfaces, kept = [_surface(vertices, ring, None, None, like)], []
    widened = None
    if radius is not None:
        edges, share = _within_radius(vertices, ring, radius)
        widened = _surface(vertices, edges, radius, share, like)
    for _ in range(depth - 1):
        places, vertices, pairs, flips = _coarsen(vertices, pairs, flips)
        kept.append(torch.from_numpy(places).to(pos.device))
        surfaces.append(_surface(vertices, _join(vertices, pairs, flips), None, None, like))
    out = surfaces[0]
    if depth > 1:
        out = Hierarchy.from_nested(surfaces, kept, PlanarGroup(0, bool(ring.flip.any())))
    return out if widened is None else out.update(widened)
