"""Layers for points in 3D: molecules, crystals and point clouds."""
