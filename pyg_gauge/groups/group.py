"""What layers need to know of any group."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Irrep(NamedTuple):
    """``degree`` is l in 3D and the frequency on a surface."""

    degree: int
    odd: bool
    dim: int


@dataclass(frozen=True)
class Representation:
    """How one field transforms: ``basis @ field`` is ``irreps``, one after another."""

    name: str
    irreps: tuple[Irrep, ...]
    basis: tuple[tuple[float, ...], ...] | None = None

    def __post_init__(self) -> None:
        if self.basis is not None:  # layers go back by its transpose
            basis = torch.tensor(self.basis, dtype=torch.float64)
            if not torch.allclose(basis @ basis.T, torch.eye(self.dim).to(basis), atol=1e-6):
                raise ValueError(f"The basis of '{self.name}' must be an orthogonal matrix")

    @property
    def dim(self) -> int:
        return sum(irrep.dim for irrep in self.irreps)

    @property
    def is_trivial(self) -> bool:
        return self.irreps == (Irrep(0, False, 1),)

    @property
    def is_permutation(self) -> bool:
        """Whether the group only permutes components, so that any pointwise map commutes."""
        return self.is_trivial or self.name == "regular"

    def placed_irreps(self) -> Iterator[tuple[int, Irrep]]:
        """Each irrep with its first component."""
        start = 0
        for irrep in self.irreps:
            yield start, irrep
            start += irrep.dim


class Group(ABC):
    name: str

    @abstractmethod
    def parse(self, fields: str) -> tuple[tuple[int, Representation], ...]:
        """The count and representation of each run in a string such as ``"8x0e+4x1o"``."""

    @abstractmethod
    def intertwiners(self, source: Irrep, target: Irrep) -> Tensor:
        """A basis ``[count, target.dim, source.dim]`` of the equivariant linear maps."""

    def __repr__(self) -> str:
        return self.name
