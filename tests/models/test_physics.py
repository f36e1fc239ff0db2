import pytest
import torch
from ase.build import bulk, molecule
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.nn.models import SchNet
from torch_geometric.utils import scatter

from pyg_gauge import geometry, nn
from pyg_gauge.datasets import from_ase
from pyg_gauge.models import ForceField, MoleculeNet, load_pretrained
from pyg_gauge.testing import assert_physical
from pyg_gauge.transforms import RadiusGraph


def small_model(**options):
    return MoleculeNet((1, 6, 8, 14), "8x0e+4x1o+4x2e", 2, **options)


class OwnModel(torch.nn.Module):
    """As a user writes one: it reads the edges of a transform."""

    elements, cutoff = (1, 8), 4.0

    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(9, 8)
        self.conv = nn.TensorProductConv("8x0e", "8x0e+4x1o+4x2e", cutoff=4.0)
        self.product = nn.FieldProduct(self.conv.irreps_out)

    def forward(self, data):
        x = self.conv(self.embedding(data.z), data.edge_index, data.edge_geom)
        return scatter(self.product.dot(x, x).tanh().sum(dim=1), data.batch, 0, data.num_graphs)


class Pairs(torch.nn.Module):
    elements, cutoff = (1,), 4.0

    def __init__(self, energy):
        super().__init__()
        self.energy = energy

    def forward(self, data):
        pairs = self.energy(data.edge_geom.norm(dim=1))
        return scatter(pairs, data.batch[data.edge_index[1]], 0, data.num_graphs)


@pytest.mark.parametrize(
    ("options", "claims"),
    [
        ({}, {}),
        ({"pair_rank": 2, "radial_gain": 0.3}, {}),
        ({"repulsion": False, "norm_eps": None, "mix_first": False}, {"repulsive": False}),
        ({"chiral": True}, {"reflections": False}),
        ({"readout": "pseudoscalar"}, {"reflections": False, "repulsive": False}),
        ({"readout": "mean"}, {"extensive": False}),
        ({"readout": "attention"}, {"extensive": False}),
        ({"readout": ["sum", "attention"]}, {}),
    ],
    ids=str,
)
def test_our_models_are_physical(options, claims):
    model = small_model(**options)
    model.reference[8] = -2000.0
    assert_physical(model, **claims)


def test_the_shipped_model_is_physical():
    assert_physical(load_pretrained(), periodic=False)


def test_a_users_model_is_physical():
    assert_physical(OwnModel(), transform=RadiusGraph(4.0), repulsive=False)
    assert_physical(Pairs(lambda r: (4 - r) ** 3 / r), transform=RadiusGraph(4.0))


@pytest.mark.parametrize(
    ("energy", "message"),
    [
        (lambda r: 1 / r, "energy jumps"),
        (lambda r: 4 - r, "Forces jump"),
        (lambda r: (4 - r) ** 3 * r.detach(), "finite differences"),
        (lambda r: (4 - r) ** 3, "rise without bound as H and H approach"),
        (lambda r: (4 - r) ** 3 * (1 / r - 0.4 * r * r), "rise without bound as a cell shrinks"),
    ],
)
def test_the_suite_finds_faults(energy, message):
    with pytest.raises(AssertionError, match=message):
        assert_physical(Pairs(energy), transform=RadiusGraph(4.0))


def test_forces_and_stress_equal_ases_lennard_jones():
    from ase.calculators.lj import LennardJones

    crystals = [bulk("Ar", "fcc", a, cubic=True) for a in (4.0, 4.3)]
    for crystal in crystals:
        crystal.rattle(0.1, seed=1)
        crystal.calc = LennardJones(sigma=2.5, rc=6.0)
    batch = RadiusGraph(6.0)(Batch.from_data_list(list(map(from_ase, crystals))))
    out = ForceField(Pairs(lambda r: 2 * ((2.5 / r) ** 12 - (2.5 / r) ** 6)), stress=True)(batch)
    for n, crystal in enumerate(crystals):
        assert_close(out.forces[batch.batch == n], torch.tensor(crystal.get_forces()))
        assert_close(out.stress[n], torch.tensor(crystal.get_stress(voigt=False)))


def test_training_on_forces_stays_fused_and_equals_the_message_path(monkeypatch):
    model = small_model().double()
    batch = Batch.from_data_list([from_ase(bulk("Si").repeat((1, 1, 2)))] * 2)
    batch.pos += 0.1 * torch.randn_like(batch.pos)

    def gradients():
        loss = sum(each.square().sum() for each in ForceField(model, stress=True)(batch))
        return torch.autograd.grad(loss, list(model.parameters()))

    with monkeypatch.context() as patch:
        patch.setattr(nn.TensorProductConv, "propagate", None)
        fused = gradients()
    for layer in model.layers:
        layer.conv.path = "message"
    assert_close(fused, gradients())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_forces_without_a_graph(mode):
    field = ForceField(small_model().double(), stress=True)
    expected = field(from_ase(bulk("Si", a=5.0)))
    with mode():
        found = field(from_ase(bulk("Si", a=5.0)))
    assert_close(found, expected)
    assert not any(each.requires_grad for each in found)


def test_md17_data_and_schnet_work_unchanged():
    water = molecule("H2O")
    frame = Data(
        z=torch.tensor(water.numbers),
        pos=torch.tensor(water.positions).float(),
        energy=torch.zeros(1),
        force=torch.zeros(3, 3),
    )
    batch = Batch.from_data_list([frame, frame])

    def edges(pos, batch):
        edge_index = geometry.radius_graph(pos, 5.0, batch)
        return edge_index, geometry.edge_vectors(pos, edge_index).norm(dim=1)

    schnet = SchNet(8, 8, 1, cutoff=5.0, interaction_graph=edges)
    for field in ForceField(small_model()), ForceField(schnet, inputs=("z", "pos", "batch")):
        forces = field(batch).forces
        assert (forces.shape, forces.dtype) == (batch.force.shape, batch.force.dtype)
        assert forces.abs().max() > 0
        assert_close(forces.sum(dim=0), torch.zeros(3))
    assert not batch.pos.requires_grad


def test_refusals():
    water = from_ase(molecule("H2O"))
    with pytest.raises(ValueError, match="does not depend on 'pos'"):
        ForceField(lambda data: data.pos.detach().sum()[None])(water)
    with pytest.raises(ValueError, match="needs a 'cell'"):
        ForceField(small_model(), stress=True)(water)
    with pytest.raises(ValueError, match="no meaning in a periodic cell"):
        small_model(readout="dipole")(from_ase(bulk("Si")))
