"""What the layers on surfaces share."""

import torch
from torch import Tensor

from ..._expect import expect
from ...geometry.freshness import MESH_SIZE
from ...geometry.surface_edges import SurfaceEdges, any_at, group_code, group_from_code
from ...groups import PlanarGroup

SOURCES = "icosphere, grid or MeshGauge"


def read_edges(edge_geom: Tensor, edge_index: Tensor, group: PlanarGroup) -> SurfaceEdges:
    """Unpack ``edge_geom``, and refuse one that is not for these edges and this group."""
    edges = SurfaceEdges.unpack(edge_geom)
    if edge_geom.size(0) != edge_index.size(1):
        raise ValueError(f"'edge_geom' has {len(edge_geom)} rows for {edge_index.size(1)} edges")
    expect(edge_geom.sum(dim=1).isfinite(), "'edge_geom' is NaN or infinite")

    def advice(edge: int) -> str:
        other = group_from_code(float(edges.group[edge]))
        return (
            f"It is for {other}: build the layer with group='{other}', or a geometry for {group}."
        )

    if group.rotations:
        suitable = edges.group == group_code(group)
    else:  # a mesh suits O2, and SO2 too if nothing on it reflects
        suitable = (edges.group < 2) & (edges.flip <= float(group.reflections))
    expect(suitable, "'edge_geom' was not built for the layer's group", advice)
    return edges


def check_same_nodes(edge_index: Tensor, edge_geom: Tensor, count: int, group: PlanarGroup) -> None:
    """Refuse features of another surface, in a call whose ``size`` the caller left open.

    An index that is too large is reported when the messages are sent.
    """
    inside, remedy = (edge_index < count).all(), "If that is meant, give the layer 'size'"
    at_one_place = SurfaceEdges.unpack(edge_geom).distance == 0
    expect(
        ~(inside & (at_one_place & (edge_index[0] != edge_index[1])).any()),
        "These edges join two resolutions, so pass the graph's 'size' too, as in conv(x, *graph)",
    )
    if group.rotations and count:  # all nodes of a lattice have edges
        ends = edge_index.flatten()
        joined = any_at(ends, torch.ones_like(ends), count)
        covers_the_start = joined[0] & (joined[:-1] >= joined[1:]).all()
        expect(
            joined[-1] | ~covers_the_start,
            f"The features have more nodes than the surface of these edges. {remedy}",
        )


def check_mesh_size(edge_geom: Tensor, x: Tensor) -> None:
    """A vertex may have no edge, so a mesh's ``Data`` notes its size on the geometry."""
    nodes = None if torch.compiler.is_compiling() else getattr(edge_geom, MESH_SIZE, None)
    if nodes is not None and nodes != x.size(-2):
        raise ValueError(f"The mesh has {nodes} vertices, but the features have {x.size(-2)}")
