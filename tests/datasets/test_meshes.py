import csv
import io
import json
import tarfile

import meshes
import pytest
import torch
import trimesh
from torch.testing import assert_close

from pyg_gauge.cli import main
from pyg_gauge.datasets import SHREC11, MeshFolder, read_mesh, shrec11

SEAMED = """\ufeff# Two quads. Vertex 3 is unused, and 8 repeats 2.
mtllib missing.mtl
v 0 0 0
v 1 0 0
v 9 9 9
v\t1 1 0 0.5 0.5 0.5
v 0 1 0
vt 0 0
vt 1 1
usemtl a
f 1/1 2/1 4/2 5/2
o second
v 2 0 0
v 2 1 1e-1
v 1 0 0
usemtl b
f -1/2 -3/1 -2/1 4/1
v 8 8 8
"""
PLY = """ply
format ascii 1.0
element vertex 3
property float x
property float y
property float z
element face 1
property list uchar int vertex_indices
end_header
"""


def export(mesh, kind):
    content = trimesh.Trimesh(mesh.pos.numpy(), mesh.face.T.numpy(), process=False).export(
        file_type=kind
    )
    return content.encode() if isinstance(content, str) else content


@pytest.mark.parametrize("kind", ["obj", "off", "ply", "stl", "stl_ascii"])
def test_each_format_gives_one_surface(tmp_path, kind):
    mesh, path = meshes.sphere(1, 0.1), tmp_path / f"ball.{kind[:3].upper()}"
    content = export(mesh, kind)
    path.write_bytes(content if kind in ("ply", "stl") else content.replace(b"\n", b"\r\n"))
    found = read_mesh(path)
    assert found.num_nodes == 42
    assert_close(found.pos[found.face], mesh.pos[mesh.face].float())
    in_file = mesh.pos[mesh.face.T.flatten()] if "stl" in kind else mesh.pos
    assert_close(found.pos[found.vertex_map], in_file.float())


def test_off_with_colours_comments_and_polygons(tmp_path):
    vertices = "".join(f"{n} {n * n} 0 9 9 9 9\n" for n in range(5))
    (tmp_path / "a.off").write_text(f"COFF5 2 0\n# A\n{vertices}\n4 0 1 2 3 255 0 0\n3\t0 3 4")
    mesh = read_mesh(tmp_path / "a.off")
    assert mesh.pos[:, 1].tolist() == [0, 1, 4, 9, 16]
    assert mesh.face.T.tolist() == [[0, 1, 2], [0, 2, 3], [0, 3, 4]]


def test_seams_materials_and_quads(tmp_path):
    (tmp_path / "a.obj").write_text(SEAMED, encoding="utf-8")
    mesh = read_mesh(tmp_path / "a.obj")
    assert mesh.vertex_map.tolist() == [0, 1, 2, 3, 4, 5, 6, 1, 7]
    assert mesh.pos[:, 0].tolist() == [0, 1, 9, 1, 0, 2, 2, 8]
    assert sorted(map(sorted, mesh.face.T.tolist())) == [[0, 1, 3], [0, 3, 4], [1, 3, 6], [1, 5, 6]]
    (tmp_path / "a.txt").write_text("\r\n".join("abcdefgbi") + "\r\n\r\n")
    dataset = MeshFolder(tmp_path)
    assert [dataset.classes[n] for n in dataset[0].y] == list("abcdefgi")
    (tmp_path / "a.txt").write_text("1\n2\n")
    with pytest.raises(ValueError, match="9 vertices, but its label file has 2"):
        MeshFolder(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.obj", SEAMED + "f 1 2 77\n", "index 77"),
        ("a.obj", "v 0 0 0\n", "no faces"),
        ("a.obj", SEAMED + "v 0,5 1 1\n", "0,5"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 5\n", "Face 0 has the index 5"),
        ("a.off", "OFF\n3 2 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n", "announces 5"),
        ("a.ply", PLY + "0 0 0\n1 0 0\n0 1 0\n3 0 1 5\n", "Face 0 has the index 5"),
        ("a.obj", SEAMED + "f 1 2 0\n", "index 0"),
        ("a.obj", SEAMED + "v nan 1 1\n", "Vertex 9 is NaN"),
        ("a.fbx", "", "known endings"),
    ],
)
def test_bad_files_are_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=message):
        read_mesh(tmp_path / name)


@pytest.fixture
def shapes(tmp_path):
    for name, bumps in (("=ball", 0.0), ("potato", 0.3)):
        for number, split in enumerate(["train"] * 4 + ["test"]):
            path = tmp_path / "shapes" / name / split / f"{number}.obj"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(export(meshes.sphere(1, bumps + 0.01 * number), "obj"))
    return tmp_path / "shapes"


def train_and_predict(task, mesh, out, capsys):
    assert main(["train", *task, "--minutes=0.03", f"--out={out}"]) == 0
    assert 0 <= json.loads((out / "metrics.json").read_text())["test"]["accuracy"] <= 100
    capsys.readouterr()
    assert main(["predict", f"--model={out}", str(mesh), "missing.obj"]) == 1
    *rows, missing = csv.reader(io.StringIO(capsys.readouterr().out))
    assert missing[-1] == ""
    return rows


def test_class_labels(shapes, tmp_path, capsys):
    dataset = MeshFolder(shapes)
    assert (dataset.classes, dataset.splits[:2]) == (["=ball", "potato"], ["test", "train"])
    header, row = train_and_predict(
        ["meshes", str(shapes)], dataset.paths[0], tmp_path / "run", capsys
    )
    assert header == ["input", "label"]
    assert row[1] in ("'=ball", "potato")


def test_vertex_labels_come_back_in_the_files_order(shapes, tmp_path, capsys):
    for path in shapes.rglob("*.obj"):
        path.with_suffix(".seg").write_text("0\n1.0\n" * 21)
    mesh, soup = meshes.sphere(1, 0.3), tmp_path / "soup.stl"
    soup.write_bytes(export(mesh, "stl"))
    _, *rows = train_and_predict(["meshes", str(shapes)], soup, tmp_path / "run", capsys)
    assert [int(row[1]) for row in rows] == list(range(240))
    assert (
        len(set(zip(mesh.face.T.flatten().tolist(), (row[2] for row in rows), strict=True))) == 42
    )


def test_shrec11_is_downloaded_and_trains(shapes, tmp_path, capsys, monkeypatch):
    with tarfile.open(tmp_path / "source.tar.gz", "w:gz") as archive:
        archive.add(shapes, "shrec_16")
    monkeypatch.setattr(shrec11, "URL", (tmp_path / "source.tar.gz").as_uri())
    assert torch.cat([mesh.y for mesh in SHREC11(tmp_path / "data")]).tolist() == [0] * 4 + [1] * 4
    (tmp_path / "source.tar.gz").unlink()
    task = ["shrec11", f"--root={tmp_path}/data"]
    assert len(train_and_predict(task, shapes / "potato/test/4.obj", tmp_path / "run", capsys)) == 2
