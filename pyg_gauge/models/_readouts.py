"""How a molecule's property follows from the terms of its atoms. All of it is in float64."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import scatter, softmax

_BOHRS_PER_ANGSTROM = 1 / 0.529177210544


class Atoms(NamedTuple):
    """The atoms of a batch, and what the network says of each."""

    z: Tensor
    pos: Tensor
    batch: Tensor
    graphs: int | None
    value: Tensor  # [N], in the target's unit
    second: Tensor  # [N], a second number of size 1
    rotating: Tensor  # [N, 3], [N, 3, 3] or [N] if the read-out names a layer for it

    def total(self, values: Tensor) -> Tensor:
        return scatter(values, self.batch, 0, self.graphs)

    def centered(self, values: Tensor, weights: Tensor) -> Tensor:
        means = self.total(values * weights) / self.total(weights).clamp(min=1)
        return values - means[self.batch]

    def neutral(self, charges: Tensor) -> Tensor:
        return self.centered(charges, torch.ones_like(charges))

    def offsets(self) -> Tensor:
        """From the centre of nuclear charge, in Å."""
        return self.centered(self.pos.double(), self.z[:, None].double())


def _vector(atoms: Atoms) -> Tensor:
    return atoms.total(atoms.neutral(atoms.value)[:, None] * atoms.offsets() + atoms.rotating)


def _extent(atoms: Atoms) -> Tensor:
    squares = atoms.offsets().square().sum(dim=1) * _BOHRS_PER_ANGSTROM**2
    return atoms.total((atoms.z + atoms.value / 10) * squares + atoms.value)


def _multipole_extent(atoms: Atoms) -> Tensor:
    """The second moment of the electrons, expanded about each nucleus."""
    offsets = atoms.offsets() * _BOHRS_PER_ANGSTROM
    electrons = atoms.z + atoms.neutral(atoms.second) / 10
    shifts = (offsets * atoms.rotating).sum(dim=1) / 10
    return atoms.total(electrons * offsets.square().sum(dim=1) + shifts + atoms.value)


def _attention(atoms: Atoms) -> Tensor:
    shares = softmax(atoms.second, atoms.batch, num_nodes=atoms.graphs)
    return atoms.total(shares * atoms.value)


def _tensor(atoms: Atoms) -> Tensor:
    isotropic = atoms.value[:, None, None] * torch.eye(3).to(atoms.value)
    return atoms.total(isotropic + atoms.rotating)


class Readout(NamedTuple):
    """``scaling`` says how element constants enter: 1 as a sum, 0 as a mean, None not linearly."""

    pool: Callable[[Atoms], Tensor]
    scaling: int | None = None
    degree: int = 0  # the highest of the features that it reads
    needs_second: bool = False
    needs_origin: bool = False  # which a crystal lacks


READOUTS = {
    "sum": Readout(lambda atoms: atoms.total(atoms.value), 1),
    "mean": Readout(lambda atoms: scatter(atoms.value, atoms.batch, 0, atoms.graphs, "mean"), 0),
    "attention": Readout(_attention, 0, needs_second=True),
    "pseudoscalar": Readout(
        lambda atoms: atoms.total(atoms.rotating * atoms.second), None, 1, True
    ),
    "dipole": Readout(
        lambda atoms: (_vector(atoms).square().sum(dim=1) + 1e-18).sqrt(), None, 1, False, True
    ),
    "vector": Readout(_vector, None, 1, needs_origin=True),
    "tensor": Readout(_tensor, 1, 2),
    "extent": Readout(_extent, needs_origin=True),
    "multipole_extent": Readout(_multipole_extent, 1, 1, True, True),
}
