"""What the layers on surfaces share."""

from torch import Tensor

from ..geometry.surface_edges import SurfaceEdges, group_code, group_from_code
from ..groups import PlanarGroup
from ._expect import expect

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
