"""A validation file, the weights in the loss, and the learning rate."""

import json

import ase.io
import pytest
import torch
from frames import FLAGS, SMALL, sprung

from pyg_gauge.cli import main
from pyg_gauge.datasets import AtomsDataset
from pyg_gauge.models import load_model
from pyg_gauge.train import atoms_task, evaluate


def losses(frames, **options):
    """That of each structure, for one fixed set of errors."""
    task = atoms_task(frames, valid=frames, **SMALL, **options)
    batches = [task.train.collate(torch.tensor([n])) for n in range(len(frames))]
    return torch.stack([task.loss(task.model(batch), batch) for batch in batches]).detach()


def test_weights_multiply_their_terms():
    frames = sprung(["H2O"], 2) + sprung(["H2O"], 2, seed=2, config_type="hot")
    of_energy = losses(frames, loss_weights={"forces": 0})
    of_forces = losses(frames, loss_weights={"energy": 0})
    torch.testing.assert_close(losses(frames), of_energy + of_forces)
    frames[0].info["config_weight"], frames[1].info["config_energy_weight"] = 2, 5
    found = losses(frames, loss_weights={"forces": 7}, config_type_weights={"hot": 3})
    expected = of_energy * torch.tensor([2, 5, 3, 3]) + 7 * of_forces * torch.tensor([2, 1, 3, 3])
    torch.testing.assert_close(found / found.sum(), expected / expected.sum())


def test_a_weight_of_zero_marks_a_missing_label():
    frames = sprung(["H2O"], 8)
    frames[3].info["energy"] = float("nan")
    expected = atoms_task(frames, valid=frames, **SMALL)
    frames[3].info |= {"energy": 0.0, "config_energy_weight": 0}
    task = atoms_task(frames, valid=frames, keep_outliers=True, **SMALL)
    assert evaluate(task, task.valid)["mae"] == evaluate(expected, expected.valid)["mae"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss_weights": {"stress": 1}}, "what is learned is: energy, forces"),
        ({"loss_weights": {"energy": -1}}, "zero or more"),
        ({"loss_weights": {"energy": 0, "forces": 0}}, "nothing to learn"),
        ({"config_type_weights": {"bulk": 2}}, "no config_type 'bulk'. It has: Default"),
        ({"valid": sprung(["NH3"], 1)}, "contains N"),
    ],
)
def test_what_cannot_be_meant_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        atoms_task(sprung(["H2O"], 4), **options, **SMALL)


def test_every_control_belongs_to_the_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ase.io.write("a.xyz", frames := sprung(["H2O"], 8, config_type="hot"))
    ase.io.write("b.xyz", sprung(["H2O"], 3, seed=50))
    command = ["train", "atoms", "a.xyz", "--valid=b.xyz", "--out=run", "--steps=4", *FLAGS]
    command += "--forces-weight=10", "--learning-rate=0.02"
    assert main(command) == 0
    assert "from 8 structures. Validating on 3, from b.xyz" in capsys.readouterr().err
    assert json.loads((tmp_path / "run/run.json").read_text())["learning_rate"] == 0.02
    assert len(AtomsDataset("b.xyz", **load_model("run").info["labels"])) == 3
    for option, named in [
        ("--forces-weight=2", "loss_weights"),
        ('--config-type-weights={"hot": 2}', "config_type_weights"),
        ("--learning-rate=0.01", "learning_rate"),
        ("--e0s=H=-13,O=-2000", "e0s"),
        ("--conditions=charge", "conditions"),
        ("--valid=a.xyz", "validation"),
    ]:
        assert main([*command, option]) == 1
        assert named in capsys.readouterr().err
    frames[0].info["config_weight"] = 2
    ase.io.write("a.xyz", frames)
    assert main(command) == 1
    assert "other data (training" in capsys.readouterr().err
