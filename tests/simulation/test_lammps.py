"""Against the real program, which ``make test-lammps`` installs."""

import os
import subprocess
import sysconfig
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk

from pyg_gauge.models import Calculator, MoleculeNet, save_model

pytestmark = pytest.mark.lammps
ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "build" / "lammps" / "bin"
CASE = """
clear
units metal
processors * 1 1
read_data {name}.data
pair_style mliap unified EXISTS 0
pair_coeff * * Si C
compute energies all pe/atom
compute virial all pressure NULL virial
thermo_style custom step pe c_virial[*]
dump atoms all custom 20 {name}.dump id x y z fx fy fz c_energies
dump_modify atoms sort id format float %.15g
velocity all set 20 3 0
fix move all nve
neighbor 0.3 bin
run 20
print "$(pe) {pressures}" file {name}.txt
"""


def structures():
    crystal, tiny = bulk("SiC", "zincblende", 4.4, cubic=True) * (3, 1, 2), bulk("Si", cubic=True)
    crystal.set_cell(crystal.cell + 0.3 * np.tri(3, k=-1), scale_atoms=True)
    # The second rank has no atoms of these, and nobody has a pair of the last.
    cluster = Atoms("SiCSi", [[2, 2, 2], [3.8, 2, 2], [4, 4, 2]], cell=[30, 12, 12], pbc=True)
    found = {"crystal": crystal, "tiny": tiny, "cluster": cluster, "alone": cluster[:1]}
    for atoms in found.values():
        atoms.rattle(0.1, seed=0)
    return found


def run_lammps(folder, ranks, script, *options):
    (folder / "in.test").write_text(script)
    environment = os.environ | {
        "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")]),
        "OMP_NUM_THREADS": "1",
    }
    launcher = "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np"
    command = "python", "-m", "pyg_gauge.cli", "lammps", "--model=run", *options, "in.test"
    return subprocess.run(
        [*launcher, str(ranks), *command, "-log", "none"], cwd=folder, env=environment,
        capture_output=True, text=True, timeout=900,
    )  # fmt: skip


@pytest.fixture
def model(tmp_path):
    model = MoleculeNet((1, 6, 14), "8x0e+4x1o+4x2e", 3, cutoff=4.0).double()
    model.reference[14] = -5.0
    save_model(model, tmp_path / "run")
    for name, atoms in structures().items():
        path = tmp_path / f"{name}.data"
        ase.io.write(path, atoms, "lammps-data", specorder=["Si", "C"], masses=True)
    return model


@pytest.mark.parametrize("ranks", [1, 2])
def test_energies_forces_and_pressure_equal_ases_after_atoms_have_moved(model, tmp_path, ranks):
    pressures = " ".join(f"$(c_virial[{n}])" for n in (1, 2, 3, 6, 5, 4))
    script = "".join(CASE.format(name=name, pressures=pressures) for name in structures())
    finished = run_lammps(tmp_path, ranks, script)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert f"on {ranks} procs" in finished.stdout
    for name, atoms in structures().items():
        rows = (tmp_path / f"{name}.dump").read_text().splitlines()[-len(atoms) :]
        table, totals = np.loadtxt(rows, ndmin=2), np.loadtxt(tmp_path / f"{name}.txt")
        atoms.positions, atoms.calc = table[:, 1:4], Calculator(model)
        assert table[:, 4:7] == pytest.approx(atoms.get_forces(), abs=1e-9)
        assert table[:, 7] == pytest.approx(atoms.get_potential_energies(), abs=1e-9)
        assert totals[0] == pytest.approx(atoms.get_potential_energy(), abs=1e-8)
        assert -totals[1:] * units.bar == pytest.approx(atoms.get_stress(), rel=1e-6, abs=1e-12)


def test_other_units_stop_all_ranks(model, tmp_path):
    script = CASE.format(name="tiny", pressures="").replace("metal", "real")
    finished = run_lammps(tmp_path, 2, script)
    assert finished.returncode != 0
    assert "Use 'units metal'" in finished.stderr


def test_a_composition_is_judged_over_all_ranks(model, tmp_path):
    only_sic = {"output": 0, "target": "energy", "basis": [{"Si": 1, "C": 1}], "lone": []}
    save_model(model, tmp_path / "run", {"compositions": [only_sic]})
    Atoms("SiC", [[2, 2, 2], [20, 2, 2]], cell=[30, 12, 12]).write(
        tmp_path / "apart.data", "lammps-data", specorder=["Si", "C"], masses=True
    )
    script = "".join(CASE.format(name=name, pressures="") for name in ("apart", "cluster"))
    assert "cannot place the energy of CSi2" in run_lammps(tmp_path, 2, script).stderr
    assert run_lammps(tmp_path, 2, script, "--relative-energies").returncode == 0
