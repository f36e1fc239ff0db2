"""What all models of atoms share: their elements, and finding their own neighbours."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from .._expect import expect
from .._private import in_func_transform, is_traced
from ..elements import MAX_ATOMIC_NUMBER, symbol
from ..geometry import edge_vectors, find_neighbors

Exchange = Callable[[Tensor], Tensor]


class Edges(NamedTuple):
    index: Tensor  # type: ignore[assignment]  # [2, E]
    vectors: Tensor  # [E, 3], in the dtype of the positions


class AtomisticModel(torch.nn.Module):
    """A model of ``z`` and ``pos``, and of ``cell`` and ``pbc`` if they are there.

    Attributes:
        elements: The atomic numbers that it accepts, rising.
        cutoff: The range of one layer in Å.
        species: Each atomic number's place among the ``elements``, or -1.
        config: The arguments that build it again.
    """

    species: Tensor
    config: dict[str, Any]

    def __init__(self, elements: Sequence[int], cutoff: float) -> None:
        super().__init__()
        self.elements, self.cutoff = sorted(set(map(int, elements))), cutoff
        if not self.elements or not 1 <= self.elements[0] <= self.elements[-1] <= MAX_ATOMIC_NUMBER:
            raise ValueError(f"Expected atomic numbers from 1 to {MAX_ATOMIC_NUMBER}: {elements}")
        species = torch.full((MAX_ATOMIC_NUMBER + 1,), -1)
        species[self.elements] = torch.arange(len(self.elements))
        self.register_buffer("species", species, persistent=False)

    def check_structure(self, data: Data) -> None:
        """Raise a ``ValueError`` for atoms that this model cannot take."""
        z, count = data.z, len(data.pos)
        if z.shape != (count,):
            raise ValueError(f"Expected 'z' of shape [{count}], got {list(z.shape)}")
        if unknown := sorted(set(z.tolist()).difference(self.elements)):
            names, known = (", ".join(map(symbol, each)) for each in (unknown, self.elements))
            raise ValueError(f"Unknown element {names}: this model only knows {known}")

    def prepare(self, data: Data) -> Data:
        """Check the atoms and find their neighbours, in a shallow copy of ``data``.

        ``forward`` does this itself. Doing it first, on the CPU, keeps a GPU from waiting and lets
        the call be replayed. If the atoms or the cell change later, ``forward`` searches again.
        """
        self.check_structure(data)
        data, lattice = copy.copy(data), (data.get("cell"), data.get("pbc"))
        found = find_neighbors(data.pos, self.cutoff, data.batch, *lattice)
        data["neighbor_index"], data["neighbor_shift"] = found
        data["neighbor_inputs"] = self._search_inputs(data)
        return data

    def edges(self, data: Data) -> Edges:
        """The edges of ``data``, prepared or not, with gradients for ``pos`` and ``cell``."""
        data = self._with_current_neighbors(data)
        index, lattice = data.neighbor_index, (data.get("neighbor_shift"), data.get("cell"))
        return Edges(index, edge_vectors(data.pos, index, *lattice, data.batch))

    def atom_energies(
        self, z: Tensor, edge_index: Tensor, vectors: Tensor, exchange: Exchange | None = None
    ) -> Tensor:
        """Each atom's energy in eV and float64, with its element's reference energy.

        Args:
            z: Atomic numbers, ``[N]``.
            edge_index: All pairs within the cutoff, ``[2, E]``.
            vectors: Each sender's position minus its receiver's, ``[E, 3]``.
            exchange: Gets the features that depend on messages, before they are sent on. It fills
                the rows of atoms that another process owns.
        """
        raise NotImplementedError(f"{type(self).__name__} gives no energies of atoms")

    def element_pairs(self, z: Tensor, batch: Tensor | None = None) -> Tensor | None:
        """The kinds of pair in these structures, if the model has radial tables for each kind.

        Such a model's :meth:`atom_energies` takes them as ``pairs``, and can then be replayed.
        """
        return None

    def _search_inputs(self, data: Data) -> Tensor:
        """All that the neighbours depend on, in a row for each atom, which batches like pos."""
        rows = torch.constant_pad_nd(data.pos.detach(), (0, 1), self.cutoff)
        if (cell := data.get("cell")) is None:
            return rows
        cell = cell.detach().reshape(-1, 3, 3).to(rows)
        cell = (cell * data.pbc.reshape(-1, 3, 1) if "pbc" in data else cell).flatten(1)
        of_atoms = cell[:1].expand(len(rows), -1) if data.batch is None else cell[data.batch]
        return torch.cat([rows, of_atoms], dim=1)

    def _with_current_neighbors(self, data: Data) -> Data:
        if "neighbor_inputs" not in data:
            return self.prepare(data)
        before, now = data.neighbor_inputs, self._search_inputs(data)
        if before.shape != now.shape:
            return self.prepare(data)
        unchanged = (before == now).all()
        if now.is_cpu and (not is_traced() or in_func_transform()):
            return data if unchanged else self.prepare(data)
        expect(unchanged, "The atoms have changed since model.prepare. Call it again")
        return data
