import json

import pytest
import torch
from ase.build import bulk, molecule
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_gauge.models import MoleculeNet, load_model, load_pretrained, save_model
from pyg_gauge.models._readouts import READOUTS
from pyg_gauge.testing import assert_equivariant


def from_atoms(atoms):
    return Data(
        z=torch.tensor(atoms.numbers),
        pos=torch.tensor(atoms.positions),
        cell=torch.tensor(atoms.cell.array)[None],
        pbc=torch.tensor(atoms.pbc)[None],
    )


def small_model(**options):
    return MoleculeNet((1, 6, 8, 14), "8x0e+4x1o+2x2e", 3, **options).double()


ETHANOL = from_atoms(molecule("CH3CH2OH"))


@pytest.mark.parametrize("readout", [*READOUTS, ["sum", "attention", "dipole"]], ids=str)
def test_symmetry_and_batching(readout):
    model = small_model(readout=readout)
    chiral = ETHANOL.clone().apply(lambda pos: pos + 0.1 * torch.randn_like(pos), "pos")
    graphs = [chiral, from_atoms(molecule("H2O")), from_atoms(molecule("C"))]
    batch = Batch.from_data_list(graphs)
    kinds = {"vector": "1o", "tensor": "tensor", "pseudoscalar": "0o"}
    assert_equivariant(model, batch, output=kinds.get(str(readout)))
    assert_close(model(batch), torch.cat([model(graph) for graph in graphs]))


def test_supercell_has_the_same_energy_per_atom():
    model, silicon = small_model(), bulk("Si")
    silicon.positions[0] += 3 * silicon.cell[1] + 0.1
    assert_close(8 * model(from_atoms(silicon)), model(from_atoms(silicon.repeat(2))))


def test_lone_atoms_and_empty_graphs():
    far = Data(z=torch.tensor([1, 6]), pos=10 * torch.eye(2, 3).double())
    empty = Data(z=far.z[:0], pos=far.pos[:0])
    batch = Batch.from_data_list([empty, far, empty])
    energy = small_model()(batch.requires_grad_("pos"))
    assert energy[0] == energy[2] == 0
    assert not torch.autograd.grad(energy.sum(), batch.pos)[0].any()


def test_ignores_the_bonds_of_pygs_qm9():
    model = small_model().float()
    plain = Data(z=ETHANOL.z, pos=ETHANOL.pos.float())
    bonded = Data(
        x=torch.rand(9, 11),
        edge_index=torch.tensor([[0], [1]]),
        edge_attr=torch.eye(1, 4),
        **plain.to_dict(),
    )
    assert torch.equal(model(bonded), model(plain))


def test_reference_energies_stay_in_float64():
    model = small_model()
    before = model(ETHANOL)
    model.reference[8] = -10_000.0001234
    assert_close(model.float()(ETHANOL), before - 10_000.0001234, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("z", "name"), [(16, "S"), (0, "Z=0"), (-1, "Z=-1"), (500, "Z=500")])
def test_unknown_elements_are_named(z, name):
    with pytest.raises(ValueError, match=f"Unknown element {name}:"):
        small_model()(Data(z=torch.tensor([1, z]), pos=torch.eye(2, 3)))


def test_saved_model_round_trip(tmp_path):
    save_model(small_model(), tmp_path)
    model = small_model(readout="dipole")
    save_model(model, tmp_path, {"target": "mu"})
    loaded = load_model(tmp_path)
    assert torch.equal(loaded(ETHANOL), model(ETHANOL))
    assert loaded.info == {"target": "mu"}

    (weights,) = tmp_path.glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"x")
    with pytest.raises(ValueError, match="damaged"):
        load_model(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(NotImplementedError, match="Upgrade"):
        load_model(tmp_path)


def test_a_failed_save_keeps_the_old_model(tmp_path, monkeypatch):
    import os

    model, replace = small_model(), os.replace
    save_model(model, tmp_path)
    monkeypatch.setattr(os, "replace", lambda a, b: 1 / 0 if b.suffix == ".json" else replace(a, b))
    with pytest.raises(ZeroDivisionError):
        save_model(small_model(), tmp_path)
    assert torch.equal(load_model(tmp_path)(ETHANOL), model(ETHANOL))


@pytest.mark.parametrize(("target", "error"), [("U0", 0.009), ("mu", 0.02)])
def test_shipped_models_know_qm9(qm9, target, error):
    batch = Batch.from_data_list(list(qm9[qm9.get_idx_split()["valid"][:500]]))
    model = load_pretrained(f"qm9-{target}")
    assert (model(batch) - batch.y[:, qm9.target_index(target)]).abs().mean() < error
    assert sum(each.nbytes for each in model.state_dict().values()) < 3e6
