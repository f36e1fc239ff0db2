"""Groups, their representations, and the types of feature tensors."""

from .constraint import solve_constraint
from .fields import FieldType, as_group, field_type, planar_group
from .group import Group, Representation
from .planar import PlanarGroup
from .spatial import O3

__all__ = [
    "O3",
    "FieldType",
    "Group",
    "PlanarGroup",
    "Representation",
    "as_group",
    "field_type",
    "planar_group",
    "solve_constraint",
]
