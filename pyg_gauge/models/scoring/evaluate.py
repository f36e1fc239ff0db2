from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..atomistic import AtomisticModel
from ..committee import members_of
from ..evaluator import open_model
from ..gridded.base import GriddedModel
from ..mesh import MeshClassifier, MeshUNet
from ..predict import twin_for_generated
from .atoms import AtomsScorer
from .keys import LabelOptions
from .meshes import mesh_label, score_meshes
from .report import Report


def evaluate(
    model: Any,
    sources: Any,
    energy: str | None = None,
    forces: str | None = None,
    stress: str | None = None,
    targets: str | Sequence[str] = (),
    classes: str | Sequence[str] = (),
    energy_unit: str | None = None,
    group_by: str = "config_type",
    head: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
) -> Report:
    """Compare a model's predictions with labels, as ``pyg-gauge evaluate`` does.

    Labels are read as by :class:`~pyg_gauge.datasets.AtomsDataset`, and by default under the keys
    that the model was trained with. A file or a record that fails does not stop the others, so
    look at the report's ``failures``.

    Args:
        model: A model of atoms or meshes, or what :func:`load_model` opens. A list of models of
            atoms is a committee.
        sources: A file, a list of files, or a list of ASE's ``Atoms``. For a model of meshes they
            are folders, as :class:`~pyg_gauge.datasets.MeshFolder` reads them.
        energy: The energy's key.
        forces: The key of its forces. ``""`` ignores them.
        stress: The same for stress.
        targets: Some of the model's other numbers, or a key for each of them.
        classes: The same for its categories.
        energy_unit: The unit of energies that do not state theirs.
        group_by: The key whose values divide each file into groups.
        head: As for :class:`Calculator`.
        device: The same.
        dtype: The same.
    """
    given, model = model, open_model(model, head, device, dtype)
    targets, classes = ([each] if isinstance(each, str) else [*each] for each in (targets, classes))
    options = LabelOptions(energy, forces, stress, targets, classes, energy_unit)
    score: Any
    if isinstance(members_of(model)[0], AtomisticModel):
        score = AtomsScorer(model, twin_for_generated(given, model), options, group_by)
    elif isinstance(model, GriddedModel):
        raise ValueError("A gridded model is scored by variable and lead, with evaluate_grid")
    elif not isinstance(model, MeshClassifier | MeshUNet):
        raise ValueError(f"{type(model).__name__} reads no files, so it cannot be evaluated on any")
    elif any(options):
        raise ValueError("The labels of meshes come from their folders and files, and have no keys")
    else:
        score = partial(score_meshes, model, mesh_label(model))
    report = Report()
    for name, source in _by_name(sources).items():
        try:
            score(name, source, report)
        except (OSError, ValueError) as error:
            report.failures.append(str(error))
    return report


def _by_name(sources: Any) -> dict[str, Any]:
    if isinstance(sources, str | Path) or hasattr(sources, "get_positions"):
        sources = [sources]
    if not (sources := list(sources)):
        raise ValueError("Expected one or more files or structures")
    if all(isinstance(each, str | Path) for each in sources):
        return {str(each): Path(each) for each in sources}
    if not all(hasattr(each, "get_positions") for each in sources):
        raise TypeError("Expected either paths or ASE's Atoms")
    return {"structures": sources}
