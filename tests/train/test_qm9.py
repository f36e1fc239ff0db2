import numpy as np
import pytest
import torch

from pyg_gauge.datasets.qm9_conformers import built_conformers
from pyg_gauge.train import evaluate, fit, qm9_task


@pytest.mark.parametrize(("target", "error"), [("polarizability", 12), ("r2", 6), ("gap", 900)])
def test_readouts_learn(qm9, data_root, tmp_path, target, error):
    task = qm9_task(data_root / "qm9", target, irreps="8x0e+4x1o+4x2e", layers=2)
    task.valid.size = task.tests[""].size = task.batch_size = 32
    before = evaluate(task, task.valid)["mae"]
    assert fit(task, out=tmp_path, steps=120)["validation"]["mae"] < min(0.8 * before, error)
    shape = task.model(task.valid.collate(torch.arange(2))).shape
    assert shape == ((2, 3, 3) if target == "polarizability" else (2,))


def test_a_shipped_model_goes_on_with_generated_geometries(qm9, data_root, tmp_path, monkeypatch):
    def only_a_few(smiles, folder):
        built = built_conformers(smiles[5000:5100], tmp_path)
        return built | {"sizes": np.pad(built["sizes"], (5000, len(smiles) - 5100))}

    monkeypatch.setattr("pyg_gauge.train._generated_geometry.built_conformers", only_a_few)
    errors = {}
    for name in ("qm9-U0", "qm9-U0-rdkit"):
        task = qm9_task(data_root / "qm9", geometry="rdkit", fine_tune=name)
        errors[name] = evaluate(task, task.train)["mae"]
    assert task.info["geometry"] == "generated"
    assert errors["qm9-U0-rdkit"] < 60 < errors["qm9-U0"]
    with pytest.raises(ValueError, match="mu"):
        qm9_task(data_root / "qm9", fine_tune="qm9-mu")
