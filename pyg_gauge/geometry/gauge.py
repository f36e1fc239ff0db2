"""Frames: changing them, carrying fields between them, and leaving them for 3D."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..groups import FieldType, PlanarGroup, field_type
from .hierarchy import Hierarchy, resolution_key
from .surface_edges import SurfaceEdges, group_code, group_of, singular_nodes


def change_gauge(surface: Data, angle: Tensor, flip: Tensor | None = None) -> Data:
    """The same surface in other frames, where a field ``x`` reads ``fields.transform(x, ...)``.

    Args:
        surface: Its ``frame`` and ``edge_geom`` change, in a shallow copy. Features do not.
        angle: An element of its group for each node, such as ``group.sample(N)`` gives. A
            hierarchy takes those of all its resolutions, one after another.
        flip: Whether each element reflects.
    """
    group = group_of(surface.edge_geom)
    counts, graphs = [surface.num_nodes], [("edge_index", "edge_geom", 0, 0)]
    if isinstance(surface, Hierarchy):
        counts, graphs = list(map(surface.count, range(surface.depth))), surface.graph_keys()
    flip = torch.zeros_like(angle, dtype=torch.bool) if flip is None else flip.bool()
    if angle.shape != (sum(counts),) or flip.shape != angle.shape:
        raise ValueError(f"Expected one element for each of {sum(counts)} nodes")
    if not group.rotations and flip.any():
        group = PlanarGroup(0, True)
    exact = group.snap(angle.double())
    if ((exact - angle).cos() < 1 - 1e-6).any() or (flip.any() and not group.reflections):
        raise ValueError(f"Not all of these are elements of {group}. Angles are in radians.")
    angles, flips = (
        exact.to(surface.edge_geom.device).split(counts),
        flip.to(surface.edge_geom.device).split(counts),
    )

    out = copy.copy(surface)
    for k, element in enumerate(zip(angles, flips, strict=True)):
        frame = surface[resolution_key("frame", k)]
        out[resolution_key("frame", k)] = (group.matrices("vector", *element) @ frame.double()).to(
            frame
        )
    for index_key, geom_key, source, target in graphs:
        sender, receiver = surface[index_key]
        edges = SurfaceEdges.unpack(surface[geom_key].double())
        turn, turn_flips = edges.transporter(group)
        own_angle, own_sign = angles[target][receiver], 1 - 2 * flips[target][receiver].double()
        # The new transporter is g_receiver · T · g_sender⁻¹.
        new_flip = flips[target][receiver] ^ turn_flips ^ flips[source][sender]
        new_turn = (
            own_angle + own_sign * turn - (1 - 2 * new_flip.double()) * angles[source][sender]
        )
        out[geom_key] = edges._replace(
            direction=(own_angle + own_sign * edges.direction) % (2 * math.pi),
            turn=group.snap(new_turn),
            flip=new_flip,
            group=edges.group.clamp(min=group_code(group)),
        ).pack(surface[geom_key].dtype)
    return out


def parallel_transport(
    x: Tensor, fields: Any, surface: Data, path: Sequence[int] | Tensor
) -> Tensor:
    """Carry ``x``, of shape ``[..., dim]`` in the frame of ``path[0]``, to that of ``path[-1]``."""
    group, nodes = group_of(surface.edge_geom), [int(node) for node in path]
    fields = fields if isinstance(fields, FieldType) else field_type(fields, group)
    edges = SurfaceEdges.unpack(surface.edge_geom.double())
    x = x.unsqueeze(-2)
    for sender, receiver in itertools.pairwise(nodes):
        found = (surface.edge_index[0] == sender) & (surface.edge_index[1] == receiver)
        edge = SurfaceEdges(*(column[found] for column in edges))
        if len(edge.turn) != 1:
            raise ValueError(f"{len(edge.turn)} edges lead from node {sender} to {receiver}, not 1")
        if edge.singular:
            corner = sender if edge.is_singular(0) else receiver
            raise ValueError(f"Node {corner} is a corner, which has no frame. Go around it.")
        x = fields.transform(x, *edge.transporter(group))
    return x.squeeze(-2)


def vectors_from_3d(vectors: Tensor, surface: Data) -> Tensor:
    """The tangent part of ``[..., N, 3]``, as a vector field ``[..., N, 2]``."""
    return (surface.frame.to(vectors) * vectors.unsqueeze(-2)).sum(dim=-1)


def vectors_to_3d(x: Tensor, surface: Data, fill_corners: bool = True) -> Tensor:
    """A vector field ``[..., N, 2]`` as ``[..., N, 3]``.

    Layers write no vector at a corner, so by default it gets the mean of its neighbours.
    """
    if x.shape[-2:] != (surface.num_nodes, 2):
        raise ValueError(f"Expected vectors [..., {surface.num_nodes}, 2], got {list(x.shape)}")
    frame = surface.frame.to(x)
    vectors = x[..., :1] * frame[:, 0] + x[..., 1:] * frame[:, 1]
    if not fill_corners:
        return vectors
    # A corner has a tangent plane, though no frame in it. A mesh's singular vertex has neither.
    planes = (
        frame
        if group_of(surface.edge_geom).rotations
        else torch.eye(3).to(x).expand(len(frame), 3, 3)
    )
    return fill_from(vectors.unsqueeze(-2), planes, corner_edges(surface).to(x.device)).squeeze(-2)


def corner_edges(surface: Data) -> Tensor:
    """The edges that lead from a node with a frame to one without."""
    edge_index, edge_geom = surface.edge_index, surface.edge_geom
    singular = singular_nodes(edge_index, edge_geom, surface.num_nodes, group_of(edge_geom))
    return edge_index[:, singular[edge_index[1]] & ~singular[edge_index[0]]]


def fill_from(vectors: Tensor, frame: Tensor, edge_index: Tensor) -> Tensor:
    """Give each receiver of ``[..., N, count, 3]`` the tangent part of its senders' mean."""
    sender, receiver = edge_index
    degree = vectors.new_zeros(len(frame)).index_add(0, receiver, vectors.new_ones(receiver.shape))
    # No matrix products, which autocast and TF32 would round.
    axes = frame[receiver]
    projection = (axes[..., None] * axes[..., None, :]).sum(dim=1) / degree[receiver, None, None]
    shares = (vectors.index_select(-3, sender)[..., None] * projection[:, None]).sum(dim=-2)
    return vectors.index_fill(-3, receiver, 0).index_add_(-3, receiver, shares)
