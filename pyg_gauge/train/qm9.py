"""The QM9 benchmark."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..datasets import QM9
from ..datasets._flat import FlatStructures
from ..datasets.qm9 import Target
from ..models import MoleculeNet
from ._structures import PROPERTY_MODEL, structure_split
from .references import calibrate
from .task import Recipe, Task, fingerprint

TENSOR = Target("polarizability", "", "a0^3")
_READOUTS = {
    "mu": "dipole",
    "r2": "multipole_extent",
    **dict.fromkeys(["homo", "lumo", "gap"], "attention"),
    TENSOR.name: "tensor",
}

# Test MAE after full GPU training, in the order of QM9.targets: table 3 of arXiv 2102.09844, and
# for PaiNN the comparison that Equiformer's authors present.
PUBLISHED = {
    "SchNet": (0.033, 0.235, 41, 34, 63, 0.073, 1.70, 14, 19, 14, 14, 0.033),
    "L1Net": (0.043, 0.088, 46, 35, 68, 0.354, 1.56, 13, 14, 14, 14, 0.031),
    "PaiNN": (0.012, 0.045, 28, 20, 46, 0.066, 1.28, 5.85, 5.83, 5.98, 7.35, 0.024),
}


def qm9_task(root: str | Path, target: str = "U0", seed: int = 0, **config: Any) -> Task:
    """One target on the usual split. ``config`` goes to :class:`~pyg_gauge.models.MoleculeNet`.

    The target ``"polarizability"`` is the whole tensor, which learns from its eigenvalues.
    """
    is_tensor = str(target).lower() == TENSOR.name
    chosen = TENSOR if is_tensor else QM9.targets[QM9.target_index(target)]
    error_unit, factor = chosen.error_unit
    dataset = QM9(root)
    z, members = dataset._data.z, dataset.get_idx_split()
    y = dataset.principal_polarizabilities() if is_tensor else dataset._data.y
    molecules = FlatStructures(
        {"z": z.numpy(), "pos": dataset._data.pos.numpy()},
        {"y": (y if is_tensor else y[:, [QM9.target_index(target)]]).numpy()},
        dataset.slices["z"].numpy(),
    )
    torch.manual_seed(seed)
    model = MoleculeNet(
        **{"readout": _READOUTS.get(chosen.name, "sum"), **PROPERTY_MODEL, **config}
    )
    train = molecules.collate(members["train"])
    (fit,) = calibrate(model, lambda: [train])
    content = fingerprint(*molecules.of_atoms.values(), *molecules.of_structures.values())
    splits = {
        key: structure_split(molecules, each, model, content) for key, each in members.items()
    }

    def errors(prediction: Tensor, batch: Data) -> Tensor:
        values = torch.linalg.eigvalsh(prediction) if is_tensor else prediction[:, None]
        return (values - batch.y).abs()

    recipe = Recipe(
        {"seed": seed}, config.keys(), lambda stored: qm9_task(root, target, seed, **stored)
    )
    return Task(
        name=f"qm9-{chosen.name}",
        model=model,
        train=splits["train"],
        valid=splits["valid"],
        tests={"": splits["test"]},
        loss=lambda prediction, batch: errors(prediction, batch).mean() / fit.spread,
        metrics=lambda prediction, batch: {"mae": errors(prediction, batch) * factor},
        units={"mae": error_unit},
        batch_size=64,
        learning_rate=5e-3,
        optimizer="soap",
        info={
            "dataset": "QM9",
            "target": chosen.name,
            "unit": chosen.unit,
            "max_heavy_atoms": int(train.batch[train.z > 1].bincount().max()),
        },
    ).built_by(recipe)
