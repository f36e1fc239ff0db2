"""Graphs and the geometry on their edges."""

from . import freshness  # noqa: F401 (which guards the geometry on every Data)
from .gauge import change_gauge, parallel_transport, vectors_from_3d, vectors_to_3d
from .hierarchy import Graph, Hierarchy
from .icosahedral import (
    from_charts,
    icosahedral_rotations,
    rotate_field,
    rotation_action,
    to_charts,
)
from .latlon import panorama_coordinates
from .lattice import grid
from .mesh import mesh_gauge
from .mesh_features import MESH_FEATURES, mesh_features
from .neighbors import Neighbors, edge_vectors, find_neighbors, radius_graph
from .sphere import icosphere, icosphere_hierarchy, node_areas
from .sphere_graph import sphere_graph, sphere_hierarchy, sphere_points
from .surface_edges import SurfaceEdges, group_of

__all__ = [
    "MESH_FEATURES",
    "Graph",
    "Hierarchy",
    "Neighbors",
    "SurfaceEdges",
    "change_gauge",
    "edge_vectors",
    "find_neighbors",
    "from_charts",
    "grid",
    "group_of",
    "icosahedral_rotations",
    "icosphere",
    "icosphere_hierarchy",
    "mesh_features",
    "mesh_gauge",
    "node_areas",
    "panorama_coordinates",
    "parallel_transport",
    "radius_graph",
    "rotate_field",
    "rotation_action",
    "sphere_graph",
    "sphere_hierarchy",
    "sphere_points",
    "to_charts",
    "vectors_from_3d",
    "vectors_to_3d",
]
