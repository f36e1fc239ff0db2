"""What all imported potentials share."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..atomistic import AtomisticModel

Exchange = Callable[[Tensor], Tensor]


class Potential(AtomisticModel):
    """An energy in eV that is a sum over atoms. A subclass defines :meth:`atom_energies`.

    Attributes:
        reference: Each element's constant energy, by atomic number. It stays in float64.
        info: What it predicts, and the name of the file that it came from as ``"dataset"``.
    """

    reference: Tensor

    def __init__(self, elements: Sequence[int], cutoff: float) -> None:
        super().__init__(elements, cutoff)
        self.register_buffer("reference", torch.zeros(len(self.species), dtype=torch.float64))
        self.info: dict[str, Any] = {
            "target": "energy",
            "unit": "eV",
            "forces": True,
            "periodic": True,
            "strict": False,
        }

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        exact = self.reference
        super()._apply(fn, recurse)
        self.reference = exact.to(self.reference.device)  # .float() must not round it
        return self

    def atom_energies(
        self, z: Tensor, edge_index: Tensor, vectors: Tensor, exchange: Exchange | None = None
    ) -> Tensor:
        """The energy of each atom in float64, with its reference energy.

        Args:
            z: ``[N]``, the atomic numbers.
            edge_index: ``[2, E]``, with the senders first. Edges beyond the cutoff carry nothing.
            vectors: ``[E, 3]``, the sender's position minus the receiver's.
            exchange: Applied to node features that depend on earlier messages, before they are
                sent. A program that splits space fills the rows of its ghost atoms with it.
        """
        raise NotImplementedError

    def refine_tables(self) -> float:
        """Give the splines as many intervals as the radial functions need. Returns their error."""
        raise NotImplementedError

    def _energies_of_atoms(self, data: Data) -> Tensor:
        return self.atom_energies(data.z.long(), *self.edges(data))

    def forward(self, data: Data) -> Tensor:
        """Return the float64 energy of each graph of a ``Data`` or ``Batch``."""
        energies = self._energies_of_atoms(data)
        if data.batch is None:
            return energies.sum(dim=0, keepdim=True)
        graphs = getattr(data, "num_graphs", None) or int(data.batch.max()) + 1
        return energies.new_zeros(graphs).index_add(0, data.batch, energies)
