"""Scoring a model of meshes on a labelled folder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from tqdm import tqdm

from ...datasets.mesh_folder import NO_LABEL, MeshFolder
from ..inference import finite, prepared
from ..mesh import MeshUNet
from .report import Comparison, Label, Report, Sample


def mesh_label(model: Any) -> Label:
    if not (classes := getattr(model, "info", {}).get("classes")):
        raise ValueError("This model has no names of classes, as 'train meshes' gives them")
    return Label("label", classes=tuple(classes))


def score_meshes(model: Any, label: Label, name: str, folder: Path, report: Report) -> None:
    """The folder's splits are its groups."""
    meshes = MeshFolder(folder)
    if meshes.per_vertex != isinstance(model, MeshUNet):
        found, wanted = ("vertex", "mesh") if meshes.per_vertex else ("mesh", "vertex")
        raise ValueError(
            f"{name} has a label for each {found}, and the model one for each {wanted}"
        )
    report.labels = [label]
    report.remarks += [f"{name}: {remark}" for remark in meshes.remarks]
    numbers = report.number_classes(name, label, meshes.classes)
    for index, path in enumerate(tqdm(meshes.paths, "Evaluating", leave=False, disable=None)):
        mesh, comparisons = meshes[index], {}
        try:
            predicted = _classify(model, mesh)
        except ValueError as error:
            report.failures.append(f"{path}: {error}")
            continue
        if (known := mesh.y.numpy() != NO_LABEL).any():
            comparisons[label] = Comparison(numbers[mesh.y.numpy()[known]], predicted[known])
        place = str(path.relative_to(folder.expanduser()))
        report.samples.append(Sample(name, index + 1, place, meshes.splits[index], comparisons))


@torch.no_grad()
def _classify(model: Any, mesh: Data) -> np.ndarray:
    scores = finite(model(prepared(model, Data(pos=mesh.pos, face=mesh.face))))
    return scores.argmax(dim=1).numpy(force=True)
