"""Predictions for users' meshes, as the rows of a table."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Data

from ..readers.meshes import read_mesh
from .mesh import MeshUNet


@torch.no_grad()
def predict_labels(model: Any, path: str | Path) -> list[str]:
    """A mesh's class, or a label for each vertex in the file's own order."""
    mesh = read_mesh(path)
    numbers = model(
        model.prepare(Data(pos=mesh.pos.to(next(model.parameters())), face=mesh.face))
    ).argmax(dim=1)
    numbers = numbers[mesh.vertex_map] if isinstance(model, MeshUNet) else numbers
    classes = getattr(model, "info", {}).get("classes")
    return [classes[number] if classes else str(number) for number in numbers.tolist()]


def mesh_rows(model: Any, sources: Iterable[str]) -> Iterator[tuple[list[Any], str | None]]:
    per_vertex = isinstance(model, MeshUNet)
    yield ["input", *["vertex"] * per_vertex, "label"], None
    for source in sources:
        try:
            labels = predict_labels(model, source)
        except (OSError, ValueError) as error:
            yield [source, *[""] * per_vertex, ""], f"{source}: {error}"
            continue
        for vertex, label in enumerate(labels):
            yield [source, *[vertex] * per_vertex, label], None
