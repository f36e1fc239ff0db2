"""A user's own module as a potential, with neighbours and reference energies."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from ._exact import ExactBuffers
from ._lone_atoms import LoneAtoms, by_symbol
from .atomistic import AtomisticModel, Edges

_USUAL_CUTOFF = 5.0  # Å


class OwnPotential(AtomisticModel, ExactBuffers):
    """The energy of your own module, plus a constant for each atom.

    :func:`~pyg_gauge.train.atoms_task` makes one from its ``model``, and :func:`load_model` from
    its ``module``.

    Args:
        module: Maps a ``Data`` to one energy for each graph. The data has ``z``, ``pos``,
            ``batch`` and ``num_graphs``, the ``edge_index`` and ``edge_geom`` of all pairs within
            the cutoff, and ``cell`` and ``pbc`` if the structures do, in the module's dtype. An
            ``AtomisticModel`` may define only ``atom_energies``.
        elements: The atomic numbers that it accepts.
        cutoff: In Å. By default it is the module's ``cutoff``, or else 5.
        inputs: Pass these attributes in place of the data, such as ``("z", "pos", "batch")`` for
            PyG's SchNet.
        lone_energies: By element, the energy of an atom without neighbours.

    Attributes:
        reference: Each element's constant energy, by atomic number. It stays in float64.
    """

    reference: Tensor
    lone_z: Tensor
    exact = ("reference",)

    def __init__(
        self,
        module: torch.nn.Module,
        elements: Sequence[int],
        cutoff: float | None = None,
        inputs: Sequence[str] = (),
        lone_energies: Mapping[Any, float] | None = None,
    ) -> None:
        super().__init__(elements, cutoff or cutoff_of(module))
        if next(module.parameters(), None) is None:
            raise ValueError(f"{type(module).__name__} has no parameters")
        self.module, self.inputs = module, tuple(inputs)
        energies = by_symbol(lone_energies or {})
        self.config = {
            "elements": self.elements,
            "cutoff": self.cutoff,
            "inputs": list(inputs),
            "lone_energies": energies,
        }
        self.register_buffer("reference", torch.zeros(len(self.species), dtype=torch.float64))
        self.register_buffer("lone_z", torch.tensor(self.elements), persistent=False)
        self.lone_atoms = LoneAtoms(energies, self.cutoff) if energies else None

    def forward(self, data: Data) -> Tensor:
        """Return the float64 energy of each graph of a ``Data`` or ``Batch``."""
        z, edges = data.z.long(), self.edges(data)
        batch = torch.zeros_like(z) if data.batch is None else data.batch
        graphs = 1 if data.batch is None else getattr(data, "num_graphs", 0) or int(batch.max()) + 1
        lattice = {key: data[key] for key in ("cell", "pbc") if key in data}
        energies = self._call_module(z, data.pos, batch, graphs, edges, **lattice)
        constants = self.reference.index_select(0, z)
        if self.lone_atoms is not None:
            loneliness = self.lone_atoms.loneliness(z, *edges)
            unbound = self._of_lone_atoms(data.pos).index_select(0, self.species[z])
            constants = self.lone_atoms(constants, z, loneliness) - unbound * loneliness
        return self._placed(energies.index_add(0, batch, constants), data)

    def _of_lone_atoms(self, like: Tensor) -> Tensor:
        """What the module says of each element without neighbours."""
        z, count = self.lone_z, len(self.elements)
        edges = Edges(z.new_zeros(2, 0), like.new_zeros(0, 3))
        batch = torch.arange(count, device=z.device)
        return self._call_module(z, like.new_zeros(count, 3), batch, count, edges)

    def _call_module(
        self, z: Tensor, pos: Tensor, batch: Tensor, graphs: int, edges: Edges, **lattice: Tensor
    ) -> Tensor:
        module = self.module
        if isinstance(module, AtomisticModel) and module.sums_atom_energies:
            of_atoms = module.atom_energies(z, *edges).double()
            return of_atoms.new_zeros(graphs).index_add(0, batch, of_atoms)
        dtype = next(module.parameters()).dtype
        geometry = {"pos": pos, "edge_geom": edges.vectors} | lattice
        geometry = {key: each if key == "pbc" else each.to(dtype) for key, each in geometry.items()}
        data = Data(z=z, batch=batch, num_graphs=graphs, edge_index=edges.index, **geometry)
        energies = module(*[data[name] for name in self.inputs] or [data])
        if not isinstance(energies, Tensor) or energies.numel() != graphs:
            found = getattr(energies, "shape", type(energies).__name__)
            raise ValueError(
                f"{type(module).__name__} must return one energy for each of {graphs} graphs, but "
                f"gave {found}. Sum over each graph's atoms by 'batch'."
            )
        return energies.reshape(-1).double()


def cutoff_of(module: torch.nn.Module) -> float:
    cutoff = getattr(module, "cutoff", None)
    return float(cutoff) if isinstance(cutoff, int | float) else _USUAL_CUTOFF
