"""Field types in the terms of the kernels."""

from ...groups import FieldType
from ...kernels import EdgeProduct, Index, Operand, Path, Segment, Slot
from ...kernels.forms import monomial


def segments(fields: FieldType, as_irreps: bool = False) -> tuple[Segment, ...]:
    """One segment for each run. With ``as_irreps``, a kernel sees regular fields decomposed."""
    return tuple(
        Segment(count, field.dim, fields.interleaved, field.basis if as_irreps else None)
        for count, field in fields.runs
    )


def row_sum(channels: int, weighted: bool = False) -> EdgeProduct:
    """The sum of the senders' rows, each times its edge's ``weight`` if it is ``weighted``."""
    operands = [
        Operand("x", Index.SENDER, (Segment(channels),)),
        Operand("out", Index.RECEIVER, (Segment(channels),)),
    ]
    if weighted:
        operands.append(Operand.scalars("weight", Index.EDGE, 1))
    product = monomial(*(Slot(i, 0, 0) for i in range(len(operands))))
    return EdgeProduct(tuple(operands), (Path(channels, (product,)),))
