"""The sphere's exact geometry on any points, for the layers of SO(2) and O(2)."""

import math
from typing import Any, NamedTuple, overload

import numpy as np
import torch
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch_geometric.data import Data

from ..groups import PlanarGroup
from ._limits import check_memory
from .delaunay import SAME_PLACE, Delaunay, chord
from .hierarchy import Graph, Hierarchy, resolution_key
from .latlon import degrees_of, node_spacing, unit_vectors
from .sphere import icosphere, node_positions
from .surface_edges import SurfaceEdges, group_code

Array = np.ndarray

_ASKEW = np.array([0.31, 0.47, 0.23])  # a rotation that is no symmetry of any usual grid


class _Points(NamedTuple):
    """In float64, with the tensor whose dtype and device the results get."""

    pos: Array
    frame: Array
    area: Array | None
    like: Tensor

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self.like)


def _read(points: Any) -> _Points:
    given = points.to_dict() if isinstance(points, Data) else {"pos": points}
    like = torch.as_tensor(given["pos"])
    if not isinstance(given["pos"], Tensor) or not like.is_floating_point():
        like = like.to(torch.get_default_dtype())
    pos, frame, area = (
        torch.as_tensor(given[key]).double().numpy(force=True) if key in given else None
        for key in ("pos", "frame", "area")
    )
    if pos is None or pos.ndim != 2 or pos.shape[1] != 3 or not len(pos):
        raise ValueError(
            f"Expected points [N, 3], got {list(like.shape)}. geometry.sphere_points makes them "
            "from latitudes and longitudes."
        )
    if "batch" in given and given["batch"].any():
        raise ValueError("Build the graph of each sphere first, and then batch those")
    lengths = np.linalg.norm(pos, axis=1)
    if not 0 < 0.98 * lengths.max() <= lengths.min() < math.inf:
        raise ValueError(
            "The points are not on one sphere around the origin: their lengths go from "
            f"{lengths.min():.3g} to {lengths.max():.3g}"
        )
    if area is not None and (area.shape != lengths.shape or not (area >= 0).all()):
        raise ValueError("'area' must hold one number for each point, and none negative or NaN")
    pos = pos / lengths[:, None]
    if frame is None:
        frame = np.stack(unit_vectors(*degrees_of(pos))[1:], axis=1)
    elif (np.einsum("ni,ni->n", np.cross(frame[:, 0], frame[:, 1]), pos) < 0.999).any():
        raise ValueError("Each 'frame' must be tangent to the sphere, anticlockwise from outside")
    return _Points(pos, frame, area, like)


def _with_area(points: _Points, radius: float) -> _Points:
    if not 0 < radius <= math.pi:
        raise ValueError(
            f"'radius' is an angle in radians, up to π, but is {radius}. Divide a length by the "
            "sphere's radius."
        )
    if points.area is not None:
        return points
    return points._replace(area=Delaunay(points.pos).areas(radius))


def _bearings(frames: Array, toward: Array) -> Array:
    along, across = np.einsum("eij,ej->ie", frames, toward)
    return np.arctan2(across, along)


def _graph(senders: _Points, receivers: _Points, radius: float) -> Graph:
    assert senders.area is not None
    count, sender_tree = len(receivers.pos), cKDTree(senders.pos)
    trees = cKDTree(receivers.pos), sender_tree, chord(radius)
    check_memory(cKDTree.count_neighbors(*trees), "This graph", "a smaller radius")
    found = cKDTree.sparse_distance_matrix(*trees, output_type="ndarray")
    receiver, sender, distance = found["i"], found["j"], 2 * np.arcsin(found["v"].clip(max=2) / 2)
    distance[distance <= SAME_PLACE] = 0
    weight = senders.area[sender] * (1 - (distance / radius).clip(max=1) ** 2) ** 2
    at_own_place = np.bincount(receiver, weight * (distance == 0), count)
    if senders is receivers:  # a layer's own term stands for a node's place
        receiver, sender, distance, weight = (
            each[distance > 0] for each in (receiver, sender, distance, weight)
        )
    else:
        # An edge of length zero tells a layer that the two sets differ, even if their sizes do not.
        lacking = np.setdiff1d(np.arange(count), receiver[distance == 0])
        receiver = np.r_[receiver, lacking]
        sender = np.r_[sender, sender_tree.query(receivers.pos[lacking])[1]]
        distance, weight = (np.pad(each, (0, len(lacking))) for each in (distance, weight))
    # With this floor, a node's last neighbour fades out as it nears the radius.
    totals = np.maximum(np.bincount(receiver, weight, count), 0.01 * at_own_place + 1e-300)
    order = np.lexsort((sender, receiver))
    receiver, sender, distance, weight = (
        each[order] for each in (receiver, sender, distance, weight)
    )

    here, there = receivers.pos[receiver], senders.pos[sender]
    direction = _bearings(receivers.frame[receiver], there - here)
    # A geodesic keeps its angle to a vector that is transported along it.
    turn = direction + math.pi - _bearings(senders.frame[sender], here - there)
    still = distance == 0
    turn[still] = _bearings(receivers.frame[receiver[still]], senders.frame[sender[still], 0])
    edges = SurfaceEdges(
        direction=torch.from_numpy(direction * ~still % math.tau),
        distance=torch.from_numpy(distance / radius),
        turn=torch.from_numpy(turn % math.tau),
        flip=torch.tensor(0),
        weight=torch.from_numpy(weight / totals[receiver]),
        singular=torch.tensor(0),
        group=torch.tensor(group_code(PlanarGroup(0))),
    )
    like = senders.like
    edge_index = torch.from_numpy(np.stack([sender, receiver])).to(like.device, torch.long)
    return Graph(
        edge_index, edges.pack(like.dtype).to(like.device), None, (len(senders.pos), count)
    )


def _surface(points: _Points, radius: float) -> Data:
    assert points.area is not None
    graph = _graph(points, points, radius)
    pos, frame, area = map(points.tensor, (points.pos, points.frame, points.area))
    return Data(
        pos=pos, frame=frame, area=area, edge_index=graph.edge_index, edge_geom=graph.edge_geom
    )


@overload
def sphere_graph(pos: Any, radius: float, to: None = None) -> Data: ...
@overload
def sphere_graph(pos: Any, radius: float, to: Tensor | Array | Data) -> Graph: ...
def sphere_graph(pos: Any, radius: float, to: Any = None) -> Data | Graph:
    """Join points of a sphere within a geodesic radius, for ``MeshConv`` and ``GaugePool``.

    Each edge has the sphere's exact log map and transport. Its weight is the sender's area times
    ``(1 - d² / radius²)²``, as a share of all that its receiver gets. So a layer approximates one
    integral, whatever the points are. A radius of two to three spacings suits that.

    Args:
        pos: Points ``[N, 3]`` on a sphere around the origin. Their frames point east and north,
            and their areas are those of their Voronoi cells within the radius. To choose either,
            give a ``Data`` with ``pos``, and with ``frame`` or ``area``.
        radius: In radians.
        to: Other points, in the same form, that receive the messages.

    Returns:
        A ``Data`` on the unit sphere, with ``pos``, ``frame``, ``area``, ``edge_index`` and
        ``edge_geom``. With ``to``, it is a :class:`Graph` for ``conv(x, *graph)``.
    """
    senders = _with_area(_read(pos), radius)
    return _surface(senders, radius) if to is None else _graph(senders, _read(to), radius)


def sphere_points(lat: Any, lon: Any) -> Tensor:
    """Unit vectors ``[N, 3]`` from degrees, which are broadcast together and flattened."""
    lat, lon = (np.asarray(each, np.float64) for each in (lat, lon))
    if not (np.abs(lat) <= 90 + 1e-4).all() or not np.isfinite(lon).all():
        raise ValueError("Expected finite longitudes, and latitudes from -90 to 90 degrees")
    pos = unit_vectors(lat.clip(-90, 90), lon)[0].reshape(-1, 3)
    return torch.from_numpy(pos).to(torch.get_default_dtype())


def _even_points(parts: int) -> Array:
    """A nearly hexagonal lattice: the icosahedron with each edge cut into ``parts`` equal arcs.

    Sums over it are blind to the low frequencies that a spiral's irregular cells would let in.
    """
    corners = node_positions(0)[icosphere(0).face.T].numpy()
    steps = [(i, j, parts - i - j) for i in range(parts + 1) for j in range(parts + 1 - i)]
    points = (np.sin(np.array(steps) * math.atan(2) / parts) @ corners).reshape(-1, 3)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    repeated = cKDTree(points).query_pairs(1e-9, output_type="ndarray")[:, 1]
    return np.delete(points, repeated, axis=0)


def sphere_hierarchy(
    pos: Any, depth: int, spacing: float | None = None, reach: float = 2.6
) -> Hierarchy:
    """:func:`sphere_graph` at ``depth`` resolutions, with the graphs that lead between them.

    Resolution 0 has the given points. Each further one has evenly spread points, twice as far
    apart as the last, wherever the given ones are near.

    Args:
        pos: As for :func:`sphere_graph`.
        depth: The number of resolutions.
        spacing: That of resolution 0, in radians; by default the points' own. Samplings that
            share it share their kernels' sizes, and so can share a model.
        reach: The radius of a resolution's graph, in its spacings.
    """
    if depth < 1:
        raise ValueError(f"'depth' must be 1 or more, got {depth}")
    given = _read(pos)
    if spacing is None:
        covered = Delaunay(given.pos).areas().sum() / (4 * math.pi)
        spacing = node_spacing(len(given.pos) / covered)
    levels = [_with_area(given, min(reach * spacing, math.pi))]
    for k in range(1, depth):
        parts = round(node_spacing(10) / (spacing * 2**k))
        if parts < 1:
            raise ValueError(f"Points {spacing:.3g} apart allow a depth of {k}, not {depth}")
        # Askew, so that no node shares its place with one of the last resolution
        even = Rotation.from_rotvec(k * _ASKEW).apply(_even_points(parts))
        near = cKDTree(levels[-1].pos).query(even)[0] < chord(spacing * 2**k)
        area = Delaunay(even).areas()[near]
        levels.append(_read(even[near])._replace(area=area, like=given.like))

    out = Hierarchy(level_sizes=torch.tensor([[len(each.pos) for each in levels]]))
    for k, points in enumerate(levels):
        for name, value in _surface(points, min(reach * spacing * 2**k, math.pi)).items():
            out[resolution_key(name, k)] = value
        if k:
            fine, radius = levels[k - 1], min(0.7 * reach * spacing * 2**k, math.pi)
            for name, ends in (("down", (fine, points)), ("up", (points, fine))):
                graph = _graph(*ends, radius)
                out[resolution_key(f"{name}_index", k - 1)] = graph.edge_index
                out[resolution_key(f"{name}_geom", k - 1)] = graph.edge_geom
    return out.to(given.like.device)
