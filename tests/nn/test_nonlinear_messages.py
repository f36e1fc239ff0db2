"""Maxima and rectified messages, which are linear only piece by piece."""

import pytest
import torch
from layer_cases import assert_same, derivatives
from torch.testing import assert_close

from pyg_gauge import geometry, nn
from pyg_gauge.geometry import SurfaceEdges
from pyg_gauge.kernels import use_backend

pytestmark = pytest.mark.usefixtures("float64")


def assert_paths_agree(layer, *arguments):
    found = [*derivatives(layer, arguments, 1), *derivatives(layer, arguments, 2)]
    assert layer.active_path(arguments[0]) == "fused"
    layer.path = "message"
    expected = [*derivatives(layer, arguments, 1), *derivatives(layer, arguments, 2)]
    assert_same(found, expected, 1e-10)


@pytest.mark.parametrize(("group", "batch"), [("C6", 2), ("C6", 40), ("D4", 1), ("C2", 0)])
def test_pooling_in_any_gauge_equals_message(group, batch):
    layer = nn.GaugePool("3xregular+2xscalar", group, "max")
    surface = geometry.icosphere(2) if group == "C6" else geometry.grid((4, 5), group)
    surface = geometry.change_gauge(surface, *layer.group.sample(surface.num_nodes))
    if group == "D4":  # no grid has corners, but a user's own surface may
        surface.edge_geom[::5, SurfaceEdges._fields.index("singular")] = 2
    x = torch.randn(batch, surface.num_nodes, layer.fields.dim, requires_grad=True)
    size = surface.num_nodes, surface.num_nodes + 2
    if batch:
        assert_paths_agree(layer, x, surface.edge_index, surface.edge_geom, None, size)
    assert not layer(x, surface.edge_index, surface.edge_geom, size=size)[:, -2:].any()


@pytest.mark.parametrize("edges", [0, 40, 50_000])
def test_graphs_equal_message(edges):
    x, edge_index = torch.randn(2, 30, 21, requires_grad=True), torch.randint(28, (2, edges))
    features = torch.randn(edges, 2, requires_grad=edges > 0)
    assert_paths_agree(nn.PermutationConv(21, 3, "max"), x, edge_index)
    assert_paths_agree(nn.PermutationConv(21, 3, "mean", edge_dim=2), x[0], edge_index, features)


@pytest.mark.parametrize("path", ["fused", "message"])
def test_a_maximum_of_zero_passes_on_its_whole_gradient(path):
    conv = nn.PermutationConv(1, 1, "max", path=path, torch_scatter=False)
    x = torch.zeros(2, 1, requires_grad=True)
    out = conv.gather(x, torch.tensor([[0], [0]]), 2, features=None)
    assert (out.tolist(), torch.autograd.grad(out.sum(), x)[0].tolist()) == ([[0], [0]], [[1], [0]])


def test_ties_share_the_gradient_and_nan_spreads():
    conv = nn.PermutationConv(4, 1, "max")
    x = torch.tensor([[1, 0, torch.nan, -torch.inf], [1, -2, 5, -torch.inf]], requires_grad=True)
    out = conv.gather(x, torch.tensor([[0, 1], [0, 0]]), 2, features=None)
    assert_close(out[0], x[0], equal_nan=True)
    (gradient,) = torch.autograd.grad(out.add_(1).sum(), x)
    assert gradient.tolist() == [[0.5, 1, 0, 0.5], [0.5, 0, 0, 0.5]]


def test_edges_edited_before_the_backward_pass_change_nothing():
    conv, x = nn.PermutationConv(3, 2, "max"), torch.randn(5, 3, requires_grad=True)
    edge_index = torch.randint(5, (2, 9))
    expected, out = torch.autograd.grad(conv(x, edge_index).sum(), x), conv(x, edge_index)
    edge_index.zero_()
    assert_close(torch.autograd.grad(out.sum(), x), expected)


@pytest.mark.parametrize("options", [{"aggr": "max"}, {"edge_dim": 2}])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_active_path_is_true_in_any_dtype_and_back_end(options, dtype, monkeypatch):
    conv = nn.PermutationConv(3, 2, path="fused", **options).to(dtype)
    x, edge_index = torch.randn(5, 3, dtype=dtype), torch.randint(5, (2, 9))
    arguments = x, edge_index, torch.randn(9, 2) if conv.edge_dim else None
    monkeypatch.setattr(conv, "propagate", None)  # which the message() path would call
    expected = conv(*arguments)
    assert (conv.active_path(x), expected.dtype) == ("fused", dtype)
    with use_backend("torch"):
        assert conv.active_path(x) == "portable"
        assert_close(conv(*arguments), expected)


def test_a_pooled_maximum_of_zero_passes_on_its_whole_gradient():
    x = torch.zeros(2, 1, requires_grad=True)
    out = nn.GlobalPool(1, aggr="max")(x, torch.tensor([0, 1]))
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [[1], [1]]
