"""Many structures in a few long arrays, from which batches are cut without a ``Data`` for each."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data


@dataclass
class FlatStructures:
    """Arrays with a row for each atom or for each structure, and each structure's first atom."""

    of_atoms: dict[str, np.ndarray]
    of_structures: dict[str, np.ndarray]
    starts: np.ndarray  # ends with the number of atoms

    def single(self, number: int) -> Data:
        atoms = slice(self.starts[number], self.starts[number + 1])
        arrays = {key: array[atoms] for key, array in self.of_atoms.items()}
        arrays |= {key: array[number : number + 1] for key, array in self.of_structures.items()}
        return Data(**{key: torch.from_numpy(array.copy()) for key, array in arrays.items()})

    def collate(self, members: Tensor) -> Data:
        chosen = members.numpy()
        counts = self.starts[chosen + 1] - self.starts[chosen]
        batch = np.repeat(np.arange(len(chosen)), counts)
        atoms = np.arange(len(batch)) + (self.starts[chosen + 1] - counts.cumsum())[batch]
        arrays = {key: array[atoms] for key, array in self.of_atoms.items()}
        arrays |= {key: array[chosen] for key, array in self.of_structures.items()}
        tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
        return Data(num_graphs=len(chosen), batch=torch.from_numpy(batch), **tensors)
