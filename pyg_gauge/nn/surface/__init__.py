"""Layers for the sphere, meshes and grids."""
