"""Symmetry assertions for any model."""

from .euclidean import assert_equivariant

__all__ = ["assert_equivariant"]
