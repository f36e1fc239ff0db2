"""Giving an atom without neighbours exactly its reference energy."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..elements import MAX_ATOMIC_NUMBER, atomic_number, symbol
from ._exact import ExactBuffers


def by_symbol(energies: Mapping[str, float] | Mapping[int, float]) -> dict[str, float]:
    """Energies by symbol or atomic number, in the one form that is stored."""
    numbered = {}
    for element, energy in energies.items():
        if not 1 <= (z := atomic_number(str(element)) or 0) <= MAX_ATOMIC_NUMBER:
            raise ValueError(f"'{element}' among the reference energies is no element")
        numbered[z] = float(energy)
    return {symbol(z): numbered[z] for z in sorted(numbered)}


class LoneAtoms(ExactBuffers):
    """Blends each atom's energy into that of the lone atom as its last neighbours leave.

    With one neighbour within half of the cutoff, the energy is left as it is. So the binding
    energy stays in the fitted constants, and the network learns what it would without this.

    Args:
        energies: By symbol, in eV. Other elements are left as they are.
        cutoff: The distance in Å from which a neighbour counts for nothing.
    """

    energies: Tensor
    is_given: Tensor
    exact = ("energies",)

    def __init__(self, energies: Mapping[str, float], cutoff: float) -> None:
        super().__init__()
        self.cutoff = cutoff
        names = list(map(symbol, range(MAX_ATOMIC_NUMBER + 1)))
        table = torch.tensor([energies.get(name, 0.0) for name in names], dtype=torch.float64)
        self.register_buffer("energies", table, persistent=False)
        is_given = torch.tensor([name in energies for name in names])
        self.register_buffer("is_given", is_given, persistent=False)

    def loneliness(self, z: Tensor, edge_index: Tensor, vectors: Tensor) -> Tensor:
        """From 0 for a bound atom to 1 for a lone one, with continuous second derivatives."""
        nearness = (2 - vectors.norm(dim=1) * (2 / self.cutoff)).clamp(min=0)
        company = vectors.new_zeros(len(z)).index_add(0, edge_index[1], nearness.pow(3))
        share = (1 - company).clamp(min=0).double().pow(3)
        return share * self.is_given.index_select(0, z)

    def forward(self, energies: Tensor, z: Tensor, loneliness: Tensor) -> Tensor:
        lone = self.energies.index_select(0, z)
        return energies * (1 - loneliness) + lone * loneliness
