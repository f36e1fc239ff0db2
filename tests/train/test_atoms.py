import csv
import io
import json

import ase.io
import numpy as np
import pytest
import torch
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

from pyg_gauge.cli import main
from pyg_gauge.datasets import AtomsDataset, read_molecules
from pyg_gauge.models import Calculator, load_model
from pyg_gauge.train import atoms_task, evaluate, fit
from pyg_gauge.train._validation_split import hold_out

SMALL = {"irreps": "8x0e+4x1o+4x2e", "layers": 2}
FLAGS = [f"--{key}={value}" for key, value in SMALL.items()]
NAMES = ["CH4", "H2O", "CH3OH", "C2H6", "C2H4", "H2CO", "NH3", "CH3CH2OH", "CH3OCH3", "HCOOH"]


def conformers(names, count, **labels):
    frames = []
    for name in names:
        for _ in range(count):
            atoms = molecule(name)
            atoms.rattle(0.02, seed=len(frames))
            atoms.info = {key: label(atoms) for key, label in labels.items()}
            frames.append(atoms)
    return frames


def copper(count, seed):
    frames = []
    for n in range(seed, seed + count):
        atoms = bulk("Cu", a=3.5 + 0.02 * (n % 10), cubic=True)
        atoms.rattle(0.1, seed=n)
        results = {key: EMT().get_property(key, atoms) for key in ("energy", "forces", "stress")}
        results["energy"] -= 40_000
        if n % 5 == 0:
            del results["forces" if n % 2 else "energy"]
        atoms.calc = SinglePointCalculator(atoms, **results)
        frames.append(atoms)
    return frames


def test_a_potential_from_files_to_the_calculator(tmp_path):
    ase.io.write(tmp_path / "train.xyz", copper(40, 0))
    ase.io.write(tmp_path / "test.xyz", test := copper(4, 101))
    files = [f"{tmp_path}/train.xyz", f"--test={tmp_path}/test.xyz", f"--out={tmp_path}/run"]
    options = "--steps=150", "--batch-size=4", "--on-disk", f"--root={tmp_path}"
    assert main(["train", "atoms", *files, *options, *FLAGS]) == 0
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())["test"]
    calculator = Calculator(tmp_path / "run")
    for name, key in [("mae", "energy"), ("force_mae", "forces"), ("stress_mae", "stress")]:
        labels = np.array([atoms.calc.results[key] for atoms in test])
        errors = np.abs([calculator.get_property(key, atoms) for atoms in test] - labels)
        errors = errors @ ([1, 1, 1, 2, 2, 2] / np.array(9)) if key == "stress" else errors
        assert metrics[name] == pytest.approx(1000 * errors.mean(), rel=0.02)
        assert errors.mean() < 0.4 * labels.std()

    ase.io.write(tmp_path / "train.xyz", copper(40, 1))
    assert main(["train", "atoms", *files, *options, *FLAGS]) == 1


def test_several_targets_with_gaps_and_classes(tmp_path, capsys):
    rows = [
        [smiles, 2 * smiles.count("C") if n % 4 else "", "=alcohol" if "O" in smiles else "alkane"]
        for n, smiles in enumerate("C" * k + end for k in range(1, 7) for end in ("", "O"))
    ]
    with (tmp_path / "a.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([["SMILES", "size", "kind"], *rows])
    data, out = str(tmp_path / "a.csv"), f"{tmp_path}/run"
    labels = "--target", "size", "--classify", "kind", "--steps=150", *FLAGS
    assert main(["train", "atoms", data, f"--test={data}", f"--out={out}", *labels]) == 0
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())["test"]
    assert metrics["accuracy_kind"] == 100
    capsys.readouterr()
    assert main(["predict", f"--model={out}", "CCCO"]) == 0
    header, row = csv.reader(io.StringIO(capsys.readouterr().out))
    assert (header[-2:], row[-1]) == (["size", "kind"], "'=alcohol")
    assert float(row[-2]) == pytest.approx(6, abs=0.5)


def test_the_readout_follows_the_label():
    frames = conformers(
        NAMES, 2, mass=lambda a: a.get_masses().sum(), mean=lambda a: a.get_masses().mean()
    )
    dataset = AtomsDataset(frames, targets=["mass", "mean"])
    assert atoms_task(dataset, **SMALL).model.readouts == ["sum", "mean"]
    assert atoms_task(dataset, readout="intensive", **SMALL).model.readouts == ["mean", "mean"]


def test_a_sum_over_bonds_is_found_where_composition_says_nothing():
    generator, frames = np.random.default_rng(0), []
    for count in generator.integers(3, 25, 200):
        bonds = generator.choice([1.2, 1.5], count)
        atoms = ase.Atoms([6] * (count + 1), np.outer(np.cumsum([0, *bonds]), [1, 0, 0]))
        atoms.info = {"total": (bonds - 1.35).sum(), "typical": (bonds - 1.35).mean()}
        frames.append(atoms)
    task = atoms_task(AtomsDataset(frames, targets=["total", "typical"]), **SMALL)
    assert task.model.readouts == ["sum", "mean"]
    assert any("'total' is read out as a sum" in remark for remark in task.remarks)


@pytest.mark.parametrize("rank", [1, 2])
def test_vectors_and_tensors_are_learned(tmp_path, rank):
    def label(atoms):
        bond = atoms.positions[0] - atoms.positions[1:].mean(axis=0)
        return bond if rank == 1 else np.outer(bond, bond)

    frames = conformers(["H2O"], 40)
    for n, atoms in enumerate(frames):
        atoms.rotate(37 * n, [1, n % 3, n % 5])
        atoms.info["moment"] = label(atoms)
    task = atoms_task(AtomsDataset(frames, targets="moment"), **SMALL)
    size = np.abs([atoms.info["moment"] for atoms in frames]).mean()
    assert fit(task, 1, tmp_path, steps=150)["validation"]["mae"] < 0.15 * size


@pytest.mark.parametrize("options", [{"chiral": True}, {"readout": "pseudoscalar"}], ids=str)
def test_mirror_images_are_told_apart(tmp_path, options):
    left = next(read_molecules("[C@H](F)(Cl)Br")).data
    frames = [left.clone() for _ in range(20)]
    for n, frame in enumerate(frames):
        frame.hand, frame.pos = (-1.0) ** n, (-1) ** n * frame.pos
    dataset = AtomsDataset(frames, targets="hand")
    task = atoms_task(dataset, dataset, **options, **SMALL)
    assert fit(task, 1, tmp_path, steps=150)["test"]["mae"] < 0.1


@pytest.mark.parametrize(
    ("names", "unit"),
    [(NAMES, "formula"), (["isobutene", "cyclobutane"], "structure"), (["H2O"], "structure")],
)
def test_conformers_stay_together(names, unit):
    dataset = AtomsDataset(conformers(names, 6, energy=len))
    train, valid, found = hold_out(dataset.flat, torch.arange(len(dataset)), 0.2, 0)
    assert (found, sorted([*train, *valid])) == (unit, list(range(len(dataset))))
    if unit == "formula":
        assert not set((train // 6).tolist()) & set((valid // 6).tolist())
        assert NAMES.index("NH3") not in valid // 6  # the only nitrogen


def test_conformers_of_isomers_stay_together():
    names = ["butadiene", "2-butyne", "bicyclobutane", "cyclobutene", "methylenecyclopropane"]
    dataset = AtomsDataset(conformers(names, 6, energy=len))
    _, valid, unit = hold_out(dataset.flat, torch.arange(30), 0.1, 0)
    assert (unit, len(valid), len(set((valid // 6).tolist()))) == ("molecule", 6, 1)


def test_fine_tuning_starts_from_what_the_model_knows(qm9):
    molecules = list(qm9[qm9.get_idx_split()["valid"][:100]])
    for data in molecules:  # as another level of theory would shift them
        data.energy = data.y[0, 7] + 3.0 * (data.z == 6).sum()
    task = atoms_task(molecules, valid_share=0.2, fine_tune="qm9-U0")
    assert evaluate(task, task.valid)["mae"] < 30

    frames = conformers(["SH2", "CH3SH", "CH4"], 4, size=len)
    model = atoms_task(AtomsDataset(frames, targets="size"), fine_tune="qm9-mu").model
    source = load_model("qm9-mu")
    assert model.elements == [1, 6, 16]
    assert torch.equal(model.layers[1].conv.weight, source.layers[1].conv.weight)
    assert torch.equal(model.embedding.weight[:2], source.embedding.weight[:2])


def test_a_test_set_that_cannot_be_measured_is_refused_first():
    with pytest.raises(ValueError, match="contains N"):
        atoms_task(conformers(["H2O"], 4, energy=len), conformers(["NH3"], 1, energy=len))
