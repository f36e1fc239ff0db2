"""The QM9 benchmark."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..datasets import QM9
from ..models import MoleculeNet
from .task import Split, Task

_READOUTS = {"mu": "dipole", "r2": "extent", "homo": "mean", "lumo": "mean", "gap": "mean"}

# Test MAE after full GPU training, in the order of QM9.targets: table 3 of arXiv 2102.09844, and
# for PaiNN the comparison that Equiformer's authors present.
PUBLISHED = {
    "SchNet": (0.033, 0.235, 41, 34, 63, 0.073, 1.70, 14, 19, 14, 14, 0.033),
    "L1Net": (0.043, 0.088, 46, 35, 68, 0.354, 1.56, 13, 14, 14, 14, 0.031),
    "PaiNN": (0.012, 0.045, 28, 20, 46, 0.066, 1.28, 5.85, 5.83, 5.98, 7.35, 0.024),
}


class _Molecules:
    """Batches cut straight from the data set's flat arrays: a ``Data`` for each is too slow."""

    def __init__(self, dataset: QM9, column: int) -> None:
        self.z, self.pos = dataset._data.z.numpy(), dataset._data.pos.numpy()
        self.y, self.starts = dataset._data.y[:, column].numpy(), dataset.slices["z"].numpy()

    def collate(self, members: Tensor) -> Data:
        chosen = members.numpy()
        counts = self.starts[chosen + 1] - self.starts[chosen]
        batch = np.repeat(np.arange(len(chosen)), counts)
        atoms = np.arange(len(batch)) + (self.starts[chosen + 1] - counts.cumsum())[batch]
        arrays = {"z": self.z[atoms], "pos": self.pos[atoms], "y": self.y[chosen], "batch": batch}
        return Data(num_graphs=len(chosen), **{k: torch.from_numpy(v) for k, v in arrays.items()})

    def split(self, members: Tensor, model: MoleculeNet) -> Split:
        return Split(
            len(members), lambda positions: model.prepare(self.collate(members[positions]))
        )


def fit_reference(model: MoleculeNet, train: Data) -> float:
    """Set the elements' constant terms by least squares, and return the spread that is left."""
    counts = torch.zeros(len(train.y), len(model.elements), dtype=torch.float64)
    counts.index_put_((train.batch, model.species[train.z]), counts.new_ones(()), accumulate=True)
    atoms = counts.sum(dim=1, keepdim=True)
    if model.readout in ("dipole", "extent"):
        return 1.0
    design = counts / atoms if model.readout == "mean" else counts
    solution = torch.linalg.lstsq(design, train.y[:, None], driver="gelsd").solution[:, 0]
    model.reference[model.elements] = solution
    spread = float((train.y - design @ solution).std())
    model.scale.fill_(spread if model.readout == "mean" else spread / float(atoms.mean().sqrt()))
    return spread


def qm9_task(root: str | Path, target: str = "U0", seed: int = 0, **config: Any) -> Task:
    """One target on the usual split. ``config`` goes to :class:`~pyg_gauge.models.MoleculeNet`."""
    column = QM9.target_index(target)
    name, _, unit = QM9.targets[column]
    error_unit, factor = QM9.targets[column].error_unit
    dataset = QM9(root)
    molecules = _Molecules(dataset, column)
    members = dataset.get_idx_split()
    torch.manual_seed(seed)
    model = MoleculeNet(**{"readout": _READOUTS.get(name, "sum"), **config})
    splits = {key: molecules.split(each, model) for key, each in members.items()}
    train = molecules.collate(members["train"])
    spread = fit_reference(model, train)
    return Task(
        name=f"qm9-{name}",
        model=model,
        train=splits["train"],
        valid=splits["valid"],
        tests={"": splits["test"]},
        loss=lambda prediction, batch: (prediction - batch.y).abs().mean() / spread,
        metrics=lambda prediction, batch: {"mae": (prediction - batch.y).abs() * factor},
        units={"mae": error_unit},
        info={
            "dataset": "QM9",
            "target": name,
            "unit": unit,
            "max_heavy_atoms": int(train.batch[train.z > 1].bincount().max()),
        },
    )
