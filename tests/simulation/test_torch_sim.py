import pytest
import torch
from ase.build import bulk

from pyg_gauge.models import Calculator, MoleculeNet

torch_sim = pytest.importorskip("torch_sim")


@pytest.fixture
def model():
    from pyg_gauge.simulation.torch_sim import TorchSimModel

    return TorchSimModel(MoleculeNet(range(1, 30), "8x0e+4x1o", 2).double())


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


def charged(crystals, *keys):
    return torch_sim.io.atoms_to_state(crystals, system_extras_map={key: key for key in keys})


@pytest.mark.parametrize("key", ["charge", "total_charge"])
def test_a_charge_that_the_model_cannot_see_is_refused(model, key):
    crystals = [bulk("Si"), bulk("Mg")]
    crystals[0].info[key] = crystals[1].info[key] = 0
    assert model(charged(crystals, key))["energy"].equal(model(charged(crystals))["energy"])
    crystals[1].info[key] = -1
    with pytest.raises(ValueError, match="total charge of -1"):
        model(charged(crystals, key))


def test_charges_reach_a_committee_and_compositions_are_checked():
    from pyg_gauge.simulation.torch_sim import TorchSimModel

    states = [{"charge": 0}, {"charge": 1}]
    members = [MoleculeNet([12, 14], "8x0e+4x1o", 1, states=states).double() for _ in range(2)]
    members[0].offsets[1] = 3.0
    crystals, model = [bulk("Si"), bulk("Mg")], TorchSimModel(members)
    with pytest.raises(ValueError, match="needs the 'charge'"):
        model(charged(crystals))
    for charge, atoms in enumerate(crystals):
        atoms.info["total_charge"] = charge
    state = charged(crystals, "total_charge")
    expected = [Calculator(members).get_potential_energy(each) for each in crystals]
    assert model(state)["energy"].tolist() == pytest.approx(expected)
    crystals[0].info["charge"] = crystals[1].info["charge"] = 0
    with pytest.raises(ValueError, match="charge is ambiguous"):
        model(charged(crystals, "charge", "total_charge"))

    only_silicon = {"output": 0, "target": "energy", "basis": [{"Si": 1}], "lone": []}
    members[1].info = {"compositions": [only_silicon]}
    with pytest.raises(ValueError, match="cannot place the energy of Mg2"):
        TorchSimModel(members)(state)
    found = TorchSimModel(members, relative_energies=True)(state)
    assert found["energy"].tolist() == pytest.approx(expected)
