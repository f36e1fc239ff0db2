import pytest
import torch
from ase.build import bulk

from pyg_gauge.models import Calculator, MoleculeNet

torch_sim = pytest.importorskip("torch_sim")


@pytest.fixture
def model():
    from pyg_gauge.simulation.torch_sim import TorchSimModel

    return TorchSimModel(MoleculeNet(range(1, 30), "8x0e+4x1o", 2, block="rich").double())


def test_torch_sims_own_checks(model):
    from torch_sim.models.interface import validate_model_outputs

    validate_model_outputs(model, model.device, torch.float64)


def test_a_batch_equals_ase_after_dynamics(model):
    crystals = [bulk("Si"), bulk("Mg") * (2, 1, 1)]
    state = torch_sim.integrate(
        crystals, model, integrator=torch_sim.Integrator.nve, n_steps=5, temperature=900,
        timestep=0.002,
    )  # fmt: skip
    found, expected = model(state), Calculator(model.model)
    for number, atoms in enumerate(state.to_atoms()):
        atoms.calc = expected
        assert found["energy"][number].item() == pytest.approx(atoms.get_potential_energy())
        assert found["stress"][number].numpy() == pytest.approx(atoms.get_stress(voigt=False))
        forces = found["forces"][state.system_idx == number]
        assert forces.numpy() == pytest.approx(atoms.get_forces())
