import json

import pytest
from line_task import line_task

from pyg_gauge.train import evaluate, fit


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
