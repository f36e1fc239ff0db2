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
    assert replayed._fields[True].replays >= 3


def test_a_missing_device_is_named(model):
    with pytest.raises(ValueError, match="Cannot use the device 'cuda:99'"):
        Calculator(model, device="cuda:99")
