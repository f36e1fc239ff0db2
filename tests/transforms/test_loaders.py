"""Each domain through PyG's loader, with workers that fork after a kernel has run."""

import meshes
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, Dataset
from torch_geometric.loader import DataLoader

from pyg_gauge import geometry, nn, transforms


def mesh(size):
    sphere = meshes.sphere(size, 0.2)
    return transforms.MeshGauge()(Data(pos=sphere.pos.float(), face=sphere.face))


DOMAINS = {
    "atoms": lambda: (
        nn.TensorProductConv("3x0e", "2x0e+1x1o"),
        lambda n: transforms.RadiusGraph(5.0)(
            Data(pos=4 * torch.arange(18.0 + 3 * n).sin().view(-1, 3))
        ),
    ),
    "sphere": lambda: (nn.IcoConv("3xscalar", "1xregular"), geometry.icosphere),
    "grid": lambda: (
        nn.GaugeConv("3xscalar", "1xregular", "C4"),
        lambda n: geometry.grid((3, 3 + n), "C4"),
    ),
    "mesh": lambda: (nn.MeshConv("3x0", "2x0+1x1"), mesh),
}


@pytest.mark.parametrize("domain", DOMAINS)
def test_a_batch_from_workers_equals_each_graph_alone(domain):
    layer, make = DOMAINS[domain]()

    class Graphs(Dataset):
        def len(self):
            return 4

        @torch.no_grad()
        def get(self, index):
            data = make(index % 3)
            data.x = torch.arange(3.0 * data.num_nodes).cos().view(-1, 3)
            data.y = layer(data.x, data.edge_index, data.edge_geom)
            return data

    expected = torch.cat([data.y for data in Graphs()])
    batches = list(DataLoader(Graphs(), 2, num_workers=2, timeout=120))
    assert_close(torch.cat([batch.y for batch in batches]), expected)
    assert_close(torch.cat([layer(b.x, b.edge_index, b.edge_geom) for b in batches]), expected)


def test_batching_offsets_only_node_numbers():
    ball, crystal = meshes.sphere(1), Data(pos=torch.rand(3, 3), cell=3 * torch.eye(3)[None])
    graphs = transforms.MeshGauge(0.9, 3, True)(ball), transforms.RadiusGraph(4.0)(crystal)
    for graph in (*graphs, geometry.icosphere_hierarchy(1, 2)):
        batch = next(iter(DataLoader([graph, graph], 2)))
        offset = {key for key, value in graph if batch[key].max() > value.max()}
        assert offset == {key for key in graph.to_dict() if "_index" in key or key == "face"}
