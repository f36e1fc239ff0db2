"""What a kernel computes, independent of any back end.

A form is one number: a sum over edges or rows of products of its operands. A layer's output is
the derivative of a form by one operand, the gradients are its derivatives by the others, and so on
to every order.
"""

from .kinds import LEFT, RIGHT, WEIGHT, EdgeProduct, Form, MixedProduct, Mixing
from .parts import (
    ENDS,
    Block,
    Coupling,
    Index,
    Link,
    Operand,
    Path,
    Polynomial,
    Segment,
    Slot,
    Term,
    block_offsets,
    monomial,
    weight_operand,
)

__all__ = [
    "ENDS",
    "LEFT",
    "RIGHT",
    "WEIGHT",
    "Block",
    "Coupling",
    "EdgeProduct",
    "Form",
    "Index",
    "Link",
    "MixedProduct",
    "Mixing",
    "Operand",
    "Path",
    "Polynomial",
    "Segment",
    "Slot",
    "Term",
    "block_offsets",
    "monomial",
    "weight_operand",
]
