"""The kernels of SO(2) and O(2): each edge carries its radial weights and its harmonics."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ...geometry import SurfaceEdges
from ...groups import FieldType, PlanarGroup
from ...groups.group import Irrep
from ...kernels import Index, Operand, Slot, Term
from ...kernels.forms import Polynomial
from .kernel_space import SurfaceKernel

# Neighbours lie half the radius away on average, so this keeps the size of their sum.
_RISE = 2


class _MatrixEncoder(NamedTuple):
    """The code is the rings' weights, then each outward matrix, then each inward matrix."""

    group: PlanarGroup
    radial: int
    continuous: bool
    outputs: tuple[Irrep, ...]
    inputs: tuple[Irrep, ...]

    def encode(self, edges: SurfaceEdges) -> Tensor:
        place, apart, degree = edges.distance.clamp(0, 1), edges.distance > 0, self.radial - 1
        bernstein = [
            math.comb(degree, k) * place**k * (1 - place) ** (degree - k)
            for k in range(self.radial)
        ]
        share = edges.weight * (_RISE * place if self.continuous else apart)
        columns = [edges.weight * ~apart, *(share * each for each in bernstein)]
        for irrep in self.outputs:
            columns += self._columns(irrep, edges.direction, None, edges.is_singular(1))
        for irrep in self.inputs:
            flip = edges.flip if self.group.reflections else None
            columns += self._columns(
                irrep, edges.turn - edges.direction, flip, edges.is_singular(0)
            )
        return torch.stack(columns, dim=1)

    def _columns(
        self, irrep: Irrep, angle: Tensor, flip: Tensor | None, singular: Tensor
    ) -> list[Tensor]:
        matrices = self.group.irrep_matrices(
            irrep, angle, torch.zeros_like(angle) if flip is None else flip
        )
        matrices = matrices * ~singular[:, None, None] if irrep.degree else matrices
        return list((matrices[:, :, 0] if flip is None else matrices.flatten(1)).unbind(1))


class ContinuousKernel(SurfaceKernel):
    def __init__(
        self,
        group: PlanarGroup,
        radial: int,
        continuous: bool,
        source: FieldType,
        target: FieldType,
    ) -> None:
        super().__init__()
        self.group, self.radial = group, radial
        # Neighbours' weights sum to 1, over all radial functions together.
        self.masses = [1.0] + [0.5 / radial**2] * radial
        self._outputs = sorted({irrep for *_, irrep in target.placed_irreps()})
        self._inputs = sorted({irrep for *_, irrep in source.placed_irreps()})
        # A rotation is given by its first column. A matrix that may reflect needs both.
        sizes = [irrep.dim for irrep in self._outputs]
        sizes += [irrep.dim ** (1 + group.reflections) for irrep in self._inputs]
        self._starts = list(itertools.accumulate(sizes, initial=radial + 1))
        irreps = tuple(self._outputs), tuple(self._inputs)
        self.encoder = _MatrixEncoder(group, radial, continuous, *irreps)
        self._describe(source, target)

    def _entry(self, irrep: Irrep, inward: bool, m: int, n: int) -> tuple[int, int]:
        """The sign and the column of one entry of a matrix."""
        if not inward:
            start = self._starts[self._outputs.index(irrep)]
        else:
            start = self._starts[len(self._outputs) + self._inputs.index(irrep)]
            if self.group.reflections:
                return 1, start + m * irrep.dim + n
        return -1 if m < n else 1, start + (m != n)

    def _matrices(self, irrep: Irrep, inward: bool, code: Tensor) -> Tensor:
        entries = [
            self._entry(irrep, inward, m, n) for m in range(irrep.dim) for n in range(irrep.dim)
        ]
        values = torch.stack([sign * code[:, column] for sign, column in entries], dim=1)
        return values.unflatten(1, (irrep.dim, irrep.dim))

    def inward(self, irrep: Irrep, code: Tensor) -> Tensor:
        return self._matrices(irrep, True, code)

    def outward(self, irrep: Irrep, code: Tensor) -> Tensor:
        return self._matrices(irrep, False, code)

    def ring_weights(self, code: Tensor) -> Tensor:
        return code[:, : self.radial + 1]

    def arguments(self, code: Tensor) -> tuple[list[Tensor], Tensor | None]:
        return [code] * 3, None

    def _solve(self, ring: int, source: Irrep, target: Irrep) -> Tensor:
        if ring == 0:
            return self.group.intertwiners(source, target)
        # Only the mirror along a direction, if there is one, leaves that direction alone.
        return self.group.commuting_maps(
            source, target, torch.zeros(1), torch.tensor([self.group.reflections])
        )

    def _entries(
        self, ring: int, source: Irrep, target: Irrep, matrix: Tensor
    ) -> Iterator[tuple[int, int, Polynomial]]:
        for m, n in itertools.product(range(target.dim), range(source.dim)):
            terms = []
            for p, q in matrix.nonzero().tolist():
                (a, outer), (b, inner) = (
                    self._entry(target, False, m, p),
                    self._entry(source, True, q, n),
                )
                slots = self._guard(ring), Slot(3, 0, outer), Slot(4, 0, inner)
                terms.append(Term(a * b * round(float(matrix[p, q]), 14), slots))
            yield m, n, tuple(terms)

    def _guard(self, ring: int) -> Slot:
        return Slot(2, 0, ring)

    def _scalar_operands(self) -> tuple[Operand, ...]:
        return tuple(
            Operand.scalars(name, Index.EDGE, self._starts[-1])
            for name in ("rings", "outward", "inward")
        )
