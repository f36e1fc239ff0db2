import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.md.verlet import VelocityVerlet
from ase.neighborlist import neighbor_list
from ase.optimize import BFGS

from pyg_gauge.datasets import from_ase
from pyg_gauge.geometry.neighbor_list import NeighborList, Positions
from pyg_gauge.models import Calculator, MoleculeNet, save_model


@pytest.fixture
def model():
    return MoleculeNet((1, 6, 8, 14), "8x0e+4x1o+4x2e", 2).double()


def test_forces_and_stress_equal_ases_finite_differences(model, tmp_path):
    save_model(model, tmp_path)
    silicon = bulk("Si")
    silicon.set_cell(silicon.cell + 0.1 * np.tri(3))
    silicon.rattle(0.1, seed=0)
    silicon.calc = Calculator(tmp_path)
    assert silicon.get_forces() == pytest.approx(
        calculate_numerical_forces(silicon, 1e-5), abs=1e-7
    )
    assert silicon.get_stress() == pytest.approx(
        calculate_numerical_stress(silicon, 1e-5), abs=1e-7
    )


def test_dynamics_conserve_energy_and_relaxing_lowers_it(model):
    water = molecule("H2O")
    water.calc = Calculator(model)
    start = water.get_total_energy()
    VelocityVerlet(water, 0.1 * units.fs).run(50)
    assert abs(water.get_total_energy() - start) < 1e-3 * water.get_kinetic_energy()
    BFGS(water, logfile=None).run(steps=3)
    assert water.get_potential_energy() < start
    with pytest.raises(PropertyNotImplementedError):
        water.get_stress()


def test_only_potentials_are_trusted():
    with pytest.raises(ValueError, match="not an energy"):
        Calculator("qm9-mu")
    with pytest.raises(ValueError, match="did not learn from forces"):
        Calculator("qm9-U0")


@pytest.mark.parametrize("stated", ["info", "partial charges"])
def test_a_charge_that_the_model_cannot_see_is_refused(model, stated):
    water = molecule("H2O")
    water.set_initial_charges([-0.8, 0.4, 0.401])
    water.calc = Calculator(model)
    neutral = water.get_potential_energy()
    if stated == "info":
        water.info["charge"] = 1
    else:
        water.set_initial_charges([0, 0.5, 0.5])
    with pytest.raises(ValueError, match=r"total charge of \+1"):
        water.get_potential_energy()
    model.info = {"charge": 1}  # as training on cations alone leaves it
    water.set_initial_charges([0, 0.5, 0.5])
    assert water.get_potential_energy() == neutral


def test_replayed_results_equal_eager_ones_at_any_size(model):
    replayed, eager = Calculator(model), Calculator(model, replay=False)
    for seed, repeats in enumerate([1, 1, 2, 1, 3, 2, 5, 4, 1]):
        silicon = bulk("Si") * (repeats, 1, 1)
        silicon.rattle(0.3, seed=seed)
        for name in ("energy", "forces", "stress"):
            assert np.array_equal(*(c.get_property(name, silicon) for c in (replayed, eager)))
    assert replayed._evaluator.step.replays >= 3


def test_a_missing_device_is_named(model):
    with pytest.raises(ValueError, match="Cannot use the device 'cuda:99'"):
        Calculator(model, device="cuda:99")


def test_energies_of_atoms_add_up_and_follow_the_atoms(model):
    model.reference[[1, 8]] = torch.tensor([-13.0, -2000.0], dtype=torch.float64)
    water = molecule("H2O") + Atoms("O", [[20, 0, 0]])
    water.calc = Calculator(model)
    energies = water.get_potential_energies()
    assert energies.sum() == pytest.approx(model(from_ase(water)).item(), abs=1e-10)
    assert energies[1] == pytest.approx(energies[2], abs=1e-10)
    assert energies[3] == pytest.approx(water.calc.get_potential_energy(Atoms("O")), abs=1e-10)


@pytest.mark.parametrize("atoms", [molecule("H2O"), bulk("Si"), Atoms("H")], ids=str)
def test_the_hessian_equals_differences_of_forces(model, atoms):
    atoms.rattle(0.05, seed=0)
    calculator, rows = Calculator(model), []
    for step in 1e-5 * np.eye(3 * len(atoms)):
        moved = [atoms.copy(), atoms.copy()]
        moved[0].positions -= step.reshape(-1, 3)
        moved[1].positions += step.reshape(-1, 3)
        rows.append(np.subtract(*map(calculator.get_forces, moved)).ravel() / 2e-5)
    assert calculator.get_hessian(atoms) == pytest.approx(np.array(rows), abs=1e-5)


def test_float64_when_asked_leaves_the_callers_model_alone(model):
    water = molecule("H2O")
    forces = Calculator(model.float(), dtype="float64").get_forces(water)
    assert model.embedding.weight.dtype == torch.float32
    assert np.array_equal(forces, Calculator(model.double()).get_forces(water))


@pytest.mark.parametrize("atoms", [bulk("Si"), fcc111("Al", (1, 2, 2)), molecule("C6H6")], ids=str)
def test_the_skin_gives_ases_pairs_while_atoms_and_cell_move(atoms):
    neighbors, random = NeighborList(4.0, 0.5), np.random.default_rng(0)
    for step in range(60):
        if step % 20 < 10:
            atoms.positions += random.normal(0, 0.04, (len(atoms), 3))
        else:
            strain = random.normal(0, 0.005, (3, 3)) - 0.012 * np.eye(3)
            atoms.cell = atoms.cell @ (np.eye(3) + strain)
            atoms.positions += (step % 2) * atoms.positions @ strain
        graph = np.zeros(len(atoms), np.int64)
        now = Positions(atoms.positions, atoms.cell.array[None], atoms.pbc[None], graph)
        lengths = np.linalg.norm(neighbors(now, torch.float64).vectors, axis=1)
        assert np.sort(lengths) == pytest.approx(np.sort(neighbor_list("d", atoms, 4.0)))
    assert 2 < neighbors.searches < 25


def test_what_changes_within_the_skin_is_still_checked(model):
    pair = Atoms("H2", [[0, 0, 0], [0, 0, 0.1]], calculator=Calculator(model))
    pair.get_forces()
    for change, message in [(0.0, "same place"), (np.nan, "NaN")]:
        pair.positions[1, 2] = change
        with pytest.raises(ValueError, match=message):
            pair.get_forces()
    pair.positions[1, 2], pair.numbers[0] = 0.1, 2
    with pytest.raises(ValueError, match="Unknown element He"):
        pair.get_forces()


def test_a_subclass_keeps_its_own_forward():
    class Tilted(MoleculeNet):
        def forward(self, data):
            return super().forward(data) + data.pos[:, 0].sum()

    forces = Calculator(Tilted((1, 8), "4x0e", 1)).get_forces(molecule("H2O"))
    assert forces.sum(axis=0) == pytest.approx([-3, 0, 0], abs=1e-5)
