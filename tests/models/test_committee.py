import csv
import io

import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule
from pair_potentials import Morse, ase_morse

from pyg_gauge.cli import main
from pyg_gauge.datasets import from_ase
from pyg_gauge.models import Calculator, MeshClassifier, MoleculeNet, save_model

ENERGY = {"target": "energy", "unit": "eV", "forces": True, "strict": False}
MEMBERS = "--model=a", "--model=b", "--model=c"


def network(elements=(1, 8, 29), **config):
    return MoleculeNet(elements, "4x0e+2x1o", 1, **config).double()


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, cutoff, key in [("a", 3.0, "energy"), ("b", 4.5, "REF_energy"), ("c", 3.5, "energy")]:
        save_model(network(cutoff=cutoff), name, ENERGY | {"target": key})


@pytest.fixture
def copper():
    atoms = bulk("Cu", cubic=True)
    atoms.rattle(0.1, seed=0)
    ase.io.write("copper.traj", atoms)
    return atoms


def of_members(name, atoms):
    return np.array([Calculator(run).get_property(name, atoms) for run in "abc"])


def test_the_calculator_gives_the_mean_and_the_spread(copper):
    committee = Calculator(["a", "b", "c"])
    for name in ("energy", "forces", "stress"):
        values = of_members(name, copper)
        assert committee.get_property(name, copper) == pytest.approx(values.mean(axis=0))
        assert committee.results[f"{name}_comm"] == pytest.approx(values)
        assert committee.results[f"{name}_var"] == pytest.approx(values.var(axis=0))
        assert committee.get_property(f"{name}_std") == pytest.approx(values.std(axis=0))
    hessians = [Calculator(run).get_hessian(copper) for run in "abc"]
    assert committee.get_hessian() == pytest.approx(np.mean(hessians, axis=0))


@pytest.mark.parametrize(
    ("build", "info", "message"),
    [
        (lambda: network((1, 8)), ENERGY, "same elements, but a has H, O, Cu and odd has H, O"),
        (network, {"target": "gap"}, "same targets, but a has energy .* and odd has gap"),
        (network, ENERGY | {"unit": "Ry"}, r"odd has energy \(Ry\)"),
        (network, ENERGY | {"charge": 1}, "same total charge"),
        (lambda: MeshClassifier(2), {}, "odd: MeshClassifier is no model of atoms"),
    ],
)
def test_a_member_that_does_not_match_is_named(build, info, message):
    save_model(build(), "odd", info)
    with pytest.raises(ValueError, match=message):
        Calculator(["a", "odd"])


def test_predictions_have_their_spread(copper, capsys):
    energies, forces = of_members("energy", copper), of_members("forces", copper)
    largest = np.sqrt(((forces - forces.mean(axis=0)) ** 2).sum(axis=2).mean(axis=0)).max()
    assert main(["predict", *MEMBERS, "copper.traj"]) == 0
    titles, row = csv.reader(io.StringIO(capsys.readouterr().out))
    assert titles[4:] == ["max_force_std (eV/Å)", "energy_std (eV)", "energy (eV)"]
    expected = largest, energies.std(), energies.mean()
    assert list(map(float, row[4:])) == pytest.approx(expected, abs=1e-6)

    assert main(["predict", *MEMBERS, "copper.traj", "--output=out.xyz"]) == 0
    frame = ase.io.read("out.xyz")
    assert frame.get_forces() == pytest.approx(forces.mean(axis=0), abs=1e-7)
    assert frame.arrays["forces_std"] == pytest.approx(forces.std(axis=0), abs=1e-7)
    assert frame.info["energy_comm"] == pytest.approx(energies)
    assert main(["predict", "--model=a", "out.xyz", "--output=again.xyz"]) == 0
    assert "energy_std" not in ase.io.read("again.xyz").info


def test_members_may_number_their_classes_differently(capsys):
    ase.io.write("water.traj", water := molecule("H2O"))
    chances = []
    for name, classes in [("a", ["sour", "sweet"]), ("b", ["sweet", "sour"])]:
        model = network(readout=["mean", "mean"])
        model.reference[:, classes.index("sweet")] = 1 + len(chances)
        save_model(model, name, {"targets": [{"target": "taste", "classes": classes}]})
        chances.append(model(from_ase(water)).softmax(1)[0, classes.index("sweet")].item())
    assert main(["predict", *MEMBERS[:2], "water.traj"]) == 0
    titles, row = csv.reader(io.StringIO(capsys.readouterr().out))
    assert (titles[4:], row[-1]) == (["taste_std", "taste"], "sweet")
    assert float(row[-2]) == pytest.approx(np.std(chances), abs=1e-6)


def test_the_mean_is_relaxed(copper, monkeypatch):
    def morse(depth, head):
        model = Morse()
        model.depth.data *= float(depth)
        return model

    monkeypatch.setattr("pyg_gauge.models.evaluator.load_model", morse)
    assert main(["relax", "--model=0.5", "--model=1.5", "copper.traj", "--output=out.xyz"]) == 0
    relaxed = ase.io.read("out.xyz")
    energy = ase_morse().get_potential_energy(relaxed)
    assert abs(ase_morse().get_forces(relaxed)).max() < 0.01
    assert relaxed.get_potential_energy() == pytest.approx(energy)
    assert relaxed.info["energy_std"] == pytest.approx(-energy / 2)
