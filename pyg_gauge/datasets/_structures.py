"""One molecule or crystal, as every reader hands it on."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch_geometric.data import Data


class Structure(NamedTuple):
    arrays: dict[str, np.ndarray]  # z and pos, and cell and pbc if it is periodic
    notes: list[str]
    labels: dict[str, Any]

    @classmethod
    def of(cls, z: Any, pos: Any, cell: Any = None, pbc: Any = True) -> Self:
        """Copies, shaped as in a ``Data``. A cell without periodic axes is dropped."""
        arrays = {"z": np.array(z, np.int64), "pos": np.array(pos, np.float64, order="C")}
        if arrays["pos"].shape != (*arrays["z"].shape, 3):
            raise ValueError("Expected one position in 3D for each atomic number")
        if cell is not None and (flags := np.full((1, 3), pbc, bool)).any():
            arrays |= {"cell": np.array(cell, np.float64).reshape(1, 3, 3), "pbc": flags}
        return cls(arrays, [], {})

    def to_data(self) -> Data:
        return Data(**{key: torch.from_numpy(array) for key, array in self.arrays.items()})


# A name, and a function that parses the molecule or raises ValueError.
Entries = Iterator[tuple[str, Callable[[], Structure]]]
