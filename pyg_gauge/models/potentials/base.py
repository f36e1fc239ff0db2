"""What all imported potentials share."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import psutil
import torch
from torch import Tensor
from torch_geometric.data import Data

from ...nn import ElementLinear, TabulatedConv
from .._exact import ExactBuffers
from .._lone_atoms import LoneAtoms, by_symbol
from ..atomistic import AtomisticModel

Exchange = Callable[[Tensor], Tensor]

_ALWAYS_FIT = 1000  # atoms
_ATOMS_PER_CUBIC_ANGSTROM = 0.07
_NUMBERS_PER_EDGE = 90


class Potential(AtomisticModel, ExactBuffers):
    """An energy in eV that is a sum over atoms. A subclass defines :meth:`atom_energies`.

    Attributes:
        reference: Each element's constant energy, by atomic number. It stays in float64.
        info: What it predicts, and the name of the file that it came from as ``"dataset"``.
    """

    reference: Tensor
    exact = ("reference",)

    def __init__(self, elements: Sequence[int], cutoff: float) -> None:
        super().__init__(elements, cutoff)
        self.register_buffer("reference", torch.zeros(len(self.species), dtype=torch.float64))
        self.lone_atoms: LoneAtoms | None = None
        self.info: dict[str, Any] = {
            "target": "energy",
            "unit": "eV",
            "forces": True,
            "periodic": True,
            "strict": False,
        }

    def set_lone_energies(self, energies: Mapping[Any, float] | None) -> None:
        """Give an atom without neighbours exactly its element's energy, if that is among these."""
        self.config.pop("lone_energies", None)
        self.lone_atoms = None
        if energies:
            self.config["lone_energies"] = named = by_symbol(energies)
            self.lone_atoms = LoneAtoms(named, self.cutoff).to(self.reference.device)

    def _with_references(
        self, learned: Tensor, z: Tensor, edge_index: Tensor, vectors: Tensor
    ) -> Tensor:
        energies = learned + self.reference.index_select(0, z)
        if self.lone_atoms is None:
            return energies
        return self.lone_atoms(energies, z, self.lone_atoms.loneliness(z, edge_index, vectors))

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

    def check_structure(self, data: Data) -> None:
        """Also refuse more atoms than there is memory for, before any neighbour is searched."""
        super().check_structure(data)
        if (atoms := len(data.z)) < _ALWAYS_FIT or not self.reference.is_cpu:
            return
        # What this process holds is as a rule the buffers of the last structure, which are reused.
        free = psutil.virtual_memory().available + psutil.Process().memory_info().rss
        if (needed := atoms * self.bytes_per_atom()) > free:
            raise ValueError(
                f"The forces on {atoms:,} atoms need about {needed / 1e9:.3g} GB of memory, and "
                f"{free / 1e9:.3g} GB are free. Use fewer atoms, or LAMMPS on several machines."
            )

    def bytes_per_atom(self) -> int:
        """About the peak memory of a force call, at the density of a typical solid."""
        layers = list(self.modules())
        features = sum(each.out_fields.dim for each in layers if isinstance(each, ElementLinear))
        sums = max(each.out_fields.dim for each in layers if isinstance(each, TabulatedConv))
        edges = _ATOMS_PER_CUBIC_ANGSTROM * 4 / 3 * math.pi * self.cutoff**3
        numbers = features + sums + _NUMBERS_PER_EDGE * edges
        return round(numbers * next(self.parameters()).element_size())

    def refine_tables(self) -> float:
        """Give the splines as many intervals as the radial functions need. Returns their error."""
        raise NotImplementedError

    def _energies_of_atoms(self, data: Data) -> Tensor:
        return self.atom_energies(data.z.long(), *self.edges(data))

    def forward(self, data: Data) -> Tensor:
        """Return the float64 energy of each graph of a ``Data`` or ``Batch``."""
        energies = self._energies_of_atoms(data)
        if data.batch is None:
            return self._placed(energies.sum(dim=0, keepdim=True), data)
        graphs = getattr(data, "num_graphs", None) or int(data.batch.max()) + 1
        return self._placed(energies.new_zeros(graphs).index_add(0, data.batch, energies), data)
