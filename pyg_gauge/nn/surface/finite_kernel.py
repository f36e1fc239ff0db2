"""A finite group's kernels: there are few kinds of edge, so each one's scalars are looked up."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..._expect import expect
from ...geometry import SurfaceEdges
from ...groups import FieldType
from ...groups.group import Irrep
from ...groups.stencil import Stencil
from ...kernels import Index, Operand, Slot, Term
from ...kernels.forms import Polynomial
from ..base.constant import Constant
from .kernel_space import SurfaceKernel


class _KindEncoder(NamedTuple):
    stencil: Stencil
    inner_slots: int

    def encode(self, edges: SurfaceEdges) -> Tensor:
        slot, on_stencil = self.stencil.slots(edges.direction, edges.distance)
        expect(on_stencil, "'edge_geom' has an edge beyond the layer's 'directions' and 'rings'")
        if self.inner_slots:
            is_own = slot == self.stencil.own_slot
            expect(
                is_own.all() | (~is_own & (slot >= self.inner_slots)).any(),
                "No edge reaches the layer's outermost ring. Give the geometry the same 'rings'",
            )
        return self.stencil.kinds(slot, edges.turn, edges.flip, edges.singular)


class FiniteKernel(SurfaceKernel):
    """A geometry is refused if all of its edges are in the stencil's first ``inner_slots``."""

    def __init__(
        self, stencil: Stencil, source: FieldType, target: FieldType, inner_slots: int = 0
    ) -> None:
        super().__init__()
        self.stencil, self.masses = stencil, list(map(float, stencil.ring_sizes))
        self.encoder = _KindEncoder(stencil, inner_slots)
        self._columns: dict[bytes, tuple[int, Tensor]] = {}
        self._describe(source, target)
        self.table = Constant(torch.stack([column for _, column in self._columns.values()], dim=1))
        self.rings = Constant(torch.eye(stencil.num_rings)[stencil.ring])
        self._columns.clear()

    def inward(self, irrep: Irrep, code: Tensor) -> Tensor:
        return self.stencil.inward(irrep).to(self.table.value)[code]

    def outward(self, irrep: Irrep, code: Tensor) -> Tensor:
        return self.stencil.outward(irrep).to(self.table.value)[code]

    def ring_weights(self, code: Tensor) -> Tensor:
        return self.rings.value[code]

    def arguments(self, code: Tensor) -> tuple[list[Tensor], Tensor | None]:
        return [self.table.value], code

    def _solve(self, ring: int, source: Irrep, target: Irrep) -> Tensor:
        return self.stencil.solutions(ring, source, target)

    def _entries(
        self, ring: int, source: Irrep, target: Irrep, matrix: Tensor
    ) -> Iterator[tuple[int, int, Polynomial]]:
        values = self.stencil.outward(target) @ matrix @ self.stencil.inward(source)
        values = values * (self.stencil.ring == ring)[:, None, None]
        for m, n in (values.abs().amax(dim=0) > 1e-9).nonzero().tolist():
            yield m, n, (self._look_up(values[:, m, n]),)

    def _look_up(self, column: Tensor) -> Term:
        """A function of an edge's kind. Those that agree up to sign share a column."""
        digits = (column * 1e9).round().long()
        sign = int(digits[digits != 0][0].sign())
        new = len(self._columns), sign * column * (digits != 0)
        place, _ = self._columns.setdefault((sign * digits).numpy().tobytes(), new)
        return Term(float(sign), (Slot(2, 0, place),))

    def _guard(self, ring: int) -> Slot:
        return self._look_up((self.stencil.ring == ring).double()).slots[0]

    def _scalar_operands(self) -> tuple[Operand, ...]:
        return (Operand.scalars("kinds", Index.LOOKUP, len(self._columns)),)
