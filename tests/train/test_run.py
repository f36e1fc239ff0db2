import json
import shutil
from pathlib import Path

import pytest
import torch
from line_task import line_task

from pyg_gauge.models import load_model
from pyg_gauge.train import atoms_task, evaluate, fit, qm9_task


def test_learns_within_the_budget(tmp_path):
    task, _ = line_task()
    results = fit(task, 0.04, tmp_path)
    assert results["test"]["mae"] < 0.05
    assert results["seconds"] >= 2.4
    assert json.loads((tmp_path / "metrics.json").read_text())["test"] == results["test"]
    assert (tmp_path / "learning_curve.png").stat().st_size > 0
    assert fit(line_task()[0], 0.04, tmp_path) == results
    with pytest.raises(ValueError, match="another run, with minutes"):
        fit(task, 1, tmp_path)


def test_validation_alone_chooses_the_weights(tmp_path):
    task, _ = line_task(valid_slope=-2.0)
    task.learning_rate = 0.003
    results = fit(task, 0.02, tmp_path)
    assert (
        results["validation"]["mae"] == results["history"][0]["mae"] < results["history"][-1]["mae"]
    )
    assert evaluate(task, task.valid) == results["validation"]


def test_resumes_where_the_checkpoint_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint = tmp_path / "runs/line/last.ckpt"
    task, before = line_task(die_after=checkpoint.exists)
    with pytest.raises(RuntimeError, match="killed"):
        fit(task, 0.02)
    task, after = line_task()
    results = fit(task, 0.02)
    assert results["steps"] == len(before) + len(after)
    epoch = len(before) // 8 * 8
    assert sorted(row for rows in (before + after)[epoch : epoch + 8] for row in rows) == list(
        range(64)
    )
    assert fit(line_task()[0], 0.001)["folder"] == "runs/line-2"


def test_a_budget_of_steps_repeats_exactly(tmp_path):
    first, second = (fit(line_task()[0], out=tmp_path / name, steps=30) for name in "ab")
    assert first["steps"] == 30
    assert first["test"] == second["test"]


def test_a_qm9_checkpoint_of_the_first_release_resumes(qm9, data_root, tmp_path):
    shutil.copytree(Path(__file__).parent / "release_0_1_0", tmp_path, dirs_exist_ok=True)
    stored = torch.load(tmp_path / "last.ckpt")["progress"]
    task = qm9_task(data_root / "qm9")
    task.valid.size = task.tests[""].size = 64
    results = fit(task, 0.02, tmp_path)
    assert results["history"][: len(stored["history"])] == stored["history"]
    assert results["steps"] > stored["steps"] > 0
    assert load_model(tmp_path).config["irreps"] == "2x0e+1x1o"


def test_a_checkpoint_on_forces_of_the_second_release_resumes(tmp_path):
    shutil.copytree(Path(__file__).parent / "release_0_2_0", tmp_path, dirs_exist_ok=True)
    stored = torch.load(tmp_path / "last.ckpt")["progress"]
    results = fit(atoms_task(tmp_path / "h2.xyz", irreps="2x0e+1x1o", layers=1), 0.02, tmp_path)
    assert results["history"][: len(stored["history"])] == stored["history"]
    assert results["steps"] > stored["steps"] > 0
    assert load_model(tmp_path).config["block"] == "rich"
