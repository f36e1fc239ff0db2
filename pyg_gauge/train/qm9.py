"""The QM9 benchmark."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from .._private import collated
from ..datasets import QM9
from ..datasets._flat import FlatStructures
from ..datasets.qm9 import Target
from ..models import MoleculeNet, load_model
from ._defaults import PROPERTY_MODEL
from ._generated_geometry import generated_splits
from ._structures import Survey, structure_split
from .references import calibrate
from .task import Recipe, Task, fingerprint

TENSOR = Target("polarizability", "", "a0^3")
_READOUTS = {
    "mu": "dipole",
    "r2": "multipole_extent",
    **dict.fromkeys(["homo", "lumo", "gap"], "attention"),
    TENSOR.name: "tensor",
}
_ENERGIES = "U0", "U", "H", "G"

# Test MAE after full GPU training, in the order of QM9.targets: table 3 of arXiv 2102.09844, and
# for PaiNN the comparison that Equiformer's authors present.
PUBLISHED = {
    "SchNet": (0.033, 0.235, 41, 34, 63, 0.073, 1.70, 14, 19, 14, 14, 0.033),
    "L1Net": (0.043, 0.088, 46, 35, 68, 0.354, 1.56, 13, 14, 14, 14, 0.031),
    "PaiNN": (0.012, 0.045, 28, 20, 46, 0.066, 1.28, 5.85, 5.83, 5.98, 7.35, 0.024),
}


def qm9_task(
    root: str | Path,
    target: str = "U0",
    seed: int = 0,
    geometry: str = "dft",
    fine_tune: str | Path | None = None,
    **config: Any,
) -> Task:
    """One target on the usual split.

    Args:
        root: The folder of :class:`~pyg_gauge.datasets.QM9`.
        target: Its name. ``"polarizability"`` is the whole tensor, which learns from its
            eigenvalues.
        seed: Chooses the first weights.
        geometry: ``"dft"``, or ``"rdkit"`` for the geometries that SMILES get in predictions.
        fine_tune: A saved or shipped model of the same target, to start from.
        config: Goes to :class:`~pyg_gauge.models.MoleculeNet`.
    """
    if geometry not in ("dft", "rdkit"):
        raise ValueError(f"'geometry' must be 'dft' or 'rdkit', got {geometry!r}")
    is_tensor = str(target).lower() == TENSOR.name
    chosen = TENSOR if is_tensor else QM9.targets[QM9.target_index(target)]
    error_unit, factor = chosen.error_unit
    dataset = QM9(root)
    data, members = collated(dataset), dataset.get_idx_split()
    y = dataset.principal_polarizabilities() if is_tensor else data.y[:, [QM9.target_index(target)]]
    molecules = FlatStructures(
        {"z": data.z.numpy(), "pos": data.pos.numpy()},
        {"y": y.numpy()},
        dataset.slices["z"].numpy(),
    )
    source = None if fine_tune is None else _source(fine_tune, chosen.name, config)
    is_energy = chosen.name in _ENERGIES
    defaults = {"readout": _READOUTS.get(chosen.name, "sum"), "repulsion": is_energy}
    defaults |= PROPERTY_MODEL
    torch.manual_seed(seed)
    model = MoleculeNet(**(defaults if source is None else source.config) | config)
    survey = Survey(molecules, members["train"])
    (fit,) = calibrate(model, survey.batches)
    options: dict[str, Any] = {"seed": seed}
    if source is not None:
        model.load_state_dict(source.state_dict())
        options["fine_tune"] = fingerprint(*source.state_dict().values())
    if geometry == "rdkit":
        splits = generated_splits(dataset, y, model)
    else:
        content = fingerprint(*molecules.of_atoms.values(), *molecules.of_structures.values())
        splits = {
            key: structure_split(molecules, each, model, content) for key, each in members.items()
        }

    def errors(prediction: Tensor, batch: Data) -> Tensor:
        values = torch.linalg.eigvalsh(prediction) if is_tensor else prediction[:, None]
        return (values - batch.y).abs()

    def rebuild(stored: dict[str, Any]) -> Task:
        return qm9_task(root, target, seed, geometry, fine_tune, **({} if source else stored))

    return Task(
        name=f"qm9-{chosen.name}" + ("-rdkit" if geometry == "rdkit" else ""),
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
            "geometry": "generated" if geometry == "rdkit" else "given",
            "max_heavy_atoms": survey.max_heavy_atoms,
        },
    ).built_by(Recipe(options, config.keys(), rebuild))


def _source(name: str | Path, target: str, config: dict[str, Any]) -> Any:
    source = load_model(name)
    if (source.info.get("dataset"), source.info.get("target")) != ("QM9", target):
        raise ValueError(f"{name} is no model of QM9's {target}")
    if config:
        raise ValueError(f"A fine-tuned model keeps its shape, so '{next(iter(config))}' is fixed")
    return source
