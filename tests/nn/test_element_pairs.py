"""Radial functions that depend on the elements at both ends of an edge."""

import pytest
import torch
from e3nn import o3
from layer_cases import assert_same, build, derivatives
from scipy.interpolate import BSpline
from torch.testing import assert_close

from pyg_gauge import nn
from pyg_gauge.kernels import Replay, use_backend
from pyg_gauge.testing import assert_equivariant

CASE = "TensorProductConv, elements"
both_paths = pytest.mark.parametrize("path", ["fused", "message"])


@both_paths
@pytest.mark.usefixtures("float64")
def test_equals_e3nn_with_a_function_for_each_pair(path):
    options = {"cutoff": 4.0, "num_neighbors": 1, "intervals": 10, "path": path}
    conv = nn.TensorProductConv("3x1o", "2x2e", 1, elements=4, pair_rank=2, **options)
    x, species = torch.randn(8, 9), torch.randint(4, (8,))
    edge_index, vectors = torch.randint(8, (2, 30)), torch.randn(30, 3)
    spline = BSpline(0.4 * torch.arange(-3, 14).numpy(), conv.radial().detach().numpy(), 3)
    shapes = torch.from_numpy(spline(vectors.norm(dim=1).clamp(max=4).numpy())).view(30, 2, 3)
    sending, receiving = 1 + conv.gains.weight.view(2, 4, 2, 3)
    of_pairs = torch.einsum("skc,rkc,ekc->esrc", sending, receiving, shapes)
    radial = of_pairs[torch.arange(30), *species[edge_index]]
    tp = o3.TensorProduct("3x1o", "1o", "3x2e", [(0, 0, 0, "uvu", True)], shared_weights=False)
    messages = tp(x[edge_index[0]], o3.spherical_harmonics(1, vectors, True, "component"), radial)
    linear = o3.Linear("3x2e", "2x2e", internal_weights=False, shared_weights=True)
    sums = torch.zeros(8, 15).index_add(0, edge_index[1], messages)
    expected = linear(sums, conv.weight * (3 / 2) ** 0.5)
    assert_close(conv(x, edge_index, vectors, species=species), expected)


@pytest.mark.parametrize(("rank", "shapes"), [(1, 1), (3, 3)])
def test_each_end_changes_the_shape_up_to_the_rank(rank, shapes):
    conv = nn.TensorProductConv("1x0e", "1x0e", 0, elements=89, pair_rank=rank).double()
    vectors = torch.linspace(0.5, 4.5, 20).double()[:, None] * torch.eye(1, 3)
    edge_index, x = torch.arange(20).expand(2, -1), torch.ones(20, 1).double()

    def curve(sender, receiver):
        species = torch.full((20,), sender), torch.full((20,), receiver)
        return conv(x, edge_index, vectors, species=species)

    for curves in ([curve(n, 88) for n in range(6)], [curve(88, n) for n in range(6)]):
        assert torch.linalg.matrix_rank(torch.cat(curves, dim=1), rtol=1e-9) == shapes
        assert not torch.allclose(curves[0], curves[1])


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_kernel_equals_message_on_a_batch_with_edge_attr(backend):
    conv = nn.TensorProductConv("3x0e+2x1o", "2x0e+2x1o", 1, edge_dim=2, elements=3).double()
    x, vectors, attr = (
        torch.randn(shape).double().requires_grad_() for shape in [(2, 6, 9), (14, 3), (14, 2)]
    )
    arguments = x, torch.randint(6, (2, 14)), vectors, attr, None, None, torch.randint(3, (6,))
    with use_backend(backend):
        found = derivatives(conv, arguments)
    conv.path = "message"
    assert_same(found, derivatives(conv, arguments), 1e-10)


def test_equivariance():
    conv, arguments = build(CASE)
    assert assert_equivariant(conv, *arguments) < 1e-10


@both_paths
def test_bipartite_species_in_either_flow(path):
    conv, (x, edge_index, vectors, *_, species) = build(CASE, dtype=torch.float64)
    expected, chosen = conv(x, edge_index, vectors, species=species)[:4], edge_index[1] < 4
    conv.path, edges, ends = path, edge_index[:, chosen], (species, species[:4])
    assert_close(conv((x, x[:4]), edges, vectors[chosen], species=ends), expected)
    conv.flow = "target_to_source"
    assert_close(conv((x, x[:4]), edges.flip(0), vectors[chosen], species=ends), expected)


def test_a_replay_follows_new_species_and_sizes():
    conv = build(CASE)[0]
    replay = Replay(conv)
    for nodes, edges in [(5, 9), (6, 14), (9, 11), (7, 20), (8, 31), (12, 17), (30, 80)]:
        graph = torch.randn(nodes, 24), torch.randint(nodes, (2, edges)), torch.rand(edges, 3)
        arguments = *graph, None, None, None, torch.randint(3, (nodes,))
        results = [
            (out := call(*arguments), torch.autograd.grad(out.sum(), conv.gains.weight)[0])
            for call in (replay, conv)
        ]
        assert_same(*results, 0)
    assert replay.why_eager is None


@both_paths
def test_bad_species_are_named(path):
    conv, (*graph, _, _, _, species) = build(CASE)
    conv.path = path
    for bad, message in [
        (None, "needs 'species'"),
        (species[1:], "each of 6 senders"),
        ((species, species[1:]), "each of 6 receivers"),
        (species.float(), "an integer"),
        (species + 3, r"'species' holds .* valid range \[0, 3\)"),
        ((species, species - 3), r"'species' holds .* valid range \[0, 3\)"),
    ]:
        with pytest.raises((ValueError, IndexError), match=message):
            conv(*graph, species=bad)
    with pytest.raises(ValueError, match="number of 'elements'"):
        nn.TensorProductConv(conv.irreps_in, "1x0e")(*graph, species=species)
    with pytest.raises(ValueError, match="must be positive"):
        nn.TensorProductConv("1x0e", "1x0e", elements=3, pair_rank=0)
