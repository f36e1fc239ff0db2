"""An unfinished run resumes from the settings that it stored."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from line_task import begin, line_task
from small_tasks import MOLECULE_NET, TASKS, write_hydrogen

from pyg_gauge.cli import main
from pyg_gauge.datasets import AtomsDataset
from pyg_gauge.models import load_model
from pyg_gauge.train import Task, _defaults, _targets, atoms_task, fit
from pyg_gauge.train.task import DEFAULTS

RELEASED = Path(__file__).parent / "release_0_3_0"


def test_a_change_of_defaults_leaves_a_run_as_it_was(tmp_path, monkeypatch, capsys):
    def plain_task():
        line, _ = line_task()
        parts = line.train, line.valid, line.tests, line.loss, line.metrics, line.units
        return Task("line", line.model, *parts)

    expected = fit(plain_task(), out=tmp_path / "whole", steps=8)
    monkeypatch.chdir(tmp_path)
    begin(plain_task())
    changes = {"batch_size": 4, "learning_rate": 1.0, "weight_decay": 0.5, "optimizer": "soap"}
    for name, value in changes.items():
        monkeypatch.setitem(DEFAULTS, name, value)
    results = fit(plain_task(), steps=8)
    assert (results["folder"], results["test"]) == ("runs/line", expected["test"])
    assert "batch_size = 32, learning_rate = 0.003" in capsys.readouterr().err
    assert fit(plain_task(), steps=8)["test"] != expected["test"]


def test_a_change_of_the_default_network_and_readout(tmp_path, monkeypatch):
    frames = [f"2\nsize={n % 5} kind={'ab'[n % 2]}\nH 0 0 0\nH 0 0 0.{70 + n}\n" for n in range(20)]
    (tmp_path / "a.xyz").write_text("".join(frames))
    dataset = AtomsDataset(tmp_path / "a.xyz", targets="size", classes="kind")
    monkeypatch.setattr(_defaults, "PROPERTY_MODEL", MOLECULE_NET | {"norm_eps": 1e-5})
    expected = fit(atoms_task(dataset), out=tmp_path / "whole", steps=8)
    begin(atoms_task(dataset), tmp_path / "run")

    monkeypatch.setattr(_defaults, "PROPERTY_MODEL", {"irreps": "3x0e", "layers": 2, "cutoff": 0.8})
    monkeypatch.setattr(_targets, "_default_readout", lambda *_: "mean")
    assert fit(atoms_task(dataset), out=tmp_path / "run", steps=8)["validation"] == pytest.approx(
        expected["validation"], rel=1e-9
    )
    assert load_model(tmp_path / "run").config == load_model(tmp_path / "whole").config


def test_what_the_command_says_must_match(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    task = atoms_task(write_hydrogen(tmp_path), **MOLECULE_NET)
    task.batch_size = 4
    begin(task, "run")
    command = ["train", "atoms", "h2.xyz", "--out=run"]
    for option, named in [
        ("--irreps=3x0e", "irreps = 2x0e+1x1o and not 3x0e"),
        ("--batch-size=32", "batch_size = 4 and not 32"),  # the default, but said
        ("--cutoff=4", "cutoff"),
        ("--chiral", "chiral"),
        ("--minutes=10", "minutes"),
        ("--valid-share=0.2", "valid_share"),
        ("--keep-outliers", "keep_outliers"),
    ]:
        assert main([*command, option]) == 1
        assert f"another run, with {named}" in capsys.readouterr().err
    assert main([*command, "--layers=1"]) == 0
    assert json.loads(Path("run/metrics.json").read_text())["steps"] == 8


def test_without_a_folder_only_the_same_choices_resume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task, _ = line_task()
    task.weight_decay = 0.1
    begin(task)
    assert fit(line_task()[0], steps=8)["folder"] == "runs/line-2"


@pytest.mark.parametrize("name", TASKS)
def test_runs_of_the_last_release_open(name, tmp_path, request):
    data = tmp_path
    if name == "qm9":
        request.getfixturevalue("qm9")
        data = request.getfixturevalue("data_root")
    make, network = TASKS[name]
    finished = shutil.copytree(RELEASED / f"{name}-finished", tmp_path / "finished")
    expected = json.loads((finished / "metrics.json").read_text())
    assert fit(make(data, **network), out=finished, steps=8)["test"] == expected["test"]

    run = shutil.copytree(RELEASED / name, tmp_path / "run")
    stored = torch.load(run / "last.ckpt")["progress"]
    task = make(data)  # with today's default network
    task.weight_decay = 0.3
    with pytest.raises(ValueError, match="weight_decay"):
        fit(task, out=run, steps=8)
    results = fit(make(data), out=run, steps=8)
    assert results["history"][:4] == stored["history"]
    assert results["steps"] == 8
    assert results["test"] == pytest.approx(expected["test"], rel=1e-3)
    assert load_model(run).config == load_model(finished).config


@pytest.mark.parametrize(("name", "released"), [("qm9-U0", "89.9798123"), ("qm9-mu", "220.787684")])
def test_a_run_from_a_released_shipped_model_resumes(name, released, tmp_path):
    frames = [f"2\nsize={n % 5}\nH 0 0 0\nH 0 0 0.{70 + n}\n" for n in range(20)]
    (tmp_path / "a.xyz").write_text("".join(frames))
    dataset = AtomsDataset(tmp_path / "a.xyz", targets="size")
    # A twin has the released network.
    expected = fit(atoms_task(dataset, fine_tune=f"{name}-rdkit"), out=tmp_path / "whole", steps=8)
    begin(atoms_task(dataset, fine_tune=f"{name}-rdkit"), tmp_path / "run")
    settings = json.loads((path := tmp_path / "run" / "run.json").read_text())
    settings["data"]["fine_tune"] = released
    path.write_text(json.dumps(settings))
    results = fit(atoms_task(dataset, fine_tune=name), out=tmp_path / "run", steps=8)
    assert results["validation"] == pytest.approx(expected["validation"], rel=1e-4)
