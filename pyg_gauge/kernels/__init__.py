"""Descriptions of multilinear forms, and the ops that evaluate their derivatives."""

from .backends import has_kernels, use_backend
from .forms import (
    Block,
    Coupling,
    EdgeProduct,
    Index,
    Link,
    MixedProduct,
    Mixing,
    Operand,
    Path,
    Segment,
    Slot,
    Term,
)
from .ops import contract

__all__ = [
    "Block",
    "Coupling",
    "EdgeProduct",
    "Index",
    "Link",
    "MixedProduct",
    "Mixing",
    "Operand",
    "Path",
    "Segment",
    "Slot",
    "Term",
    "contract",
    "has_kernels",
    "use_backend",
]
