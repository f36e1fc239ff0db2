"""Whatever happens to a graph after its geometry was made, a layer is right or raises."""

import meshes
import pytest
import torch
import torch_geometric.transforms as T
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_gauge import geometry, models, nn
from pyg_gauge.transforms import MeshGauge, RadiusGraph


class OwnData(Data):
    pass


def cloud(periodic=False):
    data = OwnData(z=torch.ones(8, dtype=torch.long), pos=3 * torch.rand(8, 3))
    return data.update({"cell": 3 * torch.eye(3)[None]}) if periodic else data


def convolve(data):
    torch.manual_seed(0)
    conv = nn.TensorProductConv("1x0e", "2x0e+1x1o", cutoff=3.0)
    return conv(torch.ones(data.num_nodes, 1), data.edge_index, data.edge_geom)


@pytest.mark.parametrize(
    "transform",
    [T.RandomRotate(90), T.RandomFlip(0, p=1), T.ToUndirected(), T.Center(), T.RandomJitter(1e-4)],
)
def test_the_geometry_follows_a_later_transform(transform):
    batch = Batch.from_data_list([transform(RadiusGraph(3.0)(cloud())) for _ in range(2)])
    assert_close(convolve(batch), convolve(RadiusGraph(3.0)(batch)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("transform", "periodic"),
    [
        (T.RandomScale((0.5, 0.6)), False),
        (T.RandomRotate((40, 50)), True),
        (T.ToUndirected(), True),
    ],
)
def test_edges_that_are_no_longer_right_are_refused(transform, periodic):
    with pytest.raises(ValueError, match="Apply RadiusGraph again"):
        convolve(transform(RadiusGraph(3.0)(cloud(periodic))))


@pytest.mark.parametrize("periodic", [False, True])
def test_loops_subgraphs_and_casts_keep_working(periodic):
    data = RadiusGraph(3.0)(cloud(periodic))
    assert data.edge_geom is data.edge_geom
    assert not T.AddSelfLoops("edge_geom", 0.0)(data).edge_geom[-8:].any()
    assert_close(convolve(data.subgraph(torch.arange(8))), convolve(data))
    wide = data.clone().apply(torch.Tensor.double, "pos", "edge_geom")
    assert_close(wide.edge_geom.float(), data.edge_geom)


def test_gradients_reach_positions_that_ask_for_them_later():
    data = RadiusGraph(3.0)(cloud())
    data.pos.requires_grad_()
    found, expected = (convolve(each).square().sum() for each in (data, RadiusGraph(3.0)(data)))
    assert_close(*(torch.autograd.grad(each, data.pos) for each in (found, expected)))


@pytest.mark.parametrize("depth", [1, 2])
def test_a_mesh_may_move_rigidly_and_no_more(depth):
    make = MeshGauge(depth=depth)
    parts = [T.RandomRotate(90, axis)(make(meshes.sphere(1, 0.2))) for axis in range(2)]
    moved = Batch.from_data_list(parts)
    assert_close(moved.frame, Batch.from_data_list(list(map(make, parts))).frame)
    assert moved.edge_geom is moved["edge_geom"]
    for transform in (T.RandomShear(0.5), T.ToUndirected()):
        changed = transform(make(meshes.sphere(1, 0.2)))
        with pytest.raises(ValueError, match="Apply MeshGauge again"):
            changed.down(0) if depth > 1 else changed.edge_geom


@pytest.mark.parametrize(
    ("layer", "surface", "nodes"),
    [
        (nn.IcoConv("1xscalar", "1xscalar"), geometry.icosphere(1), 162),
        (nn.GaugePool("1xscalar"), geometry.icosphere(1), 162),
        (nn.GaugeConv("1xscalar", "1xscalar", "C4"), geometry.grid((4, 4), "C4", "plane"), 25),
        (nn.MeshConv("1x0", "1x0"), MeshGauge()(meshes.sphere(1)), 50),
    ],
)
def test_features_of_a_larger_surface_are_refused(layer, surface, nodes):
    with pytest.raises(ValueError, match=r"more nodes than|has 42 vertices"):
        layer(torch.ones(2, nodes, 1), surface.edge_index, surface.edge_geom)


def test_a_graph_between_resolutions_needs_its_size():
    graph = geometry.icosphere_hierarchy(1, 2).down(0)
    for layer in (nn.IcoConv("1xscalar", "1xscalar"), nn.GaugePool("1xscalar")):
        with pytest.raises(ValueError, match="two resolutions"):
            layer(torch.ones(42, 1), graph.edge_index, graph.edge_geom)


@pytest.fixture
def model():
    return models.MoleculeNet([1], "4x0e+3x1o", 2, cutoff=2.0)


@pytest.mark.parametrize("change", ["in place", "replaced", "cell", "pbc", "cutoff"])
def test_a_prepared_structure_is_searched_again_once_it_has_changed(model, change):
    other = models.MoleculeNet([1], "4x0e", 1, cutoff=1.0)
    data = (other if change == "cutoff" else model).prepare(cloud(periodic=True))
    if change == "in place":
        data.pos.numpy()[:4] *= 0.5
    elif change == "replaced":
        data.pos = data.pos.flip(0) * 0.7
    elif change == "cell":
        data.cell = 0.8 * data.cell
    elif change == "pbc":
        data.pbc = torch.tensor([[True, False, False]])
    assert torch.equal(model(data), model(model.prepare(data)))


def test_geometry_is_not_rounded_by_autocast():
    data = RadiusGraph(3.0)(cloud(periodic=True).apply(lambda cell: 1.0123 * cell, "cell"))
    arguments = data.pos.clone().requires_grad_(), data.edge_index, data.edge_shift, data.cell
    basis = nn.EdgeBasis(2, 3.0, 8)
    with torch.autocast("cpu"):
        vectors = geometry.edge_vectors(*arguments)
        terms = basis(vectors)
    assert_close(vectors, data.edge_geom)
    assert_close(terms[:3], basis(vectors)[:3], atol=0, rtol=0)


@pytest.mark.parametrize("periodic", [False, True])
def test_torch_func_and_vectorized_hessians_of_a_model(model, periodic):
    data = cloud(periodic)
    model, pos = model.double(), data.pos[:4].double()

    def energy(pos):
        return model(Data(**data.to_dict() | {"z": data.z[:4], "pos": pos})).sum()

    functional = torch.autograd.functional
    assert_close(torch.func.grad(energy)(pos), functional.jacobian(energy, pos))
    expected = functional.hessian(energy, pos)
    assert expected.any()
    assert_close(torch.func.hessian(energy)(pos), expected)
    assert_close(functional.hessian(energy, pos, vectorize=True), expected)
    with pytest.raises(ValueError, match="vmap cannot map a neighbour search"):
        torch.vmap(energy)(torch.stack([pos, pos]))
