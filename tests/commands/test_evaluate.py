import csv
import json
from pathlib import Path

import ase.io
import meshes
import numpy as np
import pytest
from ase import units
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from pair_potentials import Morse, ase_morse

from pyg_gauge.cli import main
from pyg_gauge.datasets import from_ase
from pyg_gauge.models import Calculator, MoleculeNet, evaluate, save_model
from pyg_gauge.plot import plot_parity

SMALL = "--irreps=4x0e+2x1o+2x2e", "--layers=1", "--cutoff=3.5", "--steps=2", "--out=run"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def alloys(count, calculator=EMT, keys=("energy", "forces", "stress")):
    """Of varied size and composition, with the calculator's results under these keys."""
    frames = []
    for seed in range(count):
        atoms = bulk("Cu", a=3.8) * (2 + seed % 2, 1, 1)
        atoms.symbols[: seed % 3] = "Ag"
        atoms.rattle(0.1, seed=seed)
        source = calculator()
        atoms.info = {keys[0]: source.get_potential_energy(atoms), "config_type": "ab"[seed % 2]}
        atoms.arrays[keys[1]] = source.get_forces(atoms)
        atoms.info[keys[2]] = source.get_stress(atoms)
        frames.append(atoms)
    return frames


def scores(*arguments, status=0):
    assert main(["evaluate", *arguments, "--output=scores.json"]) == status
    rows = json.loads(Path("scores.json").read_text())["scores"]
    return {row["label"]: row for row in rows if row["group"] is None}


def trained(*arguments):
    assert main(["train", *arguments]) == 0
    return json.loads(Path("run/metrics.json").read_text())["test"]


def test_figures_by_file_and_group_equal_those_by_hand():
    frames = alloys(8, keys=("REF_energy", "REF_forces", "REF_stress"))
    del frames[1].arrays["REF_forces"], frames[2].info["REF_energy"]
    ase.io.write("a.xyz", frames[:6])
    ase.io.write("b.xyz", frames[6:])
    report, oracle = evaluate(Morse(), ["a.xyz", "b.xyz"]), ase_morse()
    errors = {
        "energy": lambda a: oracle.get_potential_energy(a) - a.info["REF_energy"],
        "energy per atom": lambda a: errors["energy"](a) / len(a),
        "forces": lambda a: oracle.get_forces(a) - a.arrays["REF_forces"],
        "stress": lambda a: (oracle.get_stress(a) - a.info["REF_stress"])[[*range(6), 3, 4, 5]],
    }
    rows = {score[:3]: score for score in report.scores()}
    for file, group, numbers in [("a.xyz", "b", [1, 3, 5]), (None, None, range(8))]:
        for label, error in errors.items():
            lacking = 1 if label == "forces" else 2 if "energy" in label else None
            known = [n for n in numbers if n != lacking]
            values = 1000 * np.concatenate([np.ravel(error(frames[n])) for n in known])
            expected = abs(values).mean(), np.mean(values**2) ** 0.5
            score = rows[file, group, label]
            assert (score.mae, score.rmse) == pytest.approx(expected, rel=1e-5)
            assert (score.records, score.missing) == (len(known), len(numbers) - len(known))
    worst = max([0, *range(2, 8)], key=lambda n: np.mean(errors["forces"](frames[n]) ** 2))
    assert report.worst(1)["forces"][0][:2] == ("ab"[worst // 6] + ".xyz", worst % 6 + 1)
    assert evaluate(Morse(), frames).score("forces").mae == pytest.approx(
        report.score("forces").mae
    )


def test_a_potentials_figures_are_those_of_its_run():
    frames = alloys(12, keys=("energy_dft", "forces_dft", "stress_dft"))
    ase.io.write("train.xyz", frames[:9])
    ase.io.write("test.xyz", frames[9:])
    metrics = trained("atoms", "train.xyz", "--test=test.xyz", "--energy-key=energy_dft", *SMALL)
    found = scores("--model=run", "test.xyz")
    names = {"energy": "mae", "energy per atom": "mae_per_atom"}
    for label, name in (names | {"forces": "force_mae", "stress": "stress_mae"}).items():
        assert found[label]["mae"] == pytest.approx(metrics[name], rel=1e-4)


def test_targets_and_classes_agree_with_the_run_and_stay_text(capsys):
    frames = alloys(14)
    for number, atoms in enumerate(frames):
        atoms.info = {"gap": number / 3, "kind": ["z", r"$\bad$", "m"][number % 3]}
        atoms.info["config_type"] = "@SUM(1)"
    del frames[-1].info["gap"]
    ase.io.write("train.traj", frames[:9])
    ase.io.write("test.traj", frames[9:])
    labels = "--target=gap", "--classify=kind"
    metrics = trained("atoms", "train.traj", "--test=test.traj", *labels, *SMALL)
    found = scores("--model=run", "test.traj", "--plot=plot.png")
    assert found["gap"]["mae"] == pytest.approx(metrics["mae_gap"], rel=1e-4)
    assert found["kind"]["accuracy"] == pytest.approx(metrics["accuracy_kind"])
    assert (found["gap"]["missing"], found["kind"]["missing"]) == (1, 0)
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")

    for atoms in frames:
        atoms.info = {"other": atoms.info.get("gap", np.nan), "kind": "new", "config_type": "=1+1"}
    ase.io.write("other.traj", frames[9:])
    assert main(["evaluate", "--model=run", "other.traj", "--target=other", "--output=a.csv"]) == 0
    assert "count as wrong" in capsys.readouterr().out
    *_, gap, kind = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert (gap["group"], kind["accuracy"]) == ("'=1+1", "0.0")
    assert float(gap["mae"]) == pytest.approx(metrics["mae_gap"], rel=1e-4)


@pytest.mark.parametrize(("readout", "size"), [("vector", 3), ("tensor", 9)])
def test_vectors_and_tensors_are_scored_by_component(readout, size):
    model, water = MoleculeNet((1, 8), "4x0e+2x1o+2x2e", 1, readout=readout), molecule("H2O")
    model.info, scalar = {"target": "p"}, molecule("H2O")
    water.info["p"] = model(from_ase(water)).detach().numpy().ravel() + np.arange(size)
    assert evaluate(model, [water]).score("p").mae == pytest.approx((size - 1) / 2)
    scalar.info["p"] = 1.0
    assert "has 1 numbers, unlike" in evaluate(model, [scalar]).failures[0]


def test_a_shipped_model_takes_smiles_and_units(capsys):
    assert main(["predict", "CCO"]) == 0
    value = float(capsys.readouterr().out.split(",")[-1])
    Path("a.csv").write_text(f"smiles,E\nCCO,{(value + 1) / units.Hartree}\n")
    found = scores("--model=qm9-U0", "a.csv", "--target=E", "--energy-unit=hartree")
    assert found["U0"]["mae"] == pytest.approx(1000, abs=6)
    assert "converted from hartree" in capsys.readouterr().out


def test_another_zero_of_energy_is_explained():
    frames = alloys(9, ase_morse)
    assert evaluate(Morse(), frames).remarks == []
    for atoms in frames:
        atoms.info["energy"] += -100 * atoms.symbols.count("Cu") + 7 * atoms.symbols.count("Ag")
    report = evaluate(Morse(), frames)
    assert "(Cu -100, Ag +7 eV)" in str(report)
    assert report.score("energy per atom").mae > 1e4
    assert report.score("shifted energy per atom").mae < 1e-6
    titles = [axes.get_title().partition("\n")[0] for axes in plot_parity(report).axes]
    assert titles == ["shifted energy per atom", "forces", "stress"]
    assert "too few" in evaluate(Morse(), frames[:2]).remarks[0]


def test_each_failure_is_named_and_stops_no_other(monkeypatch, capsys):
    monkeypatch.setattr("pyg_gauge.models.evaluator.load_model", lambda *_: Morse())
    frames = alloys(5, keys=("REF_energy", "REF_forces", "REF_stress"))
    frames[1].symbols[0], frames[3].info["REF_energy"] = "Au", "failed"
    ase.io.write("a.xyz", frames)
    with open("a.xyz", "a") as stream:
        stream.write("2\ncut short\nCu 0 0 0\n")
    ase.io.write("bare.xyz", bulk("Cu"))
    assert scores("--model=m", "a.xyz", "bare.xyz", "no.xyz", status=1)["energy"]["records"] == 3
    out, errors = capsys.readouterr()
    for words in ("record 2: Unknown element Au", "record 4: 'REF_energy' is 'failed'", "record 6"):
        assert f"a.xyz, {words}" in errors
    assert "bare.xyz has no values for 'energy'" in errors
    assert "no.xyz" in errors
    assert "leave out: 5" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--energy-key=E"], "has no label 'E'. The keys found are: U0"),
        (["--forces-key=forces"], "did not learn from forces"),
        (["--classify=kind"], "classes are none"),
        (["--output=a.csv"], "also an input"),
        (["--plot=a.txt"], "must end in .png"),
    ],
)
def test_options_that_do_not_fit_are_refused(arguments, message, capsys):
    Path("a.csv").write_text("smiles,U0\nO,-2079\n")
    assert main(["evaluate", "--model=qm9-U0", "a.csv", *arguments]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("per_vertex", [False, True])
def test_a_mesh_models_test_split_agrees_with_its_run(per_vertex):
    for number, split in enumerate(["train", "val", "test", "test"] * 2):
        mesh = meshes.sphere(1 + number % 2, 0.05 + 0.03 * number)
        path = Path("shapes", split, "ab"[number // 4], f"{number}.obj")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(meshes.export(mesh, "obj"))
        if per_vertex:
            names = ["top" if z > 0.3 else "rest" if z > -0.5 else "NA" for z in mesh.pos[:, 2]]
            path.with_suffix(".txt").write_text("\n".join(names))
    metrics = trained("meshes", "shapes", "--steps=2", "--out=run")
    by_split = {score.group: score for score in evaluate("run", "shapes").scores()}
    assert by_split["test"].accuracy == pytest.approx(metrics["accuracy"])
    assert (by_split["test"].records, by_split[None].records) == (4, 8)


def test_a_committee_is_scored_by_its_mean_beside_its_spread():
    frames, info = alloys(3), {"target": "energy", "unit": "eV", "forces": True}
    for name in "ab":
        save_model(MoleculeNet((29, 47), "4x0e+2x1o", 1).double(), name, info)
    ase.io.write("a.xyz", frames)
    found = scores("--model=a", "--model=b", "a.xyz")["forces"]
    a, b = (np.concatenate([Calculator(name).get_forces(f) for f in frames]) for name in "ab")
    errors = (a + b) / 2 - np.concatenate([each.arrays["forces"] for each in frames])
    assert found["mae"] == pytest.approx(1000 * abs(errors).mean())
    assert found["spread"] == pytest.approx(500 * np.mean((a - b) ** 2) ** 0.5)
