from pathlib import Path

import ase.io
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from line_task import begin

from pyg_gauge.cli import main
from pyg_gauge.datasets import AtomsDataset
from pyg_gauge.models import Calculator, MoleculeNet, load_model
from pyg_gauge.train import atoms_task, evaluate, fit

CHECKPOINT = Path(__file__).parents[1] / "models/mace_files/heads.model"


def labelled(atoms, calculator, shift):
    frames = [atoms.copy() for _ in range(12)]
    for seed, frame in enumerate(frames):
        frame.rattle(0.05, seed=seed)
        energy, forces = calculator.get_potential_energy(frame), calculator.get_forces(frame)
        frame.calc = SinglePointCalculator(frame, energy=energy + shift * len(frame), forces=forces)
    return frames


def test_a_checkpoint_is_trained_resumed_and_saved_with_all_its_elements(tmp_path, capsys):
    ase.io.write(path := tmp_path / "train.xyz", labelled(bulk("C"), EMT(), -9000))
    source = load_model(CHECKPOINT, "pbe")
    task = atoms_task(path, fine_tune=source)
    before = evaluate(task, task.valid)
    begin(task, tmp_path / "run", steps=20)
    options = f"--fine-tune={CHECKPOINT}", "--head=pbe", "--steps=20", f"--out={tmp_path}/run"
    assert main(["train", "atoms", str(path), *options]) == 0
    assert "Resuming" in capsys.readouterr().err

    tuned = load_model(tmp_path / "run")
    task.network.load_state_dict(tuned.state_dict())
    assert evaluate(task, task.valid)["force_mae"] < before["force_mae"]
    assert (type(tuned), tuned.elements) == (type(source), source.elements)
    assert (tuned.reference != source.reference).nonzero().tolist() == [[6]]
    intervals = int(tuned.table.intervals)
    tuned.refine_tables()
    assert tuned.table.intervals == intervals
    pairs = zip(tuned.layers[1].radial.weights, source.layers[1].radial.weights, strict=True)
    assert not any(torch.equal(*pair) for pair in pairs)


@pytest.mark.parametrize("kind", ["imported", "ours"])
def test_another_zero_of_energy_costs_nothing_and_other_elements_stay(kind):
    source = MoleculeNet((1, 6, 8), "8x0e+4x1o", 2)
    source = load_model(CHECKPOINT, "pbe") if kind == "imported" else source
    source.reference[8], calculator = -2000.0, Calculator(source)
    task = atoms_task(frames := labelled(bulk("C"), calculator, -9000), fine_tune=source)
    errors = evaluate(task, task.valid)  # in meV, and not zero since tables are coarser
    assert errors["mae_per_atom"] < 0.5
    assert errors["force_mae"] < 10 * abs(frames[0].get_forces()).max()
    water = molecule("H2O")
    expected = calculator.get_potential_energy(water)
    assert Calculator(task.network).get_potential_energy(water) == pytest.approx(expected, abs=5e-4)


def test_what_a_checkpoint_cannot_learn_is_refused():
    source, gold = load_model(CHECKPOINT, "pbe"), labelled(bulk("Au"), EMT(), 0)
    with pytest.raises(ValueError, match="contains Au, which the potential has no weights for"):
        atoms_task(gold, fine_tune=source)
    with pytest.raises(ValueError, match="learns only an energy"):
        atoms_task(AtomsDataset(gold, targets="energy"), fine_tune=source)
    with pytest.raises(ValueError, match="keeps its shape"):
        atoms_task(gold, fine_tune=source, layers=2)


def test_a_checkpoint_takes_reference_energies(tmp_path):
    source, shifts = load_model(CHECKPOINT, "pbe"), {"H": -13.0, "C": -1000.0, "O": -2000.0}
    calculator, water = Calculator(source), molecule("H2O")
    frames = labelled(molecule("CH3OH"), calculator, -3052 / 6)
    fit(atoms_task(frames, fine_tune=source), out=tmp_path / "open", steps=1)
    with pytest.raises(ValueError, match="cannot place the energy of H2O"):
        load_model(tmp_path / "open").check_composition(torch.tensor(water.numbers))
    e0s = {name: calculator.get_potential_energy(Atoms(name)) + by for name, by in shifts.items()}
    fit(atoms_task(frames, fine_tune=source, e0s=e0s), out=tmp_path / "tied", steps=1)
    tuned = Calculator(tmp_path / "tied")
    assert {name: tuned.get_potential_energy(Atoms(name)) for name in e0s} == e0s
    expected = calculator.get_potential_energy(water) - 2026
    assert tuned.get_potential_energy(water) == pytest.approx(expected, abs=0.05)
