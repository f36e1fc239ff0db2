"""A folder belongs to one run and one state of its data."""

import json
import shutil

import pytest
import torch
from line_task import at_call, begin, line_task
from small_tasks import (
    MESH_NET,
    MOLECULE_NET,
    SPHERE_NET,
    write_bipyramid,
    write_digits,
    write_hydrogen,
    write_shapes,
    write_shrec,
)

from pyg_gauge import train
from pyg_gauge.datasets import QM9, AtomsDataset
from pyg_gauge.models import MoleculeNet, save_model
from pyg_gauge.train import fit


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_refused(task, folder, message, **options):
    before = contents(folder)
    with pytest.raises(ValueError, match=message) as refusal:
        fit(task, out=folder, **{"steps": 8} | options)
    assert "\n" not in str(refusal.value)
    assert contents(folder) == before


def test_a_live_run_keeps_others_out(tmp_path):
    def intrude():
        assert_refused(line_task()[0], tmp_path, "in use by another run")
        assert_refused(line_task()[0], tmp_path, "steps = 8 and not 9", steps=9)

    task, _ = line_task()
    task.loss = at_call(1, task.loss, intrude)
    assert fit(task, out=tmp_path, steps=8)["steps"] == 8


def test_two_live_runs_get_two_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (task, _), inner = line_task(), {}
    task.loss = at_call(1, task.loss, lambda: inner.update(fit(line_task()[0], steps=2)))
    assert (fit(task, steps=2)["folder"], inner["folder"]) == ("runs/line", "runs/line-2")


def test_other_settings_are_refused_before_the_first_checkpoint(tmp_path):
    with pytest.raises(RuntimeError, match="killed"):
        fit(line_task(die_after=lambda: True)[0], out=tmp_path, steps=8)
    assert not (tmp_path / "last.ckpt").exists()
    assert_refused(line_task()[0], tmp_path, "seed = 0 and not 1", seed=1)
    assert fit(line_task()[0], out=tmp_path, steps=8)["steps"] == 8


def test_a_call_that_cannot_start_claims_nothing(tmp_path):
    with pytest.raises(ValueError, match="8 does not split over 3"):
        fit(line_task()[0], out=tmp_path, steps=8, devices=3)
    assert fit(line_task()[0], out=tmp_path, steps=2)["steps"] == 2


@pytest.mark.parametrize("history", ["no run", "unfinished", "metrics deleted"])
def test_a_saved_model_is_never_replaced(tmp_path, history):
    if history == "unfinished":
        begin(line_task()[0], tmp_path)
    if history == "metrics deleted":
        fit(line_task()[0], out=tmp_path, steps=8)
        (tmp_path / "metrics.json").unlink()
    else:
        save_model(MoleculeNet(irreps="2x0e", layers=1), tmp_path)
    assert_refused(line_task()[0], tmp_path, "saved model")


@pytest.mark.parametrize("name", ["last.ckpt", "run.json", "metrics.json"])
def test_a_damaged_file_is_named(tmp_path, name):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for folder in (ours, theirs):
        if name == "metrics.json":
            fit(line_task()[0], out=folder, steps=8)
        else:
            begin(line_task()[0], folder)
    whole = (ours / name).read_bytes()
    torch.save({"state_dict": {}}, tmp_path / "other.pt")
    spoiled = [b"", whole[:9], whole[: len(whole) // 2], whole[:-2], b"{}", b"[]", b"null"]
    spoiled += [b"\xff\xfe\xfd", (tmp_path / "other.pt").read_bytes()]
    spoiled += [] if name == "run.json" else [(theirs / name).read_bytes()]
    for content in spoiled:
        (ours / name).write_bytes(content)
        assert_refused(line_task()[0], ours, f"{name} is damaged.*another folder")


def test_a_moved_run_resumes(tmp_path):
    begin(line_task()[0], tmp_path / "a")
    shutil.move(tmp_path / "a", tmp_path / "b")
    task, seen = line_task()
    fit(task, out=tmp_path / "b", steps=8)
    assert len(seen) == 6
    assert not (tmp_path / "a").exists()


def test_changed_meshes_are_refused(tmp_path):
    shapes, run = write_shapes(tmp_path), tmp_path / "run"
    begin(train.meshes_task(shapes, **MESH_NET), run)
    renames = [("flat", "wide"), ("flat", "low"), ("flat/train/1.obj", "flat/test/1.obj")]
    for old, new in renames:
        (shapes / old).rename(shapes / new)
        assert_refused(train.meshes_task(shapes, **MESH_NET), run, "other data.*class names")
        (shapes / new).rename(shapes / old)
    write_bipyramid(shapes / "tall/test/0.obj", 9)
    assert_refused(train.meshes_task(shapes, **MESH_NET), run, r"other data \(test\)")
    task = train.meshes_task(write_shapes(tmp_path), **MESH_NET)
    assert fit(task, out=run, steps=8)["steps"] == 8


def test_changed_benchmarks_are_refused(tmp_path):
    begin(train.shrec11_task(write_shrec(tmp_path), **MESH_NET), tmp_path / "shrec")
    shutil.rmtree(tmp_path / "shapes")
    renamed = train.shrec11_task(write_shrec(tmp_path, ("low", "tall")), **MESH_NET)
    assert_refused(renamed, tmp_path / "shrec", "other data")

    begin(train.ico_mnist_task(write_digits(tmp_path), **SPHERE_NET), tmp_path / "digits")
    changed = train.ico_mnist_task(write_digits(tmp_path, first=1), **SPHERE_NET)
    assert_refused(changed, tmp_path / "digits", "other data")


def test_another_split_of_qm9_is_refused(qm9, data_root, tmp_path, monkeypatch):
    def task_with(shift):
        parts = (torch.arange(192) + shift).split(64)
        split = dict(zip(("train", "valid", "test"), parts, strict=True))
        monkeypatch.setattr(QM9, "get_idx_split", lambda _: split)
        return train.qm9_task(data_root / "qm9", **MOLECULE_NET)

    begin(task_with(0), tmp_path)
    assert_refused(task_with(1), tmp_path, "other data")


def test_changed_molecules_are_refused(tmp_path):
    def classes(*names):
        frames = [f"2\nkind={names[n % 2]}\nH 0 0 0\nH 0 0 0.{70 + n}\n" for n in range(12)]
        (tmp_path / "a.xyz").write_text("".join(frames))
        return train.atoms_task(AtomsDataset(tmp_path / "a.xyz", classes="kind"), **MOLECULE_NET)

    begin(classes("even", "odd"), tmp_path / "classes")
    assert_refused(classes("odd", "even"), tmp_path / "classes", "other data")

    dataset, run = AtomsDataset(write_hydrogen(tmp_path)), tmp_path / "run"
    begin(train.atoms_task(dataset[:10], **MOLECULE_NET), run)
    assert_refused(train.atoms_task(dataset[10:], **MOLECULE_NET), run, "other data")
    assert_refused(train.atoms_task(dataset[:10], dataset, **MOLECULE_NET), run, "other data")
    assert_refused(train.atoms_task(dataset[:10], seed=1, **MOLECULE_NET), run, "seed = 0")
    assert json.loads((run / "run.json").read_text())["splits"]["training"][0] == 9
