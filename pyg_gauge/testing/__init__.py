"""Assertions of symmetry and physics, for any model."""

from .euclidean import assert_equivariant
from .physics import assert_physical
from .surface import assert_gauge_equivariant, assert_icosahedral_equivariant

__all__ = [
    "assert_equivariant",
    "assert_gauge_equivariant",
    "assert_icosahedral_equivariant",
    "assert_physical",
]
