import numpy as np
import pytest
import torch

from pyg_gauge.datasets import read_molecules
from pyg_gauge.datasets.qm9_conformers import built_conformers


def built(smiles):
    record = next(read_molecules(smiles))
    assert record.error is None
    return record.data


@pytest.mark.parametrize(("smiles", "measured"), [("O=C=O", 1.16), ("N#N", 1.10), ("CC", 1.53)])
def test_bonds_have_their_measured_lengths(smiles, measured):
    pos = built(smiles).pos
    assert float((pos[0] - pos[1]).norm()) == pytest.approx(measured, abs=0.11)


@pytest.mark.parametrize("smiles", ["C12C3C1C1C2C31", "C1C2C3C1C23", "C1C23CC12C3", "C" * 30])
def test_cages_and_chains_are_built(smiles):
    data = built(smiles)
    distances = torch.pdist(data.pos[data.z == 6])
    assert 1.35 < distances.min() < 1.6


def test_training_sees_the_geometry_that_a_prediction_builds(tmp_path):
    smiles = ["CCO", "C.C", "CC(N)C=O"]
    for _ in ("built", "stored"):
        conformers = built_conformers(smiles, tmp_path)
        assert conformers["sizes"].tolist() == [9, 0, 12]
        expected = np.concatenate([built(each).pos for each in smiles[::2]])
        np.testing.assert_allclose(conformers["pos"][:, 0], expected, atol=1e-5)
