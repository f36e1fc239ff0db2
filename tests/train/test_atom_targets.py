"""Labels for each atom."""

import numpy as np
import pytest
import torch
from frames import SMALL, sprung

from pyg_gauge.datasets import AtomsDataset, from_ase
from pyg_gauge.kernels import Replay
from pyg_gauge.models import load_model
from pyg_gauge.train import atoms_task, fit


def labelled(count, seed=0):
    """The first record lacks one key, and some atoms lack the other."""
    frames = sprung(["H2O"], count, seed)
    for n, atoms in enumerate(frames):
        atoms.rotate(37 * n, [1, n % 3, n % 5])
        atoms.arrays["q"] = atoms.get_all_distances().sum(axis=1) - atoms.numbers
        atoms.arrays["pull"] = atoms.positions.mean(axis=0) - atoms.positions
    frames[1].arrays["q"][0] = np.nan
    del frames[0].arrays["pull"]
    return frames


def test_numbers_and_vectors_are_learned_alone(tmp_path):
    train, test = AtomsDataset(labelled(40), targets=["q", "pull"]), labelled(6, 100)[2:]
    metrics = fit(atoms_task(train, test, **SMALL), out=tmp_path, steps=150)["test"]
    model = load_model(tmp_path)
    assert model.info["atom_targets"] == ["q", "pull"]
    for key in ("q", "pull"):
        labels = np.stack([atoms.arrays[key] for atoms in test])
        found = torch.stack([model.atom_outputs(from_ase(atoms))[key] for atoms in test])
        error = abs(found.detach().numpy() - labels).mean()
        assert metrics[f"mae_{key}"] == pytest.approx(error, rel=1e-3)
        assert error < 0.2 * labels.std(axis=0).mean()


def test_one_replayed_pass_gives_them_beside_forces():
    frames = labelled(12) + sprung(["H2O"], 4, charge=1)
    task = atoms_task(AtomsDataset(frames, "energy", targets=["q", "pull"]), **SMALL)
    replay, batch = Replay(task.model), task.train.collate(torch.arange(task.train.size))
    gradients = []
    for call in (task.model, *[replay] * 4):
        task.model.zero_grad()
        task.loss(call(batch), batch).backward()
        gradients.append([each.grad for each in task.model.parameters()])
    assert replay.why_eager is None
    torch.testing.assert_close(gradients[-1], gradients[0], atol=1e-4, rtol=1e-3)
    assert {"force_mae", "mae", "mae_q", "mae_pull"} < task.units.keys()


def test_a_dipole_beside_charges():
    frames = labelled(8)
    for atoms in frames[1:]:
        atoms.info["dipole"] = atoms.positions[0] - atoms.positions[1]
    dataset = AtomsDataset(frames, targets=["dipole", "q"])
    assert dataset[0].y.isnan().tolist() == [[True] * 3]
    assert atoms_task(dataset, **SMALL).network.readouts == ["vector"]
    with pytest.raises(ValueError, match="only label of whole structures"):
        AtomsDataset(frames, targets=["dipole", "energy"])
