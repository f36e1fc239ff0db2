"""Predictions for users' meshes, as the rows of a table."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch_geometric.data import Data

from ..geometry import MESH_FEATURES, vectors_to_3d
from ..groups import field_type
from ..groups.group import Irrep
from ..models import MeshUNet
from ..models.inference import finite, prepared
from ..readers.meshes import read_mesh

_VECTOR = (Irrep(degree=1, odd=False, dim=2),)


def mesh_rows(model: Any, sources: Iterable[str]) -> Iterator[tuple[list[Any], str | None]]:
    """The titles, and then each mesh's or each vertex's cells, with the error if there is one."""
    features = field_type(MESH_FEATURES, model.in_fields.group)
    if [(n, f.irreps) for n, f in model.in_fields.runs] != [
        (n, f.irreps) for n, f in features.runs
    ]:
        raise ValueError(
            f"This model takes the inputs {model.in_fields}, which a mesh file does not hold. "
            "Call it from Python."
        )
    per_vertex = isinstance(model, MeshUNet)
    fields = model.out_fields if per_vertex else features.scalars(model.config["num_classes"])
    classes = _classes(model, fields)
    titles = ["label"] if classes else _field_titles(fields)
    yield ["input", *["vertex"] * per_vertex, *titles], None
    for source in sources:
        try:
            rows = _predict(model, source, fields, classes)
        except (OSError, ValueError) as error:
            yield [source, *[""] * (per_vertex + len(titles))], f"{source}: {error}"
            continue
        for vertex, cells in enumerate(rows):
            yield [source, *[vertex] * per_vertex, *cells], None


def _classes(model: Any, fields: Any) -> list[str]:
    """The names of the outputs if they are class scores, as two or more scalars alone are."""
    if fields.dim < 2 or not fields.is_permutation:
        return []
    return getattr(model, "info", {}).get("classes") or list(map(str, range(fields.dim)))


def _field_titles(fields: Any) -> list[str]:
    titles = []
    for number, field in enumerate(field for count, field in fields.runs for _ in range(count)):
        if not field.is_trivial and field.irreps != _VECTOR:
            raise ValueError(
                f"The model's output field '{field.name}' depends on each vertex's frame, and only "
                "scalars and tangent vectors can be written without it. Call the model from Python."
            )
        name = "prediction" if fields.num_fields == 1 else f"prediction_{number}"
        titles += [name] if field.is_trivial else [f"{name}_{axis}" for axis in "xyz"]
    return titles


@torch.no_grad()
def _predict(model: Any, source: str, fields: Any, classes: list[str]) -> list[list[Any]]:
    """One row for the mesh, or one for each vertex in the file's own order."""
    mesh = read_mesh(source)
    surface = prepared(model, Data(pos=mesh.pos, face=mesh.face))
    out = finite(model(surface))
    order = mesh.vertex_map if isinstance(model, MeshUNet) else slice(None)
    if classes:
        return [[classes[number]] for number in out.argmax(dim=1)[order].tolist()]
    each_field = (field for run in fields.split(out) for field in run.unbind(-2))
    columns = [
        field if field.size(1) == 1 else vectors_to_3d(field, surface) for field in each_field
    ]
    rows = torch.cat(columns, dim=1)[order].tolist()
    return [[float(f"{value:.6g}") for value in row] for row in rows]
