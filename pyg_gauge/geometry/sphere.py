"""The subdivided icosahedron on the unit sphere, after Cohen et al. (arXiv 1902.04615).

Five charts of ``n`` by ``2n`` nodes, with ``n = 2 ** level``, are numbered row by row, so that
neighbours lie near each other in memory. The north and south poles come last.
"""

import cmath
import math
import operator

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import Data

from ..groups import PlanarGroup
from ..groups.stencil import check_rings, hexagonal_paths
from ._limits import check_memory
from .hierarchy import Hierarchy
from .surface_edges import RECEIVER_SINGULAR, SENDER_SINGULAR, SurfaceEdges, group_code

C6 = PlanarGroup(6)
MAX_LEVEL = 10


def level_of(nodes: int) -> int:
    """The level of the icosphere with this many nodes."""
    for level in range(MAX_LEVEL + 1):
        if nodes == 10 * 4**level + 2:
            return level
    raise ValueError(f"An icosphere has 10 * 4 ** level + 2 nodes, such as 2562, but got {nodes}")


def chart_nodes(level: int) -> Tensor:
    """The node at each point of the closed charts, ``[5, n + 1, 2n + 1]``.

    The first row and the last column belong to the next chart, or are poles.
    """
    n = 2**level
    nodes = torch.empty(5, n + 1, 2 * n + 1, dtype=torch.long)
    nodes[:, 1:, :-1] = torch.arange(10 * n * n).view(5, n, 2 * n)
    nodes[:, 0, 0], nodes[:, n, 2 * n] = 10 * n * n, 10 * n * n + 1
    following = nodes.roll(-1, 0)
    nodes[:, 0, 1 : n + 1] = following[:, 1:, 0]
    nodes[:, 0, n:] = following[:, n, : n + 1]
    nodes[:, :n, 2 * n] = following[:, n, n : 2 * n]
    return nodes


def node_positions(level: int) -> Tensor:
    longitude = torch.arange(10, dtype=torch.float64).view(2, 5) * 2
    longitude = (longitude + torch.tensor([[0], [1]])) * (math.pi / 5)
    height = torch.tensor([[0.5], [-0.5]]).double().expand(2, 5)
    upper, lower = normalize(torch.stack([longitude.cos(), longitude.sin(), height], -1), dim=-1)
    north = torch.tensor([0, 0, 1.0]).double().expand(5, 3)
    rows = (north, upper.roll(-1, 0), lower.roll(-1, 0)), (upper, lower, -north)
    points = torch.stack([torch.stack(row, dim=1) for row in rows], dim=1)
    for _ in range(level):
        finer = points.new_empty(5, 2 * points.size(1) - 1, 2 * points.size(2) - 1, 3)
        finer[:, ::2, ::2] = points
        finer[:, 1::2, ::2] = points[:, 1:] + points[:, :-1]
        finer[:, ::2, 1::2] = points[:, :, 1:] + points[:, :, :-1]
        finer[:, 1::2, 1::2] = points[:, 1:, :-1] + points[:, :-1, 1:]
        points = normalize(finer, dim=-1)
    return torch.cat([points[:, 1:, :-1].reshape(-1, 3), north[:1], -north[:1]])


def icosphere(level: int, rings: int = 1) -> Data:
    """The icosahedron, subdivided ``level`` times: ``10 * 4 ** level + 2`` nodes of radius 1.

    Args:
        level: From 0 to 10.
        rings: 1 joins each node to 6 others, 2 to 18, and so on. Give the layer the same.

    Returns:
        ``pos``, ``face``, ``frame``, and ``edge_index`` with its C6 ``edge_geom``.
    """
    if not 0 <= operator.index(level) <= MAX_LEVEL:
        raise ValueError(
            f"Use a level from 0 to {MAX_LEVEL}, got {level}: each needs four times the memory of "
            f"the last, and level {MAX_LEVEL} has ten million nodes"
        )
    neighbors = 3 * check_rings(rings) * (rings + 1)
    check_memory(10 * neighbors * 4**level, f"Icosphere level {level}", "a lower level")
    nodes, pos = chart_nodes(level), node_positions(level)
    here, right, below, far = (
        nodes[:, :-1, :-1],
        nodes[:, :-1, 1:],
        nodes[:, 1:, :-1],
        nodes[:, 1:, 1:],
    )
    face = torch.stack([torch.stack([here, below, right]), torch.stack([below, far, right])], -1)
    face = face.flatten(1)
    # Each directed edge is a side of exactly one face.
    sender, receiver = face.flatten(), face.roll(1, 0).flatten()
    degree = receiver.bincount()

    # Direction 0 runs along a chart's rows, and the others follow anticlockwise.
    ahead = pos[torch.cat([nodes[:, 1:, 1:].flatten(), nodes[0, 1, :1], nodes[0, -1, -2:-1]])]
    second = normalize(torch.linalg.cross(pos, ahead), dim=1)
    first = torch.linalg.cross(second, pos)

    def bearing(at: Tensor, to: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest of a node's evenly spaced directions, and the angle that is left."""
        target, count = pos.index_select(0, to), degree.index_select(0, at)
        y, x = ((axis.index_select(0, at) * target) @ pos.new_ones(3) for axis in (second, first))
        angle, step = torch.atan2(y, x), 2 * math.pi / count.double()
        slot = (angle / step).round()
        return slot.long() % count, angle - slot * step

    (slot, excess), (back, _) = bearing(receiver, sender), bearing(sender, receiver)
    # Fitted to all directions, a frame turns by exactly 60° when they are counted from the next.
    twist = (pos.new_zeros(len(pos)).index_add_(0, receiver, excess) / degree)[:, None]
    frame = [twist.cos() * first + twist.sin() * second, twist.cos() * second - twist.sin() * first]

    order = torch.empty_like(slot)
    order[(degree.cumsum(0) - degree)[receiver] + slot] = torch.arange(len(slot))
    sender, receiver, slot, back = sender[order], receiver[order], slot[order], back[order]
    corner = degree == 5
    edges = SurfaceEdges(
        direction=slot.double() * (math.pi / 3),
        distance=torch.tensor(1),
        turn=((slot - back + 3) % 6).double() * (math.pi / 3),
        flip=torch.tensor(0),
        weight=torch.tensor(0.5),
        singular=corner[receiver] * RECEIVER_SINGULAR + corner[sender] * SENDER_SINGULAR,
        group=torch.tensor(group_code(C6)),
    )
    edge_index, edge_geom = _widen(torch.stack([sender, receiver]), edges, corner, rings)
    return Data(
        pos=pos.to(torch.get_default_dtype()),
        face=face,
        frame=torch.stack(frame, dim=1).to(torch.get_default_dtype()),
        edge_index=edge_index,
        edge_geom=edge_geom,
    )


def _widen(
    edge_index: Tensor, edges: SurfaceEdges, corner: Tensor, rings: int
) -> tuple[Tensor, Tensor]:
    """Add the outer rings, by walking on from each edge. No walk passes through a corner."""
    (sender, receiver), slot, turn = edge_index, C6.steps(edges.direction), C6.steps(edges.turn)
    first_edge = torch.searchsorted(receiver, torch.arange(len(corner)))
    indices, geometries = [edge_index], [edges.pack()]
    for straight, bent in hexagonal_paths(rings)[1:]:
        start, edge, turned = torch.arange(len(slot)), torch.arange(len(slot)), turn
        for bend in [0] * (straight - 1) + [1] * bent:
            goes_on = ~corner[sender[edge]]
            start, edge, turned = start[goes_on], edge[goes_on], turned[goes_on]
            edge = first_edge[sender[edge]] + (slot[start] + bend - turned) % 6
            turned = turned + turn[edge]
        offset = straight + bent * complex(0.5, math.sqrt(0.75))
        ends = torch.stack([sender[edge], receiver[start]])
        outer = edges._replace(
            direction=edges.direction[start] + cmath.phase(offset),
            distance=torch.tensor(abs(offset), dtype=torch.float64),
            turn=(turned % 6).double() * (math.pi / 3),
            weight=torch.tensor(0),
            singular=corner[ends[1]] * RECEIVER_SINGULAR + corner[ends[0]] * SENDER_SINGULAR,
        )
        indices.append(ends)
        geometries.append(outer.pack())
    return torch.cat(indices, dim=1), torch.cat(geometries)


def icosphere_hierarchy(level: int, depth: int, rings: int = 1) -> Hierarchy:
    """``depth`` icospheres from ``level`` down, with the graphs that lead between them."""
    if not 1 <= depth <= level + 1:
        raise ValueError(f"Level {level} allows a depth from 1 to {level + 1}, got {depth}")
    spheres = [icosphere(level - k, rings) for k in range(depth)]
    kept = []
    for k, coarse in enumerate(spheres[1:]):
        same_place = torch.empty(coarse.num_nodes, dtype=torch.long)
        same_place[chart_nodes(level - k - 1)] = chart_nodes(level - k)[:, ::2, ::2]
        kept.append(same_place)
    return Hierarchy.from_nested(spheres, kept, C6)


def node_areas(surface: Data) -> Tensor:
    """Each node's share of the unit sphere, ``[N]``: a third of each spherical face around it."""
    a, b, c = surface.pos.double()[surface.face]
    volume = (a * torch.linalg.cross(b, c)).sum(1).abs()
    excess = 2 * torch.atan2(volume, 1 + (a * b + b * c + c * a).sum(1))
    areas = excess.new_zeros(surface.num_nodes)
    return areas.index_add_(0, surface.face.flatten(), excess.repeat(3) / 3).to(surface.pos)
