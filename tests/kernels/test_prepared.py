import pytest
import torch
from layer_cases import CONVOLUTIONS, build
from torch.testing import assert_close

from pyg_gauge import geometry, nn
from pyg_gauge.kernels import prepared


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_prepared_graph_equals_its_edges_and_ignores_later_edits(name):
    layer, (x, edge_index, *rest) = build(name)
    expected, graph = layer(x, edge_index, *rest), nn.PreparedGraph(edge_index)
    edge_index.zero_()
    assert torch.equal(layer(x, graph, *rest), expected)


def test_what_is_derived_is_kept_by_all_that_went_into_it():
    calls = []

    def scaled(edge_index, values, factor):
        calls.append(factor)
        return values * factor

    edge_index, values = torch.zeros(2, 3, dtype=torch.long), torch.ones(3)
    for factor in (2, 2, 3, 2):
        assert prepared.derive(scaled, edge_index, values, factor)[0] == factor
    assert calls == [2, 3]
    values.numpy()[0] = 5
    assert prepared.derive(scaled, edge_index, values, 2)[0] == 10


def test_the_memo_is_bounded_and_forgets_dead_graphs(monkeypatch):
    monkeypatch.setattr(prepared, "MEMO_BYTES", 100_000)
    monkeypatch.setattr(prepared, "_memo", {})
    conv, graphs = nn.PermutationConv(2, 2), [torch.randint(9, (2, 1000)) for _ in range(30)]
    for edge_index in graphs:
        conv(torch.ones(9, 2), edge_index)
    kept = sum(prepared._bytes(entry.prepared) for entry in prepared._memo.values())
    assert 0 < kept < 200_000
    del graphs, edge_index
    assert not prepared._memo


def test_a_call_that_fails_leaves_nothing_behind():
    graph, unpool = geometry.icosphere_hierarchy(2, 2).up(0), nn.GaugeUnpool("1xscalar")
    with pytest.raises(IndexError):
        unpool(torch.ones(42, 1), graph.edge_index, graph.edge_geom)
    assert_close(unpool(torch.ones(42, 1), *graph), torch.ones(162, 1))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_geometry_edited_through_data_is_seen(dtype):
    conv, edge_index = nn.TensorProductConv("1x0e", "1x1o"), torch.tensor([[0], [1]])
    vectors = torch.ones(1, 3, dtype=dtype)
    before = conv(torch.ones(2, 1), edge_index, vectors)
    vectors.data.neg_()
    assert_close(conv(torch.ones(2, 1), edge_index, vectors), -before)
