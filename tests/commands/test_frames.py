import csv

import ase.io
import numpy as np
import pytest
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, FixBondLength
from pair_potentials import Morse, ase_morse

from pyg_gauge.cli import main
from pyg_gauge.datasets import AtomsDataset
from pyg_gauge.models import Calculator, MoleculeNet, save_model

ENERGY = {"target": "energy", "unit": "eV", "forces": True, "strict": False}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(MoleculeNet((1, 8, 29), "8x0e+4x1o+4x2e", 2).double(), "run", ENERGY)
    return tmp_path


@pytest.fixture
def morse(monkeypatch):
    monkeypatch.setattr("pyg_gauge.models.evaluator.load_model", lambda *_, **__: Morse())


def test_predictions_read_back_beside_the_inputs_own_keys(folder, capsys):
    copper, water = bulk("Cu", cubic=True), molecule("H2O", vacuum=4)
    copper.rattle(0.1, seed=0)
    copper.calc, copper.info = EMT(), {"kind": "two words", "input_energy": 7, "units": "Ry"}
    copper.set_tags([1, 2, 3, 4])
    reference = copper.get_forces()
    ase.io.write("a.xyz", [copper, molecule("NH3")])
    with open("a.xyz", "a") as stream:
        stream.write("2\ncut short\nH 0 0 0\n")
    ase.io.write("a.xyz", water, append=True)

    assert main(["predict", "--model=run", "a.xyz", "--output=out.xyz"]) == 1
    errors = capsys.readouterr().err
    assert "a.xyz, record 2: Unknown element N" in errors
    assert "a.xyz, record 3" in errors
    first, ammonia, broken, last = ase.io.read("out.xyz", ":")
    expected = Calculator("run")
    for name in ("energy", "energies", "forces", "stress"):
        assert first.calc.results[name] == pytest.approx(
            expected.get_property(name, first), abs=1e-6
        )
    assert first.arrays["input_forces"] == pytest.approx(reference, abs=1e-7)
    assert first.info["input_input_energy"] == pytest.approx(copper.get_potential_energy())
    assert (first.info["kind"], first.info["input_energy"]) == ("two words", 7)
    assert first.get_tags().tolist() == [1, 2, 3, 4]
    assert (len(ammonia), ammonia.calc, len(broken)) == (4, None, 0)
    assert "Unknown element N" in ammonia.info["error"]
    assert last.get_forces() == pytest.approx(expected.get_forces(water), abs=1e-6)
    assert np.array_equal(last.cell, water.cell)
    assert AtomsDataset("out.xyz")[0].y.item() == pytest.approx(first.get_potential_energy())


def test_other_targets_become_keys_and_get_no_forces(folder):
    (folder / "a.csv").write_text('smiles,blank,U0,path,remark\nO,,-1,C:\\,"two\nlines"\n')
    assert main(["predict", "a.csv", "--output=out.xyz"]) == 0
    assert main(["predict", "a.csv", "--output=out.csv"]) == 0
    water, (_, row) = (
        ase.io.read("out.xyz"),
        csv.reader((folder / "out.csv").read_text().splitlines()),
    )
    assert water.info["U0"] == float(row[-1]) == pytest.approx(-2079, abs=1)
    assert (water.info["input_U0"], water.info["remark"], water.calc) == (-1, "two lines", None)
    assert (water.info["path"], water.info.get("blank")) == ("C:\\", None)


@pytest.mark.parametrize("command", ["predict", "relax"])
@pytest.mark.parametrize(
    ("output", "message"),
    [("a.xyz", "also an input"), ("link.xyz", "also an input"), ("b.pdf", "must end in")],
)
def test_no_input_is_overwritten(folder, capsys, command, output, message):
    ase.io.write("a.xyz", bulk("Cu"))
    (folder / "link.xyz").symlink_to("a.xyz")
    before = (folder / "a.xyz").read_bytes()
    assert main([command, "--model=run", "a.xyz", f"--output={output}"]) == 1
    assert message in capsys.readouterr().err
    assert (folder / "a.xyz").read_bytes() == before


def test_a_command_that_fails_leaves_the_old_output(folder, capsys):
    (folder / "out.xyz").write_text("old")
    assert main(["relax", "--model=qm9-U0", "O", "--output=out.xyz"]) == 1
    assert "did not learn from forces" in capsys.readouterr().err
    assert sorted(path.name for path in folder.iterdir()) == ["out.xyz", "run"]
    assert (folder / "out.xyz").read_text() == "old"


def test_relax_a_cif(morse):
    ase.io.write("crystal.cif", bulk("Cu", a=3.9, cubic=True))
    assert main(["relax", "--model=morse", "crystal.cif", "--output=relaxed.xyz"]) == 0
    relaxed = ase.io.read("relaxed.xyz")
    assert relaxed.info["converged"]
    assert relaxed.get_stress() == pytest.approx(ase_morse().get_stress(relaxed), abs=1e-7)
    assert abs(relaxed.get_stress()).max() < 1e-3


@pytest.mark.parametrize("name", ["slab.xyz", "slab.traj", "POSCAR"])
def test_relax_keeps_a_files_fixed_atoms(morse, name):
    slab = fcc111("Cu", (1, 1, 3), vacuum=6, periodic=True)
    slab.constraints, slab.info = [FixAtoms([0])], {}
    ase.io.write(name, slab)
    assert main(["relax", "--model=morse", name, "--output=out.xyz"]) == 0
    relaxed = ase.io.read("out.xyz")
    moves = np.linalg.norm(relaxed.positions - slab.positions, axis=1)
    assert (moves > 1e-6).tolist() == [False, True, True]
    assert relaxed.constraints[0].index.tolist() == [0]


def test_relax_names_what_did_not_converge(morse, capsys):
    tied, far, alone = bulk("Cu") * 2, bulk("Cu", a=4.2), molecule("Na")
    tied.constraints, alone.symbols = [FixBondLength(0, 1)], "Cu"
    ase.io.write("a.traj", [tied, far, alone])
    assert main(["relax", "--model=m", "a.traj", "no.cif", "--steps=1", "--output=out.xyz"]) == 1
    errors = capsys.readouterr().err
    assert "record 1: not converged. The constraint FixBondLengths" in errors
    assert "record 2: not converged. A force of" in errors
    assert "1 of 4 converged" in errors
    frames = ase.io.read("out.xyz", ":")
    assert [each.info["converged"] for each in frames] == [False, False, True, False]
    assert frames[0].positions == pytest.approx(tied.positions)
