import meshes
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_gauge.commands.mesh_rows import mesh_rows
from pyg_gauge.geometry import vectors_to_3d
from pyg_gauge.models import MeshClassifier, MeshUNet


def table(model, mesh, path):
    path.write_bytes(meshes.export(mesh, path.suffix[1:]))
    return [cells for cells, _ in mesh_rows(model.eval(), [str(path)])]


def test_vectors_are_written_in_3d_and_turn_with_the_mesh(tmp_path):
    model, mesh = MeshUNet("1x1", widths=(2, 2)), meshes.sphere(1, 0.2)
    titles, *rows = table(model, mesh, tmp_path / "a.obj")
    assert titles == ["input", "vertex", "prediction_x", "prediction_y", "prediction_z"]
    arrows, surface = torch.tensor([row[2:] for row in rows]), model.prepare(mesh)
    assert arrows.abs().max() > 1e-3
    assert_close(arrows, vectors_to_3d(model(surface), surface), atol=1e-5, rtol=1e-4)
    moved = Data(pos=mesh.pos.roll(1, 1) + 5e6, face=mesh.face)
    _, *rows = table(model, moved, tmp_path / "b.obj")
    assert_close(torch.tensor([row[2:] for row in rows]), arrows.roll(1, 1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("fields", "titles"),
    [
        ("1xscalar", ["prediction"]),
        ("3xscalar", ["label"]),
        ("1x0+1x1", ["prediction_0", "prediction_1_x", "prediction_1_y", "prediction_1_z"]),
    ],
)
def test_a_row_for_each_vertex_of_the_file(tmp_path, fields, titles):
    found, *rows = table(MeshUNet(fields, widths=(2, 2)), meshes.sphere(0, 0.2), tmp_path / "a.stl")
    assert found[2:] == titles
    assert [(row[1], len(row)) for row in rows] == [(n, len(found)) for n in range(60)]


def test_one_score_is_a_number(tmp_path):
    model, mesh = MeshClassifier(1, widths=(2, 2), strides=(1, 2)), meshes.sphere(1, 0.2)
    _, (_, value) = table(model, mesh, tmp_path / "a.obj")
    assert value == pytest.approx(model(model.prepare(mesh)).item(), abs=1e-5)


@pytest.mark.parametrize(
    ("fields", "message"),
    [(["1x0+1x2"], "field '2'"), (["2x0o"], "field '0o'"), (["1x1", "12x0"], "inputs 12x0")],
)
def test_what_a_file_cannot_hold_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        next(mesh_rows(MeshUNet(*fields, widths=(2, 2)), []))
