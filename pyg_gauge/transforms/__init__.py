"""PyG transforms that add ``edge_index`` and ``edge_geom`` to ``Data``."""

from .radius_graph import RadiusGraph

__all__ = ["RadiusGraph"]
