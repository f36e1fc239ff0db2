"""Layers for graphs and sets, whose only symmetry is renumbering."""
