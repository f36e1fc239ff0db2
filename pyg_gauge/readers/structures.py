"""One molecule or crystal, as every reader hands it on."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch_geometric.data import Data

GUESSED = "elements guessed from the atoms' names"
PARTIAL = "A site has an occupancy of {}. Give one ordered structure."


@dataclass
class Structure:
    arrays: dict[str, np.ndarray]  # z and pos, and cell and pbc if it is periodic
    notes: list[str] = field(default_factory=list)
    labels: dict[str, Any] = field(default_factory=dict)  # a ValueError for one that is unusable
    per_atom: Collection[str] = ()  # the labels that have a row for each atom
    charge: float = 0
    may_lack_hydrogens: bool = False
    box: np.ndarray | None = None  # a cell without periodic axes

    @classmethod
    def of(cls, z: Any, pos: Any, cell: Any = None, pbc: Any = True, **fields: Any) -> Self:
        """Copies, shaped as in a ``Data``. A cell without periodic axes is only a ``box``."""
        arrays = {"z": np.array(z, np.int64), "pos": np.array(pos, np.float64, order="C")}
        if not arrays["z"].size or arrays["pos"].shape != (*arrays["z"].shape, 3):
            raise ValueError("Expected one or more atoms, each with a position in 3D")
        if cell is not None and (flags := np.full((1, 3), pbc, bool)).any():
            arrays |= {"cell": np.array(cell, np.float64).reshape(1, 3, 3), "pbc": flags}
        elif cell is not None and np.any(cell):
            fields["box"] = np.array(cell, np.float64).reshape(3, 3)
        fields.setdefault("may_lack_hydrogens", "cell" not in arrays)
        return cls(arrays, **fields)

    def to_data(self) -> Data:
        return Data(**{key: torch.from_numpy(array) for key, array in self.arrays.items()})


# A name, and a function that parses the molecule or raises ValueError.
Entries = Iterator[tuple[str, Callable[[], Structure]]]


def gather(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Labels by key. One that is given twice with different values cannot be used."""
    labels: dict[str, Any] = {}
    for key, value in pairs:
        if key in labels and not np.array_equal(labels[key], value):
            value = ValueError(f"The key '{key}' is repeated with different values")
        labels[key] = value
    return labels
