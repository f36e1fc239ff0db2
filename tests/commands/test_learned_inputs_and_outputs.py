"""Charge and spin, labels for each atom, and compositions that a model cannot place."""

import csv
import io
import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
import torch
from ase.build import molecule
from ase.optimize import BFGS
from frames import FLAGS, sprung

from pyg_gauge.cli import main
from pyg_gauge.datasets import from_ase
from pyg_gauge.models import Calculator, ForceField, MoleculeNet, evaluate, save_model
from pyg_gauge.simulation import relax

ENERGY = {"target": "energy", "unit": "eV", "forces": True, "strict": False}
ONLY_WATER = {"output": 0, "target": "energy", "basis": [{"H": 2, "O": 1}], "lone": []}
STATES = [{"charge": 0, "spin": 1}, {"charge": 0, "spin": 3}, {"charge": -1, "spin": 1}]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name="run", info=ENERGY, **config):
    model = MoleculeNet((1, 8), "8x0e+4x1o+4x2e", 2, **config).double().eval()
    if model.conditions:
        torch.nn.init.normal_(model.states.features)
        model.offsets[1:, 0] = torch.tensor([2.0, -3.0])
    save_model(model, name, info)
    return model


def by_autograd(model, atoms, **state):
    data = from_ase(atoms).update({name: torch.tensor([value]) for name, value in state.items()})
    energy, forces, _ = ForceField(model)(data)
    return energy.item(), forces.numpy()


def table(capsys, *arguments, status=0):
    assert main(["predict", *arguments]) == status
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


@pytest.mark.parametrize("transform", [None, lambda data: data])
def test_the_calculator_follows_charge_and_spin(transform):
    model, water = saved(states=STATES), molecule("H2O")
    water.calc = Calculator("run", transform)
    for state in STATES * 2:
        water.info = dict(state)
        energy, forces = by_autograd(model, water, **state)
        assert water.get_potential_energy() == pytest.approx(energy)
        assert water.get_forces() == pytest.approx(forces)
    water.info = {"charge": 2}
    with pytest.raises(ValueError, match="never saw charge 2"):
        water.get_forces()


def test_commands_pass_on_charge_and_spin(capsys):
    model, frames = saved(states=STATES), [molecule("H2O") for _ in range(5)]
    for atoms, info in zip(frames, [*STATES, {"charge": 1}, {"spin": 0}], strict=True):
        atoms.info = dict(info)
    ase.io.write("a.xyz", frames)
    expected = [by_autograd(model, frames[0], **state)[0] for state in STATES]
    rows = table(capsys, "--model=run", "a.xyz", status=1)
    assert [float(row["energy (eV)"]) for row in rows[:3]] == pytest.approx(expected, abs=1e-6)
    assert "does not see" not in rows[2]["note"]
    assert "never saw charge 1" in rows[3]["note"]
    assert "multiplicity" in rows[4]["note"]
    assert main(["predict", "--model=run", "a.xyz", "--output=out.xyz"]) == 1
    energies = [each.get_potential_energy() for each in ase.io.read("out.xyz", ":3")]
    assert energies == pytest.approx(expected)

    assert main(["relax", "--model=run", "[OH-]", "--fmax=1000", "--output=out.xyz"]) == 0
    anion = ase.io.read("out.xyz")
    assert anion.get_potential_energy() == pytest.approx(by_autograd(model, anion, **STATES[2])[0])
    assert anion.info["charge"] == -1


def test_lammps_refuses_what_it_cannot_supply(capsys):
    saved("ions", states=STATES), saved()
    assert main(["lammps", "--model=ions", "in.test"]) == 1
    assert "needs the charge and the spin" in capsys.readouterr().err
    assert main(["lammps", "--model=run", "--model=run", "in.test"]) == 1
    assert "not a committee" in capsys.readouterr().err
    with pytest.raises(ValueError, match="same conditions"):
        Calculator(["run", "ions"])


def test_labels_of_atoms_reach_every_output(capsys):
    models = [saved(name, atom_targets={"charges": 1, "mu": 3}) for name in "ab"]
    water = molecule("H2O")
    water.arrays["mu"] = np.ones((3, 3))
    ase.io.write("a.xyz", [molecule("O2"), water])
    a, b = (
        {key: each.detach().numpy() for key, each in model.atom_outputs(from_ase(water)).items()}
        for model in models
    )
    water.calc = Calculator("a")
    assert water.get_charges() == pytest.approx(a["charges"])
    assert water.calc.results["mu"] == pytest.approx(a["mu"])
    assert Calculator(models).get_property("mu_std", water) == pytest.approx(
        abs(a["mu"] - b["mu"]) / 2
    )

    rows = table(capsys, "--model=a", "a.xyz")[2:]
    assert list(rows[0])[4:] == [
        "atom",
        "element",
        "charges",
        "mu_x",
        "mu_y",
        "mu_z",
        "energy (eV)",
    ]
    assert [row["element"] for row in rows] == ["O", "H", "H"]
    assert [float(row["mu_z"]) for row in rows] == pytest.approx(a["mu"][:, 2], abs=1e-6)
    assert main(["predict", "--model=a", "--model=b", "a.xyz", "--output=out.xyz"]) == 0
    frame = ase.io.read("out.xyz")
    assert frame.get_charges() == pytest.approx((a["charges"] + b["charges"]) / 2, abs=1e-7)
    assert frame.arrays["mu_std"] == pytest.approx(abs(a["mu"] - b["mu"]) / 2, abs=1e-7)
    assert frame.arrays["input_mu"] == pytest.approx(1)


def test_a_model_may_have_only_labels_of_atoms(capsys):
    model, water = saved(info={}, readout=[], atom_targets={"q": 1}), molecule("H2O")
    charges = model.atom_outputs(from_ase(water))["q"].detach().numpy()
    water.arrays["q"] = charges + np.array([0.3, np.nan, -0.1])
    ase.io.write("a.xyz", [water, water])
    rows = table(capsys, "--model=run", "a.xyz")
    assert [float(row["q"]) for row in rows] == pytest.approx([*charges] * 2, abs=1e-6)
    assert evaluate("run", "a.xyz").score("q").mae == pytest.approx(0.2, abs=1e-6)
    with pytest.raises(ValueError, match="gives q of each atom, not an energy"):
        Calculator("run")


@pytest.mark.parametrize("transform", [None, lambda data: data])
def test_the_calculator_withholds_an_energy_that_it_cannot_place(transform):
    model, peroxide = saved(info=ENERGY | {"compositions": [ONLY_WATER]}), molecule("H2O2")
    saved("other")
    energy, forces = by_autograd(model, peroxide)
    for calculator in (Calculator(["other", "run"], transform), Calculator("run", transform)):
        assert np.isfinite(calculator.get_potential_energy(molecule("H2O")))
        calculator.get_forces(peroxide)
        assert not [key for key in calculator.results if "energ" in key]
        with pytest.raises(ValueError, match="cannot place the energy of H2O2"):
            calculator.get_potential_energy(peroxide)
    assert calculator.get_forces(peroxide) == pytest.approx(forces)
    peroxide.calc = Calculator(calculator.model, transform, relative_energies=True)
    assert peroxide.get_potential_energy() == pytest.approx(energy)
    BFGS(peroxide, logfile=None).run(steps=1)
    with pytest.raises(ValueError, match="cannot place"):
        calculator.get_potential_energy(molecule("O2"))


def test_commands_withhold_it_too(capsys):
    model, peroxide = saved(info=ENERGY | {"compositions": [ONLY_WATER]}), molecule("H2O2")
    ase.io.write("a.xyz", [molecule("H2O"), peroxide])
    water, refused = table(capsys, "--model=run", "a.xyz", status=1)
    assert (bool(water["energy (eV)"]), refused["energy (eV)"]) == (True, "")
    assert "cannot place the energy of H2O2" in refused["note"]
    for command, status in [(["predict"], 1), (["relax", "--fmax=1000"], 0)]:
        assert main([*command, "--model=run", "a.xyz", "--output=out.xyz"]) == status
        assert "record 2" in capsys.readouterr().err
        results = ase.io.read("out.xyz").calc.results
        assert list(results) == ["forces"]
        assert results["forces"] == pytest.approx(by_autograd(model, peroxide)[1], abs=1e-6)
    (result,) = relax("run", [peroxide], steps=2)
    assert result.steps == 2
    with pytest.raises(ValueError, match="cannot place"):
        result.atoms.get_potential_energy()


def test_evaluate_reads_and_scores_as_such_a_run_did(capsys):
    def labelled(names, seed):
        frames = sprung(names, 3, seed) + sprung(names, 3, seed + 50, shift=9, charge=1)
        for number, atoms in enumerate(frames):
            atoms.arrays["F"], atoms.arrays["q"] = atoms.arrays.pop("forces"), atoms.positions[:, 2]
            atoms.info["E"], atoms.info["gap"] = atoms.info.pop("energy"), number % 3
        return frames

    ase.io.write("train.xyz", labelled(["H2O"], 0))
    ase.io.write("test.xyz", labelled(["H2O", "H2O2"], 100))
    labels = "--energy-key=E", "--forces-key=F", "--energy-unit=kcal/mol", "--target", "q", "gap"
    options = "--readout", "mean", "--steps=2", "--out=run", *FLAGS
    assert main(["train", "atoms", "train.xyz", "--test=test.xyz", *labels, *options]) == 0
    metrics = json.loads(Path("run/metrics.json").read_text())["test"]
    report = evaluate("run", "test.xyz")
    names = {"energy": "mae", "forces": "force_mae", "q": "mae_q", "gap": "mae_gap"}
    for label, name in names.items():
        assert report.score(label).mae == pytest.approx(metrics[name], rel=1e-4)
    assert ["cannot place the energy of H2O2" in each for each in report.failures] == [True] * 6
    assert not [each for each in report.remarks if "charge" in each]
