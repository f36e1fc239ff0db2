import runpy
from pathlib import Path

import pytest
import torch
from layer_cases import assert_same, build, bumpy_mesh, derivatives
from torch.testing import assert_close

from pyg_gauge import geometry, nn, testing
from pyg_gauge.kernels import Replay, use_backend

PEERS = Path(__file__).parents[2] / "benchmarks" / "e3nn_layers.py"
pytestmark = pytest.mark.usefixtures("float64")
both_paths = pytest.mark.parametrize("path", ["fused", "message"])


@pytest.fixture
def layer(float64):
    return nn.EquivariantAttention("4x0e+2x1o", "2x0e+2x1o", heads=2, lmax=1, cutoff=3.0)


def cloud(width=10):
    return torch.randn(7, width), torch.randint(7, (2, 25)), torch.randn(25, 3)


@both_paths
def test_equals_e3nn_to_second_order(path):
    options = {"heads": 2, "lmax": 1, "cutoff": 3.0, "path": path}
    layer = nn.EquivariantAttention("32x0e+3x1o", "2x0e+2x1o", **options)  # in two strips and one
    torch.nn.init.normal_(layer.query.bias.weight)
    peer = runpy.run_path(str(PEERS))["E3nnAttention"](layer)
    x, edge_index, vectors = cloud(41)
    arguments = x.requires_grad_(), edge_index, vectors.requires_grad_()
    no_weights = torch.nn.Identity()
    assert_same(*(derivatives(each, arguments, owner=no_weights) for each in (layer, peer)), 1e-10)


def test_equals_complex_arithmetic_on_a_mesh():
    """Under SO(2) a vector is a complex number, which the transporter multiplies by a phase."""
    mesh, layer = bumpy_mesh(0), nn.EquivariantAttention("2x1", "2x1", "SO2", heads=2, lmax=0)
    x, (senders, receivers) = torch.randn(12, 4), mesh.edge_index
    edges = geometry.SurfaceEdges.unpack(mesh.edge_geom)
    terms = nn.EdgeBasis(0, 3.0, 48)(edges.distance[:, None] * torch.eye(1, 3))

    def numbers(linear, rows):
        return torch.complex(*torch.cat(linear.out_fields.split(linear(rows)), dim=1).unbind(2))

    def on_edges(product):  # [edges, the two couplings, heads]
        moved = numbers(product.linear, x)[senders] * torch.exp(1j * edges.turn)[:, None]
        radial = nn.RadialTable.evaluate(product.radial(), terms).view(-1, 2, 2)
        return radial * torch.tensor([1, -1j])[:, None] * moved[:, None]

    queries = numbers(layer.query, x).view(-1, 2, 2)[receivers]
    logits = (queries.conj() * on_edges(layer.key)).real.sum(dim=1) / 2
    prior = edges.weight * torch.cos(torch.pi * edges.distance / 6) ** 2
    scores, into = prior[:, None] * logits.exp(), torch.eye(12)[:, receivers]
    attention = scores / (1 + into @ scores)[receivers]
    values = torch.view_as_real(attention[:, None] * on_edges(layer.value))
    expected = layer.output(into @ values.mT.flatten(1))
    # The layer's envelope is a spline, which is this close to the cosine.
    assert_close(layer(x, mesh.edge_index, mesh.edge_geom), expected, rtol=0, atol=5e-5)
    assert expected.abs().max() > 0.05


def test_equivariance_in_3d():
    layer = nn.EquivariantAttention("3x0e+1x0o+2x1o+1x2e", "2x0o+1x1e+1x2e", heads=2, edge_dim=2)
    assert testing.assert_equivariant(layer, *cloud(15), torch.randn(25, 2)) < 1e-10


@pytest.mark.parametrize(
    ("fields", "group", "surface"),
    [
        ("1xregular+1xvector", "C6", lambda: geometry.icosphere(1)),
        ("1xregular", "D4", lambda: geometry.grid((3, 5), "D4", "mobius")),
        ("2x0+1x1+1x2", "SO2", lambda: bumpy_mesh(1)),
        ("1x0+1x0o+2x1", "O2", lambda: bumpy_mesh(1)),
    ],
)
def test_gauge_equivariance(fields, group, surface):
    layer, surface = nn.EquivariantAttention(fields, fields, group, heads=1), surface()
    x = torch.randn(surface.num_nodes, layer.in_fields.dim)
    assert testing.assert_gauge_equivariant(layer, x, surface) < 1e-10
    if group == "C6":  # which turns each corner about itself too
        assert testing.assert_icosahedral_equivariant(layer, x, surface) < 1e-10


def test_gauge_equivariance_between_two_resolutions():
    spheres = geometry.icosphere_hierarchy(2, 2)
    layer = nn.EquivariantAttention("1x0+1x1", "1x0+1x1", "C6", heads=1, lmax=1)
    coarse = torch.randn(42, 1) * torch.eye(1, 3)  # scalars, which no gauge changes

    def pool(x, spheres):
        return layer((x, coarse), *spheres.down(0))

    testing.assert_gauge_equivariant(pool, torch.randn(162, 3), spheres, "1x0+1x1", "1x0+1x1")


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_kernel_equals_message_on_a_batch_with_edge_attr(backend):
    layer = nn.EquivariantAttention("2x0e+1x1o", "2x1o", heads=3, lmax=1, edge_dim=2)
    _, edge_index, vectors = cloud()
    vectors[0] = 0
    x, attr = torch.randn(2, 7, 5), torch.randn(25, 2)
    arguments = x.requires_grad_(), edge_index, vectors.requires_grad_(), attr.requires_grad_()
    with use_backend(backend):
        found = derivatives(layer, arguments)
    layer.path = "message"
    assert_same(found, derivatives(layer, arguments), 1e-10)
    assert_close(found[0][1], layer(x[1], *arguments[1:]))


@pytest.mark.parametrize("others", [0, 1])
def test_an_edge_fades_with_two_derivatives_at_the_cutoff(layer, others):
    x, edge_index = torch.randn(3, 10), torch.tensor([[1, 2], [0, 0]])[:, : 1 + others]
    near = torch.ones(others, 3)
    without = layer(x, edge_index[:, 1:], near)
    for gap, bounds in [(1e-7, (1e-15, 1e-10, 1e-4)), (-1.0, (1e-15, 0, 0))]:
        distance = torch.tensor(3.0 - gap, requires_grad=True)
        vectors = torch.cat([distance * torch.eye(1, 3), near])
        change = (layer(x, edge_index, vectors) - without).sum()
        for bound in bounds:
            assert change.abs() <= bound
            (change,) = torch.autograd.grad(change, distance, create_graph=True)


def test_gradients_match_finite_differences(layer):
    x, _, vectors = cloud()
    edge_index = torch.tensor([[1, 2, 3, 0], [0, 0, 0, 1]])
    inputs = (vectors[:4].clone().requires_grad_(),)
    assert torch.autograd.gradcheck(lambda v: layer(3 * x, edge_index, v)[:2], inputs)
    assert torch.autograd.gradgradcheck(lambda v: layer(3 * x, edge_index, v)[:2], inputs)


@both_paths
@pytest.mark.parametrize("edges", [0, 25])
def test_lone_nodes_and_huge_logits_stay_finite_in_float32(layer, path, edges):
    layer.float().path = path
    x, edge_index, vectors = cloud()
    x = torch.cat([x, x[:1]]).float().mul(100).requires_grad_()
    out, *rest = derivatives(
        layer, (x, edge_index[:, :edges], vectors[:edges].float().requires_grad_())
    )
    assert all(each.isfinite().all() for each in (out, *rest))
    assert not out[-1].any()


def test_a_sender_without_area_changes_nothing():
    layer, (x, edge_index, edge_geom) = build("EquivariantAttention, surface", dtype=torch.float64)
    edges, kept = geometry.SurfaceEdges.unpack(edge_geom), edge_index[0] != 0
    x = x.detach().index_fill(0, torch.tensor(0), 1e6)
    found = layer(x, edge_index, edges._replace(weight=edges.weight * kept).pack())
    assert_close(found, layer(x, edge_index[:, kept], edge_geom[kept]))


def test_layers_share_terms_and_replay_at_new_sizes(layer):
    x, edge_index, vectors = cloud()
    terms = nn.EdgeBasis(1, 3.0, 48)(vectors)
    assert torch.equal(layer(x, edge_index, terms), layer(x, edge_index, vectors))
    replay = Replay(layer)
    for nodes, edges in [(5, 9), (6, 14), (9, 11), (7, 20), (8, 31), (12, 17), (30, 80)]:
        graph = torch.randn(nodes, 10), torch.randint(nodes, (2, edges)), torch.rand(edges, 3)
        out = replay(*graph)
        assert torch.equal(out, layer(*graph))
        out.sum().backward()
    assert replay.why_eager is None


def test_mistakes_are_named(layer):
    x, edge_index, vectors = cloud()
    mesh = bumpy_mesh(0)
    on_mesh = nn.EquivariantAttention("1x0", "1x0", "SO2")
    for call, message in [
        (lambda: layer((x, None), edge_index, vectors), "receivers' features"),
        (lambda: layer(x, edge_index, vectors[1:]), "24 rows for 25 edges"),
        (lambda: layer(x, edge_index, vectors, vectors), "edge_dim=3"),
        (lambda: layer(torch.randn(12, 10), mesh.edge_index, mesh.edge_geom), r"num_edges, 3"),
        (lambda: on_mesh(x[:, :1], edge_index, vectors), "a surface's 'edge_geom'"),
        (lambda: nn.EquivariantAttention(1, 1)(x[:, :1], edge_index, 9 * vectors), "cutoff of 5"),
        (lambda: nn.EquivariantAttention("4x0e", "1x0e+1x1e"), "gives 1e"),
        (lambda: nn.EquivariantAttention("4x0e", "1x1e"), "Raise 'lmax'"),
        (lambda: nn.EquivariantAttention(4, 4, heads=0), "'heads' must be positive"),
        (lambda: nn.EquivariantAttention(4, 4, aggr="mean"), "weighted mean"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
