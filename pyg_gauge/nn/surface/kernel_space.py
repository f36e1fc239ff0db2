"""The space of equivariant kernels on a surface, in the terms of the fused kernels."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ...geometry import SurfaceEdges
from ...groups import FieldType
from ...groups.group import Irrep
from ...kernels import Block, Coupling, Index, MixedProduct, Operand, Slot, Term
from ...kernels.forms import Polynomial, weight_operand
from ..base.layout import segments


class Solution(NamedTuple):
    """One block of weights: the place of its equivariant ``matrix`` in a ring's kernel."""

    ring: int
    source: Slot
    target: Slot
    matrix: Tensor


class EdgeEncoder(Protocol):
    """Sums up each edge as a *code*. Layers whose encoders are equal share the codes of a graph."""

    def encode(self, edges: SurfaceEdges) -> Tensor: ...


class SurfaceKernel(torch.nn.Module):
    """An edge's kernel is the sum over rings of ``weight * outward @ W[ring] @ inward``.

    Ring 0 is a node's own place. A subclass knows a group's edges.
    """

    masses: list[float]  # how much each ring adds to an output's variance
    encoder: EdgeEncoder

    def inward(self, irrep: Irrep, code: Tensor) -> Tensor:
        """``[E, dim, dim]``, from the sender's frame to that of the ring's base direction."""
        raise NotImplementedError

    def outward(self, irrep: Irrep, code: Tensor) -> Tensor:
        """``[E, dim, dim]``, from there to the receiver's frame."""
        raise NotImplementedError

    def ring_weights(self, code: Tensor) -> Tensor:
        """``[E, rings]``."""
        raise NotImplementedError

    def arguments(self, code: Tensor) -> tuple[list[Tensor], Tensor | None]:
        """The form's scalar operands, and its lookup."""
        raise NotImplementedError

    def _solve(self, ring: int, source: Irrep, target: Irrep) -> Tensor:
        """A basis ``[count, target.dim, source.dim]`` of a ring's ``W``."""
        raise NotImplementedError

    def _entries(
        self, ring: int, source: Irrep, target: Irrep, matrix: Tensor
    ) -> Iterator[tuple[int, int, Polynomial]]:
        """The kernel's entries for ``W = matrix``, in terms of the scalar operands."""
        raise NotImplementedError

    def _guard(self, ring: int) -> Slot:
        raise NotImplementedError

    def _scalar_operands(self) -> tuple[Operand, ...]:
        raise NotImplementedError

    def _describe(self, source: FieldType, target: FieldType) -> None:
        """Couple each input irrep to each output irrep, in every way that each ring allows."""
        blocks: list[Block] = []
        couplings = []
        fan_in: dict[Slot, float] = defaultdict(float)
        self.solutions = []
        for ring, mass in enumerate(self.masses):
            guard = self._guard(ring)
            for a, rows, i, irrep_in in source.placed_irreps():
                for b, count, j, irrep_out in target.placed_irreps():
                    for matrix in self._solve(ring, irrep_in, irrep_out):
                        for m, n, scalars in self._entries(ring, irrep_in, irrep_out, matrix):
                            slots = Slot(0, a, i + n), Slot(1, b, j + m)
                            couplings.append(Coupling(len(blocks), slots, scalars, guard))
                        blocks.append(Block(rows, count, 1.0))
                        self.solutions.append(Solution(ring, Slot(0, a, i), Slot(1, b, j), matrix))
                        fan_in[Slot(1, b, j)] += (
                            rows * mass * int(matrix.count_nonzero()) / irrep_out.dim
                        )
        for b, (_, field) in enumerate(target.runs):
            if all(slot.segment != b for slot in fan_in):
                raise ValueError(
                    f"No {source.group} kernel on a node and its neighbours takes {source} to "
                    f"{field.name}. Put a layer with vector fields between them."
                )
        self.fan_ins = [fan_in[solution.target] for solution in self.solutions]

        operands = [
            Operand("x", Index.SENDER, segments(source, as_irreps=True)),
            Operand("out", Index.RECEIVER, segments(target, as_irreps=True)),
            *self._scalar_operands(),
        ]
        operands.append(weight_operand(tuple(blocks)))
        self.form = MixedProduct(tuple(operands), tuple(blocks), tuple(couplings))
        self.gated_form = _with_gate(self.form)


def _with_gate(form: MixedProduct) -> MixedProduct:
    """The form with a factor for each edge, as one more operand before the weight."""
    *operands, weight = form.operands
    gate = Slot(len(operands), 0, 0)
    couplings = tuple(
        each._replace(scalars=tuple(Term(c, (*slots, gate)) for c, slots in each.scalars))
        for each in form.couplings
    )
    operands += [Operand.scalars("gate", Index.EDGE, 1), weight]
    return MixedProduct(tuple(operands), form.blocks, couplings)
