"""Potentials whose minima and phonons are known."""

import torch
from ase.calculators.morse import MorsePotential

from pyg_gauge.models.atomistic import AtomisticModel

DEPTH, LENGTH, STIFFNESS, FADE, CUTOFF = 0.4, 2.6, 4.0, 1.5, 1.9  # the last two in lengths


class Morse(AtomisticModel):
    def __init__(self):
        super().__init__([29, 47], CUTOFF * LENGTH)
        self.depth = torch.nn.Parameter(torch.tensor(DEPTH, dtype=torch.float64))
        self.info = {"target": "energy", "unit": "eV", "forces": True, "strict": False}

    def atom_energies(self, z, edge_index, vectors, exchange=None):
        r = vectors.norm(dim=1) / LENGTH
        decay, s = (STIFFNESS * (1 - r)).exp(), ((CUTOFF - r) / (CUTOFF - FADE)).clamp(0, 1)
        pairs = self.depth * decay * (decay - 2) * s**3 * (10 - 15 * s + 6 * s**2)
        return pairs.new_zeros(len(z)).index_add(0, edge_index[1], pairs / 2)


def ase_morse():
    return MorsePotential(epsilon=DEPTH, r0=LENGTH, rho0=STIFFNESS, rcut1=FADE, rcut2=CUTOFF)


class Springs(AtomisticModel):
    """Between the nearest neighbours of silicon."""

    LENGTH, STIFFNESS = 2.35, 9.0

    def __init__(self):
        super().__init__([14], 3.0)
        self.stiffness = torch.nn.Parameter(torch.tensor(self.STIFFNESS, dtype=torch.float64))

    def atom_energies(self, z, edge_index, vectors, exchange=None):
        pairs = self.stiffness / 2 * (vectors.norm(dim=1) - self.LENGTH) ** 2
        return pairs.new_zeros(len(z)).index_add(0, edge_index[1], pairs / 2)
