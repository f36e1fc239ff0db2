"""Classifying and segmenting meshes: SHREC11, and users' own."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Batch, Data
from torch_geometric.utils import scatter

from ..datasets import SHREC11, MeshFolder
from ..datasets.mesh_folder import NO_LABEL
from ..geometry.icosahedral import draw_rotations
from ..models import MeshClassifier, MeshUNet
from .task import Recipe, Split, Task, fingerprint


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


def _loss(scores: Tensor, batch: Batch) -> Tensor:
    total = cross_entropy(scores, batch.y, reduction="sum", label_smoothing=0.1)
    return total / (batch.y != NO_LABEL).sum().clamp(min=1)


def _metrics(scores: Tensor, batch: Batch) -> dict[str, Tensor]:
    """A value for each mesh that has a label, over those of its vertices that have one."""
    known = batch.y != NO_LABEL
    owners = (
        torch.arange(len(scores)).to(batch.y) if len(scores) == batch.num_graphs else batch.batch
    )
    _, owners = owners[known].unique(return_inverse=True)
    scores, y = scores[known], batch.y[known]
    values = {
        "loss": cross_entropy(scores, y, reduction="none"),
        "accuracy": 100.0 * (scores.argmax(dim=1) == y),
    }
    return {name: scatter(each, owners, 0, reduce="mean") for name, each in values.items()}


def _task(
    name: str,
    model: Any,
    parts: Sequence[Sequence[Data]],
    classes: list[str],
    test_rotations: Tensor | None = None,
) -> Task:
    def split(meshes: Sequence[Data], rotations: Tensor | None = None) -> Split:
        content = [mesh[key] for mesh in meshes for key in ("pos", "face", "y")]
        copies = [Data(pos=mesh.pos, face=mesh.face, y=mesh.y) for mesh in meshes]
        if rotations is not None:  # after the fingerprint, since machines round differently
            for mesh, rotation in zip(copies, rotations, strict=True):
                mesh.pos = mesh.pos @ rotation.T.to(mesh.pos)
        prepared = list(map(model.prepare, copies))
        return Split(
            len(prepared),
            lambda positions: Batch.from_data_list([prepared[n] for n in positions.tolist()]),
            fingerprint(*classes, *content),
        )

    train, valid, test = split(parts[0]), split(parts[1]), split(parts[2], test_rotations)
    vertices = np.mean([mesh.num_nodes for mesh in parts[0]])
    return Task(
        name=name,
        model=model,
        train=train,
        valid=valid,
        tests={"": test},
        loss=_loss,
        metrics=_metrics,
        units={"loss": "nats", "accuracy": "%"},
        batch_size=int(np.clip(100_000 // vertices, 2, 16)),
        weight_decay=0.05,
        info={"classes": classes},
    )


def _recipe(
    build: Callable[..., Task], source: str | Path, seed: int, config: dict[str, Any]
) -> Recipe:
    def rebuild(stored: dict[str, Any]) -> Task:
        free = stored.keys() - {"num_classes", "out_fields"}  # which the data decide
        return build(source, seed, **{key: stored[key] for key in free})

    return Recipe({"seed": seed}, config.keys(), rebuild)


def shrec11_task(root: str | Path, seed: int = 0, **config: Any) -> Task:
    """An eighth of the training meshes validates. Only the test meshes are rotated, at random."""
    train, test = SHREC11(root), list(SHREC11(root, train=False))
    rotations = draw_rotations("random", len(test), np.random.default_rng(seed))
    torch.manual_seed(seed)
    model = MeshClassifier(len(train.classes), **config)
    task = _task("shrec11", model, [*_hold_out(list(train), False), test], train.classes, rotations)
    return task.built_by(_recipe(shrec11_task, root, seed, config))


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
    task = _task(name, model, [parts[key] for key in ("train", "valid", "test")], dataset.classes)
    task.remarks = dataset.remarks
    return task.built_by(_recipe(meshes_task, folder, seed, config))
