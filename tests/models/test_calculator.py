import numpy as np
import pytest
from ase import units
from ase.build import bulk, molecule
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS

from pyg_gauge.models import Calculator, MoleculeNet, save_model


@pytest.fixture
def model():
    return MoleculeNet((1, 6, 8, 14), "8x0e+4x1o+4x2e", 2, block="rich").double()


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
    with pytest.warns(UserWarning, match="did not learn from forces"):
        Calculator("qm9-U0")
