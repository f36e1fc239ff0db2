import csv
import io
import json
import pickle
import tarfile

import meshes
import numpy as np
import pytest
import torch
from meshes import export
from torch.testing import assert_close

from pyg_gauge.cli import main
from pyg_gauge.datasets import SHREC11, MeshFolder, shrec11
from pyg_gauge.transforms import MeshGauge

SQUARE = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf 1 2 3 4\n"


def labelled(folder, labels, mesh=SQUARE):
    (folder / "a.obj").write_bytes(mesh.encode())
    (folder / "a.txt").write_bytes(labels.encode() if isinstance(labels, str) else labels)
    dataset = MeshFolder(folder)
    return dataset, [None if n == -100 else dataset.classes[n] for n in dataset[0].y]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Tête\ntête \nTÊTE\narm, left\n", ["Tête", "Tête", "Tête", "arm, left"]),
        ("é\r\nb\r\né\r\nb\r\n\r\n".encode("utf-16"), ["é", "b", "é", "b"]),
        ('"é";\r\nb;\r\n;\r\n#N/A;\r\n'.encode("cp1252"), ["é", "b", None, None]),
        ("\ufeff1\n\n1.0\n02\n", ["1", None, "1", "2"]),
        ("\n1\r\r\n2\r\r\n1\r\r\n-1\r\r\n", ["1", "2", "1", "-1"]),
    ],
)
def test_labels_as_people_save_them(tmp_path, text, expected):
    dataset, found = labelled(tmp_path, text)
    assert found == expected
    assert len(dataset.classes) == len(set(expected) - {None})


def test_labels_that_numpy_saved(tmp_path):
    np.savetxt(stream := io.BytesIO(), [10, np.nan, 2, 10], header="part")
    dataset, found = labelled(tmp_path, stream.getvalue())
    assert (dataset.classes, found) == (["2", "10"], ["10", None, "2", "10"])
    assert dataset.remarks == ["Vertices have no label in a.obj (1)"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n0.25\n2\n3\n", "Line 2 of .* is 0.25, a real number"),
        ("1\n0,25\n2\n3\n", "decimal comma"),
        ("0 1 0\n" * 4, "several columns"),
        ("0,a\n1,a\n2,b\n3,b\n", "several columns"),
        ("1\n2\n1\n\n", "4 vertices, but its label file has 3"),
        ("label\n1\n2\n1\n2\n", "no title"),
    ],
)
def test_what_is_no_class_for_each_vertex_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        labelled(tmp_path, text)


@pytest.mark.parametrize(
    ("first", "second", "expected"), [("b", "b", "b"), ("NA", "b", "b"), ("b", "c", None)]
)
def test_labels_of_joined_vertices(tmp_path, first, second, expected):
    text = "\n".join(["a", first, *"cdefg", second, "i"])
    dataset, found = labelled(tmp_path, text, meshes.SEAMED_OBJ)
    assert found == ["a", expected, *"cdefgi"]
    assert any("different labels" in line for line in dataset.remarks) == (expected is None)


def test_class_folders_and_what_is_left_unused(tmp_path):
    root = tmp_path / "shapes"
    names = ["Training/10", "Training/02", "Training/Zoo", "Training/ant", "testing/zoo", "../far"]
    for name in names:
        (root / name).mkdir(parents=True)
        (root / name / "a.obj").write_text(SQUARE)
    (root / "linked").symlink_to(tmp_path / "far")
    (tmp_path / "far/loop").symlink_to(root)
    (root / "empty").mkdir()
    for name in ("b.glb", ".DS_Store"):
        (root / name).touch()
    dataset = MeshFolder(root)
    assert dataset.classes == ["Zoo", "ant", "linked", "02", "10"]
    assert [int(mesh.y) for mesh in dataset] == [3, 4, 0, 1, 2, 0]
    assert dataset.splits == ["train"] * 4 + [None, "test"]
    assert dataset.remarks == ["Not used: b.glb", "Not used: empty"]
    assert dataset[0].pos.dtype == torch.float64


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


def test_a_worker_gets_the_same_meshes(shapes):
    dataset = MeshFolder(shapes, transform=MeshGauge())
    assert_close(pickle.loads(pickle.dumps(dataset))[1].edge_geom, dataset[1].edge_geom)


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
