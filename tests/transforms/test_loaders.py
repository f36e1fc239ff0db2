"""Each domain through PyG's loader, with workers that start after a kernel has run."""

import meshes
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import ConcatDataset
from torch_geometric.data import Data, Dataset
from torch_geometric.loader import DataLoader

from pyg_gauge import geometry, nn, transforms


def atoms(size):
    return transforms.RadiusGraph(5.0)(
        Data(pos=4 * torch.arange(18.0 + 3 * size).sin().view(-1, 3))
    )


def grid(size):
    return geometry.grid((3, 3 + size), "C4")


def mesh(size):
    sphere = meshes.sphere(size, 0.2)
    return transforms.MeshGauge()(Data(pos=sphere.pos.float(), face=sphere.face))


class Convolved(Dataset):
    """Graphs of three sizes, each with the layer's output."""

    def __init__(self, layer, make):
        super().__init__()
        self.layer, self.make = layer, make

    def len(self):
        return 4

    @torch.no_grad()
    def get(self, index):
        data = self.make(index % 3)
        data.x = torch.arange(3.0 * data.num_nodes).cos().view(-1, 3)
        data.y = self.layer(data.x, data.edge_index, data.edge_geom)
        return data


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_a_batch_from_workers_equals_each_graph_alone(start_method):
    domains = [
        Convolved(nn.TensorProductConv("3x0e", "2x0e+1x1o"), atoms),
        Convolved(nn.IcoConv("3xscalar", "1xregular"), geometry.icosphere),
        Convolved(nn.GaugeConv("3xscalar", "1xregular", "C4"), grid),
        Convolved(nn.MeshConv("3x0", "2x0+1x1"), mesh),
    ]
    expected = [torch.cat([data.y for data in graphs]) for graphs in domains]
    workers = {"num_workers": 2, "timeout": 120, "multiprocessing_context": start_method}
    batches = DataLoader(ConcatDataset(domains), 4, **workers)
    for graphs, batch, y in zip(domains, batches, expected, strict=True):
        assert_close(batch.y, y)
        assert_close(graphs.layer(batch.x, batch.edge_index, batch.edge_geom), y)


def test_batching_offsets_only_node_numbers():
    ball, crystal = meshes.sphere(1), Data(pos=torch.rand(3, 3), cell=3 * torch.eye(3)[None])
    graphs = transforms.MeshGauge(0.9, 3, True)(ball), transforms.RadiusGraph(4.0)(crystal)
    for graph in (*graphs, geometry.icosphere_hierarchy(1, 2)):
        batch = next(iter(DataLoader([graph, graph], 2)))
        offset = {key for key, value in graph if batch[key].max() > value.max()}
        assert offset == {key for key in graph.to_dict() if "_index" in key or key == "face"}
