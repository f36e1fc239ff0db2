"""Descriptions of multilinear forms, and the ops that evaluate their derivatives."""

from .backends import backend_name, has_kernels, usable_device, use_backend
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
from .maxima import maximum
from .ops import contract, fixed_weights
from .prepared import PreparedGraph
from .replay import Replay
from .schedule import Schedule, use_schedule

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
    "PreparedGraph",
    "Replay",
    "Schedule",
    "Segment",
    "Slot",
    "Term",
    "backend_name",
    "contract",
    "fixed_weights",
    "has_kernels",
    "maximum",
    "usable_device",
    "use_backend",
    "use_schedule",
]
