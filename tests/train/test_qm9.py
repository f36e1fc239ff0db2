import pytest
import torch

from pyg_gauge.train import evaluate, fit, qm9_task


@pytest.mark.parametrize(("target", "error"), [("polarizability", 12), ("r2", 6), ("gap", 900)])
def test_readouts_learn(qm9, data_root, tmp_path, target, error):
    task = qm9_task(data_root / "qm9", target, irreps="8x0e+4x1o+4x2e", layers=2)
    task.valid.size = task.tests[""].size = task.batch_size = 32
    before = evaluate(task, task.valid)["mae"]
    assert fit(task, out=tmp_path, steps=120)["validation"]["mae"] < min(0.8 * before, error)
    shape = task.model(task.valid.collate(torch.arange(2))).shape
    assert shape == ((2, 3, 3) if target == "polarizability" else (2,))
