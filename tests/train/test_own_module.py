"""A user's own module, trained by ``atoms_task`` and ``fit``."""

import numpy as np
import pytest
import torch
from ase import Atoms
from frames import LONE, lone, sprung
from line_task import begin
from torch_geometric.utils import scatter

from pyg_gauge import models
from pyg_gauge.datasets import AtomsDataset, from_ase
from pyg_gauge.models import Calculator, MoleculeNet, load_model
from pyg_gauge.train import atoms_task, evaluate, fit

WATER = sprung(["H2O"], 24)


class Pairs(torch.nn.Module):
    cutoff = 3.0

    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(9, 1)
        self.radial = torch.nn.Linear(24, 1)

    def forward(self, data):
        lengths = data.edge_geom.norm(dim=1, keepdim=True)
        basis = (-(((lengths - torch.linspace(0.6, 2, 24)) / 0.15) ** 2)).exp()
        pairs = scatter(self.radial(basis) * (3 - lengths), data.edge_index[1], 0, len(data.z))
        return scatter(pairs + self.embedding(data.z), data.batch, 0, data.num_graphs)


def test_it_is_trained_resumed_loaded_and_simulated(tmp_path):
    def task(**options):
        made = atoms_task(WATER + lone("HO"), test, model=Pairs(), **options)
        made.learning_rate = 0.02
        return made

    test = sprung(["H2O"], 4, seed=50)
    begin(task(), tmp_path, steps=150)
    with pytest.raises(ValueError, match=r"cutoff = 3\.0 and not 2"):
        fit(task(cutoff=2), out=tmp_path, steps=150)
    metrics = fit(task(), out=tmp_path, steps=150)["test"]
    with pytest.raises(ValueError, match=r"load_model\(folder, module="):
        load_model(tmp_path)
    calculator = Calculator(load_model(tmp_path, module=Pairs()))
    forces = np.array([atoms.arrays["forces"] for atoms in test])
    error = abs([calculator.get_forces(atoms) for atoms in test] - forces).mean()
    assert 1000 * error == pytest.approx(metrics["force_mae"], rel=1e-3)
    assert error < 0.2 * forces.std() and metrics["mae"] < 50
    report = models.evaluate(calculator.model, test)
    assert report.score("forces").mae == pytest.approx(1000 * error, rel=1e-3)
    apart = Atoms("HO", [[0, 0, 0], [0, 0, 4]])
    assert calculator.get_potential_energy(apart) == pytest.approx(LONE["H"] + LONE["O"], abs=1e-6)


def test_modules_of_other_kinds():
    class Spread(torch.nn.Linear):
        def forward(self, pos, batch):
            return scatter(super().forward(pos).square().sum(dim=1), batch)

    task = atoms_task(WATER, model=Spread(3, 1), inputs=("pos", "batch"))
    assert evaluate(task, task.valid)["mae"] < 1000
    module, water = MoleculeNet((1, 8), "4x0e", 1, cutoff=4.0), from_ase(WATER[0])
    model = atoms_task(WATER, model=module).network
    assert model.cutoff == 4
    torch.testing.assert_close(model(water), module(water) + model.reference[water.z].sum())


def test_what_it_cannot_do_is_refused():
    with pytest.raises(ValueError, match="one energy for each of 23 graphs"):
        atoms_task(WATER, model=torch.nn.Linear(3, 1), inputs=["pos"])
    with pytest.raises(ValueError, match="learns only an energy"):
        atoms_task(AtomsDataset(WATER, targets="energy"), model=Pairs())
    with pytest.raises(ValueError, match="'layers' is an option of MoleculeNet"):
        atoms_task(WATER, model=Pairs(), layers=2)
