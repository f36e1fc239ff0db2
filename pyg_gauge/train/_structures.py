"""What the tasks on molecules and crystals share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..datasets._flat import FlatStructures
from ..models.atomistic import AtomisticModel
from .task import Split, fingerprint

_ATOMS_IN_A_PASS = 4096


@dataclass
class _Masked(FlatStructures):
    """Collates with NaN for some labels, since the arrays may be files that we only read."""

    hidden: dict[str, np.ndarray]

    def collate(self, members: Tensor) -> Data:
        batch = super().collate(members)
        for key, table in self.hidden.items():
            hidden = torch.from_numpy(table[members.numpy()])
            batch[key][hidden[batch.batch] if key in self.of_atoms else hidden] = torch.nan
        return batch


def hide(structures: FlatStructures, tables: dict[str, np.ndarray]) -> FlatStructures:
    """Make labels missing. A table has a row for each structure, and columns as its label has."""
    hidden = dict(structures.hidden) if isinstance(structures, _Masked) else {}
    for key, table in tables.items():
        if table.any():
            hidden[key] = table | hidden.get(key, False)
    return _Masked(structures.of_atoms, structures.of_structures, structures.starts, hidden)


def structure_split(
    structures: FlatStructures, members: Tensor, model: AtomisticModel, content: str
) -> Split:
    """``content`` identifies the structures and their labels."""
    return Split(
        len(members),
        lambda rows: model.prepare(structures.collate(members[rows])),
        fingerprint(content, members),
    )


def _mean_atoms(structures: FlatStructures, members: Tensor) -> float:
    starts = structures.starts
    return float((starts[members.numpy() + 1] - starts[members.numpy()]).mean())


def batches_of(structures: FlatStructures, members: Tensor) -> Iterator[Data]:
    size = math.ceil(_ATOMS_IN_A_PASS / _mean_atoms(structures, members))
    return map(structures.collate, members.split(size))


class Survey:
    """What one pass over some structures shows."""

    def __init__(self, structures: FlatStructures, members: Tensor) -> None:
        self._structures, self._members = structures, members
        self.atoms = _mean_atoms(structures, members)
        elements, squares, components = set(), 0.0, 0
        self.max_heavy_atoms, self.periodic = 0, False
        for batch in self.batches():
            elements |= set(batch.z.unique().tolist())
            heavy = batch.batch[batch.z > 1].bincount(minlength=1)
            self.max_heavy_atoms = max(self.max_heavy_atoms, int(heavy.max()))
            self.periodic |= "pbc" in batch and bool(batch.pbc.any())
            if "forces" in batch:
                squares += float(batch.forces.square().nansum())
                components += int(batch.forces.isfinite().sum())
        self.elements = sorted(elements)
        # Relaxed structures have no forces to speak of, but still a scale.
        self.force_size = max((squares / components) ** 0.5, 0.1) if components else None

    def batches(self) -> Iterator[Data]:
        return batches_of(self._structures, self._members)
