import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GINEConv, GraphConv, SoftmaxAggregation

from pyg_gauge import nn

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
def test_equals_pygs_graph_conv(aggr):
    ours, peer = nn.PermutationConv(5, 3, aggr), GraphConv(5, 3, aggr)
    peer.lin_root, peer.lin_rel = ours.root, ours.neighbors
    x, edge_index = torch.randn(2, 12, 5), torch.randint(10, (2, 40))
    assert ours.active_path(x) == "fused"
    assert_close(ours(x, edge_index), peer(x, edge_index))


@pytest.mark.parametrize("aggr", ["sum", ["mean", "std"], SoftmaxAggregation(learn=True)])
def test_renumbering_nodes_and_edges(aggr):
    conv = nn.PermutationConv(5, 3, aggr, edge_dim=2, act=torch.nn.Tanh())
    x, edge_index, features = torch.randn(10, 5), torch.randint(10, (2, 40)), torch.randn(40, 2)
    nodes, edges = torch.randperm(10), torch.randperm(40)
    moved = conv(x[nodes], nodes.argsort()[edge_index[:, edges]], features[edges])
    assert_close(moved, conv(x, edge_index, features)[nodes])
    assert not torch.allclose(conv(x, edge_index, features), conv(x, edge_index, -features))


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_a_set_is_a_complete_graph(aggr):
    ours, peer = nn.SetConv(4, 3, aggr), GraphConv(4, 3, aggr)
    peer.lin_root, peer.lin_rel = ours.root, ours.others
    x = torch.randn(2, 5, 4)
    expected = peer(x, torch.ones(5, 5).nonzero().T)
    assert_close(ours(x), expected)
    assert_close(ours(x[0]), expected[0])
    order = torch.randperm(10)
    assert_close(ours(x.flatten(0, 1)[order], order // 5), expected.flatten(0, 1)[order])


@pytest.mark.parametrize("edges", [40, 4000])
def test_equals_pygs_gine_conv(edges):
    ours = nn.PermutationConv(5, 3, edge_dim=2)
    peer = GINEConv(torch.nn.Linear(5, 3), eps=-1.0, edge_dim=2)
    peer.nn, peer.lin = ours.neighbors, ours.edge
    x, edge_index, features = torch.randn(9, 5), torch.randint(9, (2, edges)), torch.randn(edges, 2)
    assert_close(ours(x, edge_index, features), peer(x, edge_index, features) + ours.root(x))


def test_lazy_and_bipartite_widths_as_in_pyg():
    x, edge_index = (torch.randn(6, 5), torch.randn(4, 2)), torch.randint(4, (2, 9))
    peer = GraphConv((5, 2), 3)
    for channels in ((5, 2), (-1, -1), -1):
        conv = nn.PermutationConv(channels, 3)
        out = conv(x, edge_index)
        peer.lin_root, peer.lin_rel = conv.root, conv.neighbors
        assert_close(out, peer(x, edge_index))
    assert nn.SetConv(-1, 3)(x[0]).shape == (6, 3)
