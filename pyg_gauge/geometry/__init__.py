"""Graphs and the geometry on their edges, on plain tensors."""

from .neighbors import Neighbors, edge_vectors, find_neighbors, radius_graph

__all__ = ["Neighbors", "edge_vectors", "find_neighbors", "radius_graph"]
