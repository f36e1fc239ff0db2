import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from ase.cluster import Icosahedron
from ase.constraints import FixAtoms, FixBondLength, FixCartesian, FixScaled
from ase.filters import FrechetCellFilter
from ase.optimize import LBFGS
from pair_potentials import Morse, ase_morse

from pyg_gauge.simulation import relax, relaxation


def disturbed(atoms, seed=0):
    strain = np.random.default_rng(seed).normal(0, 0.02, (3, 3)) * np.outer(atoms.pbc, atoms.pbc)
    atoms.set_cell(atoms.cell @ (np.eye(3) + strain), scale_atoms=True)
    atoms.rattle(0.08, seed=seed)
    return atoms


def test_ases_minima_in_order_and_in_fewer_steps(monkeypatch):
    monkeypatch.setattr(relaxation, "_ATOMS_IN_A_BATCH", 12)
    shapes = bulk("Cu", cubic=True), Icosahedron("Cu", 2), bulk("Cu"), bulk("Cu", "hcp", 2.6)
    structures = [disturbed(Atoms(each), seed) for seed, each in enumerate(shapes)]
    results, steps = relax(Morse(), structures, fmax=1e-3), 0
    for atoms, result in zip(structures, results, strict=True):
        atoms.calc = ase_morse()
        optimizer = LBFGS(FrechetCellFilter(atoms) if atoms.pbc.any() else atoms, logfile=None)
        optimizer.run(fmax=1e-3)
        steps += optimizer.nsteps
        assert result.converged
        energy = result.atoms.get_potential_energy()
        assert energy == pytest.approx(atoms.get_potential_energy(), abs=1e-4)
        assert energy == pytest.approx(ase_morse().get_potential_energy(result.atoms), abs=1e-9)
        assert result.atoms.cell.cellpar() == pytest.approx(atoms.cell.cellpar(), rel=2e-3)
    assert sum(result.steps for result in results) < steps


def test_a_slab_keeps_its_open_axis_in_any_orientation():
    slab = disturbed(fcc111("Cu", (1, 1, 3), vacuum=6))
    slab.rotate(40, "x", rotate_cell=True)
    ((relaxed, _, error),) = relax(Morse(), [slab])
    assert error is None
    assert np.array_equal(relaxed.cell[2], slab.cell[2])
    assert relaxed.cell[:2] @ slab.cell.normal(2) == pytest.approx(0, abs=1e-9)
    assert relaxed.cell.lengths()[0] == pytest.approx(relaxed.cell.lengths()[1], abs=2e-3)


def test_fixed_coordinates_stay_and_so_does_their_cell():
    slab = fcc111("Cu", (1, 1, 4), vacuum=6, periodic=True)
    slab.rattle(0.08, seed=0)
    slab.constraints = [FixAtoms([0]), FixCartesian(1, (0, 0, 1)), FixScaled(2, (1, 1, 0))]
    (result,) = relax(Morse(), [slab])
    assert result.converged
    moved = result.atoms.positions != slab.positions
    assert moved.tolist() == [[0, 0, 0], [1, 1, 0], [0, 0, 1], [1, 1, 1]]
    assert np.array_equal(result.atoms.cell, slab.cell)


def test_a_fixed_cell():
    crystal = disturbed(bulk("Cu", cubic=True))
    (result,) = relax(Morse(), [crystal], fixed_cell=True)
    assert np.array_equal(result.atoms.cell, crystal.cell)
    assert abs(ase_morse().get_forces(result.atoms)).max() < 0.01


def test_each_failure_is_named_and_stops_no_other():
    pair = [[0, 0, 0], [0, 0, 2.5]]
    cases = [
        (Atoms("Cu2", pair), None),
        (Atoms("CuO", pair), "Unknown element O"),
        (Atoms("Cu2"), "same place"),
        (Atoms("Cu2", pair, constraint=FixBondLength(0, 1)), "FixBondLength"),
        (Atoms("Cu2", pair, info={"charge": 1}), "charge"),
        (Atoms("Cu", pbc=True), "cell"),
        (Atoms(), "one or more atoms"),
        (disturbed(bulk("Cu") * 2), "left after 6 steps"),
        (Atoms("Cu"), None),
    ]
    results = relax(Morse(), [atoms for atoms, _ in cases], steps=6)
    for result, (atoms, words) in zip(results, cases, strict=True):
        assert result.atoms.numbers.tolist() == atoms.numbers.tolist()
        assert result.converged if words is None else words in result.error


def test_a_hole_in_the_potential_is_no_minimum():
    model = Morse()
    model.depth.data *= -1
    assert "closer than 0.5 Å" in relax(model, [bulk("Cu", a=2.0)])[0].error
