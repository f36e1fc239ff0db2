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
from ._states import States, state_name
from .compositions import Span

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
        conditions: Those of ``"charge"`` and ``"spin"`` that it reads from the data too, with a
            whole number for each graph. The spin is the multiplicity.
    """

    species: Tensor
    config: dict[str, Any]
    conditions: tuple[str, ...] = ()
    _spans_of: tuple[Any, tuple[Span, ...]] = None, ()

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
        if self.conditions and all(name in data for name in self.conditions):
            self._state_numbers(self.conditions_of(data))

    def conditions_of(self, data: Data) -> Tensor:
        """The data's values of the model's ``conditions``, as ``[graphs, len(conditions)]``."""
        if missing := [name for name in self.conditions if name not in data]:
            raise ValueError(f"This model needs the '{missing[0]}' of each structure")
        columns = (torch.as_tensor(data[name], device=data.z.device) for name in self.conditions)
        return torch.stack([column.reshape(-1) for column in columns], dim=1)

    def check_composition(
        self, z: Tensor, batch: Tensor | None = None, conditions: Tensor | None = None
    ) -> None:
        """Raise a ``ValueError`` if training left the energy of a structure undetermined.

        The same goes for other outputs that are sums. Forces are not affected. A model whose
        ``info`` has no ``"compositions"`` accepts everything.

        Args:
            z: Atomic numbers, ``[N]``.
            batch: Each atom's structure, if there are several.
            conditions: As for :meth:`atom_energies`. Without them, only formulas are checked.
        """
        if not self._spans() or not len(z):
            return
        z = torch.as_tensor(z).long()
        self.check_structure(Data(z=z, pos=torch.empty(len(z), 3)))
        batch = torch.zeros_like(z) if batch is None else torch.as_tensor(batch)
        graphs = int(batch.max()) + 1
        if conditions is not None:
            conditions = conditions.new_zeros(graphs, conditions.size(1)).index_copy(
                0, batch, conditions
            )
        self._refuse_unplaced(self.count(z, batch, graphs, conditions))

    def count(
        self, z: Tensor, batch: Tensor, graphs: int, conditions: Tensor | None = None
    ) -> Tensor:
        """Each graph's atoms of each element, then a 1 for its state unless that is the first."""
        places = batch * len(self.elements) + self.species.to(z.device).index_select(0, z)
        counts = z.new_zeros(graphs * len(self.elements), dtype=torch.float64)
        counts = counts.index_add(0, places, counts.new_ones(z.size(0)))
        counts = counts.view(graphs, len(self.elements))
        if conditions is None or not self.conditions:
            return counts
        others = torch.arange(1, len(self.state_names), device=z.device)
        return torch.cat([counts, (self._state_numbers(conditions)[:, None] == others).double()], 1)

    @property
    def state_names(self) -> list[str]:
        """The combinations of the ``conditions`` that it accepts, in words."""
        states: States | None = getattr(self, "states", None)
        return [] if states is None else [state_name(each) for each in states.known]

    def atom_outputs(self, data: Data) -> dict[str, Tensor]:
        """The labels for each atom that it learned, by key, as ``[N]`` or ``[N, 3]``."""
        return {}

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

        A model with ``conditions`` also takes those, as ``[N, len(conditions)]``, and each atom's
        structure as ``batch`` if there are several. The atoms share their state's energy equally.
        """
        raise NotImplementedError(f"{type(self).__name__} gives no energies of atoms")

    @property
    def sums_atom_energies(self) -> bool:
        """Whether :meth:`atom_energies` says it all. A user's ``forward`` may add other terms."""
        origin = self.forward.__module__  # torch's, if there is only atom_energies
        is_defined = type(self).atom_energies is not AtomisticModel.atom_energies
        return is_defined and origin.startswith(("pyg_gauge.", "torch."))

    def element_pairs(self, z: Tensor, batch: Tensor | None = None) -> Tensor | None:
        """The kinds of pair in these structures, if the model has radial tables for each kind.

        Such a model's :meth:`atom_energies` takes them as ``pairs``, and can then be replayed.
        """
        return None

    def _state_numbers(self, conditions: Tensor) -> Tensor | Any:
        states: States | None = getattr(self, "states", None)
        return None if states is None else states.numbers(conditions)

    def _spans(self) -> tuple[Span, ...]:
        entries = getattr(self, "info", {}).get("compositions")
        if entries is not self._spans_of[0]:
            spans = tuple(Span(each, self.elements, self.state_names) for each in entries or ())
            self._spans_of = entries, spans
        return self._spans_of[1]

    def _refuse_unplaced(self, counts: Tensor) -> None:
        for span in self._spans():
            if (excluded := span.excludes(counts)).any():
                raise ValueError(span.refusal(counts[excluded][0]))

    def _placed(self, outputs: Tensor, data: Data) -> Tensor:
        """In evaluation mode, refuse the outputs that training left undetermined.

        They are NaN instead if forces are being taken, which are right, or if a trace is made.
        """
        if self.training or not self._spans():
            return outputs
        z, graphs = data.z.long(), outputs.size(0)
        batch = torch.zeros_like(z) if data.batch is None else data.batch
        counts = self.count(z, batch, graphs, self.conditions_of(data) if self.conditions else None)
        if not (is_traced() or data.pos.requires_grad):
            self._refuse_unplaced(counts)
            return outputs
        marks = counts.new_zeros(graphs, outputs.size(1) if outputs.dim() == 2 else 1)
        for span in self._spans():
            marks[:, span.output].masked_fill_(span.excludes(counts), torch.nan)
        shape = outputs.shape if outputs.dim() == 2 else (graphs, *[1] * (outputs.dim() - 1))
        return outputs + marks.view(shape)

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
