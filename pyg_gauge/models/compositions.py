"""Which compositions a model's constants for the elements can place.

Ethanol alone fixes only 2 C + 6 H + O, so the energy of methanol is arbitrary. A sum is determined
for exactly those compositions that are linear combinations of the ones in training.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..elements import atomic_number, symbol

_TOLERANCE = 1e-7  # beside the counts, which are whole numbers


def formula(counts: Mapping[str, float]) -> str:
    """In Hill's order, from counts by symbol. Other keys are left out."""
    first = ["C", "H"] if counts.get("C") else []
    names = [*first, *sorted(name for name in counts if atomic_number(name) and name not in first)]
    return "".join(
        name + (f"{counts[name]:.0f}" if counts[name] != 1 else "")
        for name in names
        if counts.get(name)
    )


def _list_formulas(compositions: Sequence[Mapping[str, float]]) -> str:
    names = list(dict.fromkeys(filter(None, map(formula, compositions))))
    return ", ".join(names[:6]) + (" and others" if names[6:] else "")


def unspanned(rows: Tensor) -> Tensor:
    """An orthonormal basis, as columns, of the directions in which the rows have no part."""
    _, sizes, directions = torch.linalg.svd(rows.double())
    return directions[int((sizes > 1e-9 * sizes[:1]).sum()) :].T


def lie_outside(counts: Tensor, free: Tensor) -> Tensor:
    """Which rows have a part along the directions that :func:`unspanned` gave."""
    return (counts @ free).square().sum(dim=1) > _TOLERANCE**2 * counts.square().sum(dim=1)


class Span:
    """The compositions for which one output is determined.

    Args:
        entry: One of a model's ``info["compositions"]``. It has the number of the ``output``, its
            ``target``, a ``basis`` of compositions as counts by symbol, and the symbols of the
            ``lone`` atoms that have a reference. A composition may also count a state.
        elements: The model's atomic numbers.
        states: The names of its states. The first has no offset, and so is never counted.
    """

    def __init__(
        self, entry: Mapping[str, Any], elements: Sequence[int], states: Sequence[str]
    ) -> None:
        self.entry, self.output = entry, entry["output"]
        self.symbols, self.states = [symbol(z) for z in elements], states
        names = [*self.symbols, *states[1:]]
        rows = [[each.get(name, 0) for name in names] for each in entry["basis"]]
        basis = torch.tensor(rows, dtype=torch.float64).reshape(-1, len(names))
        self._free = {len(names): unspanned(basis)}
        self._free[len(elements)] = unspanned(basis[:, : len(elements)])
        self._lone = basis.new_tensor([name in entry["lone"] for name in self.symbols])

    def excludes(self, counts: Tensor) -> Tensor:
        """For rows that count each element, and perhaps each state but the first."""
        atoms = counts[:, : len(self.symbols)]
        is_lone = (atoms.sum(dim=1) == 1) & ((atoms * self._lone.to(counts)).sum(dim=1) == 1)
        return lie_outside(counts, self._free[counts.size(1)].to(counts)) & ~is_lone

    @property
    def limit(self) -> str:
        """What the training data leave open, and what to do about it."""
        if not self._free[len(self.symbols)].size(1):
            return (
                "the training data do not fix the offset of every charge and spin. Train on bound "
                "structures in each."
            )
        remedy = "Train on more varied compositions"
        if self.entry.get("is_energy"):
            remedy += ", or give the energies of lone atoms, in the training file or with --e0s"
        return (
            "the training data fix the elements' shares only for combinations of "
            f"{_list_formulas(self.entry['basis'])}. {remedy}."
        )

    def refusal(self, counts: Tensor) -> str:
        """Why a row is excluded."""
        numbers = counts.tolist()
        name = formula(dict(zip(self.symbols, numbers, strict=False)))
        if others := numbers[len(self.symbols) :]:
            name += f" with {self.states[others.index(1) + 1 if any(others) else 0]}"
        return f"The model cannot place the {self.entry['target']} of {name}: {self.limit}"
