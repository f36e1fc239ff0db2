"""Attention, for 3D and for surfaces."""
