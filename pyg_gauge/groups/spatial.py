"""Rotations and reflections of space, in e3nn's conventions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ._e3nn import o3
from .clebsch_gordan import real_coupling
from .group import Group, Irrep, Representation

MAX_DEGREE = 40


@dataclass(frozen=True, repr=False)
class O3(Group):
    name = "O3"

    def parse(self, fields: str) -> tuple[tuple[int, Representation], ...]:
        return tuple(
            (count, Representation(str(ir), (Irrep(ir.l, ir.p < 0, ir.dim),)))
            for count, ir in o3.Irreps(fields)
        )

    def intertwiners(self, source: Irrep, target: Irrep) -> Tensor:
        identity = torch.eye(target.dim, source.dim, dtype=torch.float64)
        return identity.expand(int(source == target), -1, -1)


def coupling(l1: int, l2: int, l3: int) -> Tensor:
    """Wigner's 3j symbols ``[2 l1 + 1, 2 l2 + 1, 2 l3 + 1]`` in float64, with norm 1.

    They equal those of e3nn 0.6, whichever e3nn is installed. Nine of 0.4.4's differ in sign.
    """
    if max(l1, l2, l3) > MAX_DEGREE:
        raise ValueError(f"Fields couple up to l = {MAX_DEGREE}, got {max(l1, l2, l3)}")
    return torch.tensor(real_coupling(l1, l2, l3), device="cpu")


def irreps_matrix(irreps: o3.Irreps, matrix: Tensor) -> Tensor:
    """How an orthogonal ``matrix`` acts on ``irreps``. e3nn's route by angles loses six digits."""
    sign = torch.linalg.det(matrix.double()).sign()
    rotation = sign * matrix.double()
    by_degree = [rotation.new_ones(1, 1)]
    for degree in range(1, irreps.lmax + 1):
        symbols = coupling(degree - 1, 1, degree).flatten(0, 1)
        both = torch.kron(by_degree[-1], rotation.contiguous())
        by_degree.append((2 * degree + 1) * symbols.T @ both @ symbols)
    blocks = [by_degree[ir.l] * (sign if ir.p < 0 else 1) for n, ir in irreps for _ in range(n)]
    return torch.block_diag(*blocks)
