"""Classifying and segmenting meshes: SHREC11, and users' own."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.utils import scatter

from ..datasets import SHREC11, MeshFolder
from ..geometry.icosahedral import draw_rotations
from ..models import MeshClassifier, MeshUNet
from .task import Split, Task


def _hold_out(meshes: Sequence[Data], per_vertex: bool) -> tuple[list[Data], list[Data]]:
    """The rest, and a fixed random eighth of each class that has two meshes or more."""
    groups = defaultdict(list)
    for number in np.random.default_rng(0).permutation(len(meshes)):
        groups[0 if per_vertex else int(meshes[number].y)].append(meshes[number])
    rest, held = [], []
    for members in groups.values():
        count = max(len(members) // 8, int(len(members) > 1))
        held += members[:count]
        rest += members[count:]
    if not held:
        raise ValueError("There are too few meshes to hold any out: give three or more of a class")
    return rest, held


def _metrics(scores: Tensor, batch: Batch) -> dict[str, Tensor]:
    values = {
        "loss": torch.nn.functional.cross_entropy(scores, batch.y, reduction="none"),
        "accuracy": 100.0 * (scores.argmax(dim=1) == batch.y),
    }
    if len(scores) == batch.num_graphs:
        return values
    return {
        name: scatter(each, batch.batch, 0, batch.num_graphs, "mean")
        for name, each in values.items()
    }


def _task(name: str, model: Any, parts: Sequence[Sequence[Data]], classes: list[str]) -> Task:
    def split(meshes: Sequence[Data]) -> Split:
        prepared = [model.prepare(Data(pos=mesh.pos, face=mesh.face, y=mesh.y)) for mesh in meshes]
        return Split(
            len(prepared),
            lambda positions: Batch.from_data_list([prepared[n] for n in positions.tolist()]),
        )

    train, valid, test = map(split, parts)
    vertices = np.mean([mesh.num_nodes for mesh in parts[0]])
    return Task(
        name=name,
        model=model,
        train=train,
        valid=valid,
        tests={"": test},
        loss=lambda scores, batch: torch.nn.functional.cross_entropy(
            scores, batch.y, label_smoothing=0.1
        ),
        metrics=_metrics,
        units={"loss": "nats", "accuracy": "%"},
        batch_size=int(np.clip(100_000 // vertices, 2, 16)),
        weight_decay=0.05,
        info={"classes": classes},
    )


def shrec11_task(root: str | Path, seed: int = 0, **config: Any) -> Task:
    """An eighth of the training meshes validates. Only the test meshes are rotated, at random."""
    train, test = SHREC11(root), list(SHREC11(root, train=False))
    for mesh, rotation in zip(
        test, draw_rotations("random", len(test), np.random.default_rng(seed)), strict=True
    ):
        mesh.pos = mesh.pos @ rotation.T
    torch.manual_seed(seed)
    model = MeshClassifier(len(train.classes), **config)
    return _task("shrec11", model, [*_hold_out(list(train), False), test], train.classes)


def meshes_task(folder: str | Path, seed: int = 0, **config: Any) -> Task:
    """A :class:`~pyg_gauge.datasets.MeshFolder`. A split that it lacks is taken from training."""
    dataset = MeshFolder(folder)
    if len(dataset.classes) < 2:
        raise ValueError(f"{folder} has only the label {dataset.classes}")
    parts = defaultdict(list)
    for mesh, split in zip(dataset, dataset.splits, strict=True):
        parts[split or "train"].append(mesh)
    for missing in (name for name in ("test", "valid") if not parts[name]):
        parts["train"], parts[missing] = _hold_out(parts["train"], dataset.per_vertex)
    if not parts["train"]:
        raise ValueError(f"{folder} has no meshes to train on")
    torch.manual_seed(seed)
    model = (MeshUNet if dataset.per_vertex else MeshClassifier)(len(dataset.classes), **config)
    name = f"meshes-{Path(folder).resolve().name}"
    return _task(name, model, [parts[key] for key in ("train", "valid", "test")], dataset.classes)
