"""Layers that treat each node alone, in every domain."""
