import pytest
import torch
from layer_cases import CONVOLUTIONS, assert_same, build, derivatives
from torch_geometric.data import Data

from pyg_gauge import nn
from pyg_gauge.transforms import RadiusGraph

pytestmark = pytest.mark.scatter


def compare(layer, arguments):
    """Return the torch-scatter ops that ran."""
    layer.path, layer.torch_scatter = "message", False
    expected = derivatives(layer, arguments)
    layer.torch_scatter = None
    with torch.profiler.profile() as profile:
        found = derivatives(layer, arguments)
    assert_same(found, expected, 1e-10)
    return {e.name.split("::")[1] for e in profile.events() if e.name.startswith("torch_scatter::")}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_message_path_runs_on_its_kernels(name):
    expected = {"segment_sum_csr", "gather_csr", *["scatter_max"] * name.endswith("max")}
    assert compare(*build(name, dtype=torch.float64)) == expected


@pytest.mark.parametrize("aggr", ["max", "min"])
def test_extremes_with_ties_and_isolated_nodes(aggr):
    x = torch.randint(1, 4, (2, 9, 3)).double().requires_grad_()
    arguments = x, torch.randint(7, (2, 30))
    assert f"scatter_{aggr}" in compare(nn.PermutationConv(3, 2, aggr).double(), arguments)


def test_a_layer_without_a_kernel_takes_the_quicker_way():
    with torch.profiler.profile() as profile:
        nn.PermutationConv(3, 2, "min")(torch.randn(4, 3), torch.randint(4, (2, 9)))
    assert not [each for each in profile.events() if "torch_scatter" in each.name]


def test_a_receiver_out_of_range_is_named():
    with pytest.raises(IndexError, match="'edge_index' holds 5"):
        nn.PermutationConv(3, 2, path="message")(torch.randn(2, 3), torch.tensor([[0], [5]]))


@pytest.mark.parametrize(("count", "r"), [(0, 1.0), (1, 1.0), (900, 0.2), (700, 2.0)])
def test_torch_cluster_finds_the_same_edges(count, r):
    data = Data(pos=torch.rand(count, 3), batch=3 * torch.randint(2, (count,)))
    ours, theirs = (RadiusGraph(r, torch_cluster=choice)(data) for choice in (False, True))
    order = (ours.edge_index[1] * count + ours.edge_index[0]).argsort()
    assert torch.equal(ours.edge_index[:, order], theirs.edge_index)
    assert torch.equal(ours.edge_geom[order], theirs.edge_geom)


def test_torch_cluster_names_coincident_atoms_and_leaves_cells_to_us():
    transform = RadiusGraph(1.1, torch_cluster=True)
    with pytest.raises(ValueError, match="atom 0 and atom 2"):
        transform(Data(pos=torch.eye(3)[[0, 1, 0]]))
    assert transform(Data(pos=torch.zeros(1, 3), cell=torch.eye(3))).num_edges == 6
