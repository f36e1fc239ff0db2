"""Field types in the terms of the kernels."""

from typing import Any

from ..groups import FieldType
from ..groups.spatial import coupling_entries
from ..kernels import EdgeProduct, Index, Operand, Path, Segment, Slot, Term
from ..kernels.forms import Polynomial


def segments(fields: FieldType, as_irreps: bool = False) -> tuple[Segment, ...]:
    """One segment for each run. With ``as_irreps``, a kernel sees regular fields decomposed."""
    return tuple(
        Segment(count, field.dim, basis=field.basis if as_irreps else None)
        for count, field in fields.runs
    )


def irreps_segments(irreps: Any) -> tuple[Segment, ...]:
    """One segment for each entry of e3nn's ``Irreps``, empty ones too."""
    return tuple(Segment(count, irrep.dim) for count, irrep in irreps)


def coupling_terms(
    degrees: tuple[int, int, int], firsts: tuple[Slot, Slot, Slot], scale: float
) -> Polynomial:
    """Wigner's 3j symbols between three irreps, given the slots of their first components."""
    return tuple(
        Term(
            scale * symbol,
            tuple(
                first._replace(component=first.component + m)
                for first, m in zip(firsts, components, strict=True)
            ),
        )
        for symbol, *components in coupling_entries(*degrees)
    )


def single(*slots: Slot) -> Polynomial:
    return (Term(1.0, slots),)


def row_sum(channels: int, weighted: bool = False) -> EdgeProduct:
    """The sum of the senders' rows, each times its edge's ``weight`` if it is ``weighted``."""
    operands = (
        Operand("x", Index.SENDER, (Segment(channels),)),
        Operand("out", Index.RECEIVER, (Segment(channels),)),
        *[Operand.scalars("weight", Index.EDGE, 1)] * weighted,
    )
    product = single(*(Slot(i, 0, 0) for i in range(len(operands))))
    return EdgeProduct(operands, (Path(channels, (product,)),))
