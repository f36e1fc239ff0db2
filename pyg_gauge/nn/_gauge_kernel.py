"""A finite group's convolution in the terms of the kernels."""

from collections import Counter
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..groups import FieldType
from ..groups.stencil import Stencil
from ..kernels import Block, Coupling, Index, MixedProduct, Operand, Slot, Term
from ..kernels.forms import weight_operand
from ._layout import segments


class Solution(NamedTuple):
    """One block of weights: the place of its equivariant ``matrix`` in a ring's kernel."""

    ring: int
    source: Slot
    target: Slot
    matrix: Tensor


class GaugeKernel(NamedTuple):
    form: MixedProduct
    table: Tensor  # the scalars of each kind of edge
    solutions: list[Solution]
    fan_ins: list[float]


class _Columns:
    """The distinct functions of an edge's kind, up to sign."""

    def __init__(self) -> None:
        self.values: list[Tensor] = []
        self._places: dict[bytes, int] = {}

    def find(self, column: Tensor) -> tuple[float, Slot] | None:
        digits = (column * 1e9).round().long()
        if not digits.any():
            return None
        sign = int(digits[digits != 0][0].sign())
        place = self._places.setdefault((sign * digits).numpy().tobytes(), len(self.values))
        if place == len(self.values):
            self.values.append(sign * column * (digits != 0))
        return float(sign), Slot(2, 0, place)


@cache
def describe(stencil: Stencil, source: FieldType, target: FieldType, gated: bool) -> GaugeKernel:
    """Couple each input irrep to each output irrep, in every way that each ring allows."""
    columns, gate = _Columns(), (Slot(3, 0, 0),) * gated
    blocks: list[Block] = []
    solutions, couplings = [], []
    fan_in: Counter[Slot] = Counter()
    for ring, size in enumerate(stencil.ring_sizes):
        members = (stencil.ring == ring).double()
        _, guard = columns.find(members) or (0, None)
        for a, rows, i, irrep_in in source.placed_irreps():
            inward = stencil.inward(irrep_in) * members[:, None, None]
            for b, count, j, irrep_out in target.placed_irreps():
                for matrix in stencil.solutions(ring, irrep_in, irrep_out):
                    values = stencil.outward(irrep_out) @ matrix @ inward
                    for m, n in torch.ones_like(matrix).nonzero().tolist():
                        if found := columns.find(values[:, m, n]):
                            slots = Slot(0, a, i + n), Slot(1, b, j + m)
                            scalars = (Term(found[0], (found[1], *gate)),)
                            couplings.append(Coupling(len(blocks), slots, scalars, guard))
                    blocks.append(Block(rows, count, 1.0))
                    solutions.append(Solution(ring, Slot(0, a, i), Slot(1, b, j), matrix))
                    fan_in[Slot(1, b, j)] += rows * size * int(matrix.count_nonzero()) // irrep_out.dim or 1
    for b, (_, field) in enumerate(target.runs):
        if all(slot.segment != b for slot in fan_in):
            raise ValueError(
                f"No {stencil.group} kernel on a node and its neighbours takes {source} to "
                f"{field.name}. Put a layer with vector or regular fields between them."
            )
    operands = (
        Operand("x", Index.SENDER, segments(source, as_irreps=True)),
        Operand("out", Index.RECEIVER, segments(target, as_irreps=True)),
        Operand.scalars("kinds", Index.LOOKUP, len(columns.values)),
        *[Operand.scalars("gate", Index.EDGE, 1)] * gated,
        weight_operand(tuple(blocks)),
    )
    form = MixedProduct(operands, tuple(blocks), tuple(couplings))
    fan_ins: list[float] = [fan_in[solution.target] for solution in solutions]
    return GaugeKernel(form, torch.stack(columns.values, dim=1), solutions, fan_ins)
