"""PyG transforms that add ``edge_index`` and ``edge_geom`` to ``Data``."""

from .mesh_gauge import MeshGauge
from .radius_graph import RadiusGraph

__all__ = ["MeshGauge", "RadiusGraph"]
