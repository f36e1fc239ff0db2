"""Rotations and reflections of a tangent plane: C_n, D_n, SO(2) and O(2)."""

import math
import re
from dataclasses import dataclass
from functools import cache
from typing import Self

import torch
from torch import Tensor

from .constraint import solve_constraint
from .group import Group, Irrep, Representation

MAX_ROTATIONS = 24


@dataclass(frozen=True, repr=False)
class PlanarGroup(Group):
    """A group of ``rotations`` (0 for all of them), with or without ``reflections``.

    An element is ``(angle, flip)``: negate the second axis if ``flip``, then turn by ``angle``.
    """

    rotations: int
    reflections: bool = False

    @classmethod
    def from_name(cls, name: str) -> Self:
        plain = re.sub(r"[()_ ]", "", name.upper())
        if plain in ("SO2", "O2"):
            return cls(0, plain == "O2")
        if (match := re.fullmatch(r"([CD])([1-9]\d*)", plain)) and int(match[2]) <= MAX_ROTATIONS:
            return cls(int(match[2]), match[1] == "D")
        raise ValueError(
            f"Unknown group '{name}'. Use 'Cn' or 'Dn' with n up to {MAX_ROTATIONS}, "
            "such as 'C6' or 'D4', or 'SO2', 'O2' or 'O3'."
        )

    @property
    def name(self) -> str:  # type: ignore[override]
        if self.rotations:
            return f"{'D' if self.reflections else 'C'}{self.rotations}"
        return "O2" if self.reflections else "SO2"

    @property
    def order(self) -> int:
        """The number of elements, or 0 if there is no end to them."""
        return self.rotations * (1 + self.reflections)

    def elements(self) -> tuple[Tensor, Tensor]:
        """Angles and flips of a finite group, in the order of a regular field's components."""
        number = torch.arange(self.order, dtype=torch.float64)
        return number % self.rotations * (2 * math.pi / self.rotations), number >= self.rotations

    def generators(self) -> tuple[Tensor, Tensor]:
        # One radian is no fraction of a turn, so its multiples come close to every angle.
        step = 2 * math.pi / self.rotations if self.rotations else 1.0
        count = 1 + self.reflections
        return torch.tensor([step, 0.0], dtype=torch.float64)[:count], torch.arange(count) > 0

    def sample(self, count: int, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """Angles and flips of ``count`` random elements."""
        turn, side = torch.rand(2, count, dtype=torch.float64, generator=generator)
        if self.rotations:
            turn = (turn * self.rotations).floor() / self.rotations
        return 2 * math.pi * turn, (side < 0.5) & self.reflections

    def steps(self, angle: Tensor) -> Tensor:
        """The nearest whole number of a finite group's steps, from 0 to ``rotations - 1``."""
        return (angle * (self.rotations / (2 * math.pi))).round().long() % self.rotations

    def number(self, angle: Tensor, flip: Tensor) -> Tensor:
        """The place of each element of a finite group among its :meth:`elements`."""
        return self.steps(angle) + self.rotations * ((flip > 0) & self.reflections)

    def snap(self, angle: Tensor) -> Tensor:
        """The nearest angle of the group, from 0 to 2π."""
        if not self.rotations:
            return angle % (2 * math.pi)
        return self.steps(angle).to(angle.dtype) * (2 * math.pi / self.rotations)

    def irrep(self, frequency: int, odd: bool = False) -> Irrep:
        return Irrep(frequency, odd, 1 if 2 * frequency in (0, self.rotations) else 2)

    def irreps(self) -> list[Irrep]:
        """The inequivalent real irreps of a finite group."""
        even = [self.irrep(frequency) for frequency in range(self.rotations // 2 + 1)]
        return even + [i._replace(odd=True) for i in even if self.reflections and i.dim == 1]

    def irrep_matrices(self, irrep: Irrep, angle: Tensor, flip: Tensor) -> Tensor:
        cos, sin = torch.cos(irrep.degree * angle), torch.sin(irrep.degree * angle)
        sign = 1 - 2 * flip.to(angle.dtype)
        entries = [cos] if irrep.dim == 1 else [cos, -sin * sign, sin, cos * sign]
        matrices = torch.stack(entries, dim=-1).unflatten(-1, (irrep.dim, irrep.dim))
        return matrices * sign[..., None, None] if irrep.odd else matrices

    def matrices(self, field: Representation | str, angle: Tensor, flip: Tensor) -> Tensor:
        """``[..., dim, dim]``: how each element acts on one field."""
        field = self.representation(field) if isinstance(field, str) else field
        blocks = angle.new_zeros(*angle.shape, field.dim, field.dim)
        for start, irrep in field.placed_irreps():
            span = slice(start, start + irrep.dim)
            blocks[..., span, span] = self.irrep_matrices(irrep, angle, flip)
        if field.basis is None:
            return blocks
        basis = angle.new_tensor(field.basis)
        return (basis.T @ blocks @ basis).round()  # only a permutation has a basis

    def representation(self, name: str) -> Representation:
        """``scalar``, ``vector``, ``regular``, or a frequency with an optional ``o``."""
        if name == "scalar":
            return Representation(name, (self.irrep(0),))
        if name == "vector":
            if self.rotations not in (1, 2):
                return Representation(name, (self.irrep(1),))
            along = self.irrep(self.rotations - 1)
            return Representation(name, (along, along._replace(odd=self.reflections)))
        if name == "regular" and self.rotations:
            return _regular(self)
        if match := re.fullmatch(r"(\d+)([eo]?)", name):
            frequency, odd = int(match[1]), match[2] == "o"
            if not (0 < self.rotations < 2 * frequency or odd > self.reflections):
                return Representation(f"{frequency}{'o' * odd}", (self.irrep(frequency, odd),))
        choices = "scalar, vector or an integer frequency"
        if self.rotations:
            choices = f"scalar, vector, regular or a frequency from 0 to {self.rotations // 2}"
        suffix = "may end in 'o'" if self.reflections else "takes no 'o' without reflections"
        raise ValueError(f"{self} has no field '{name}'. Use {choices}. A frequency {suffix}.")

    def parse(self, fields: str) -> tuple[tuple[int, Representation], ...]:
        runs = []
        for run in fields.lower().split("+"):
            match = re.fullmatch(r"\s*(?:(\d+)\s*x)?\s*(\w+)\s*", run)
            if match is None:
                raise ValueError(f"Cannot read '{fields}'. Write fields as '8xscalar+2xvector'.")
            runs.append((int(match[1] or 1), self.representation(match[2])))
        return tuple(runs)

    def intertwiners(self, source: Irrep, target: Irrep) -> Tensor:
        return self.commuting_maps(source, target, *self.generators())

    def commuting_maps(self, source: Irrep, target: Irrep, angle: Tensor, flip: Tensor) -> Tensor:
        """A basis of the maps that commute with the given elements."""
        return _commuting_maps(self, source, target, tuple(angle.tolist()), tuple(flip.tolist()))


@cache
def _commuting_maps(
    group: PlanarGroup,
    source: Irrep,
    target: Irrep,
    angles: tuple[float, ...],
    flips: tuple[bool, ...],
) -> Tensor:
    elements = torch.tensor(angles, dtype=torch.float64), torch.tensor(flips)
    basis = solve_constraint(*(group.irrep_matrices(i, *elements) for i in (source, target)))
    return basis / basis.abs().amax(dim=(1, 2), keepdim=True)


@cache
def _regular(group: PlanarGroup) -> Representation:
    """The Fourier transform: each column of an irrep's matrices spans one copy of it."""
    irreps, rows = [], []
    for irrep in group.irreps():
        matrices = group.irrep_matrices(irrep, *group.elements())
        for column in range(irrep.dim if group.reflections else 1):
            irreps.append(irrep)
            rows.append(matrices[:, :, column].T * math.sqrt(irrep.dim / group.order))
    basis = torch.cat(rows)
    basis[basis.abs() < 1e-13] = 0.0
    if group.order == 1:
        return Representation("regular", tuple(irreps))
    return Representation("regular", tuple(irreps), tuple(map(tuple, basis.tolist())))
