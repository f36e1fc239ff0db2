import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_gauge.geometry import edge_vectors
from pyg_gauge.transforms import RadiusGraph


def chain(length, **extra):
    bonds = torch.tensor([[0, 1], [1, 0]])
    pos = torch.arange(float(length))[:, None] * torch.eye(1, 3)
    return Data(pos=pos, edge_index=bonds, edge_attr=torch.tensor([[1.0], [2.0]]), **extra)


def edge_rows(data):
    columns = data.edge_index.T, data.edge_geom, data.edge_shift, data.edge_attr
    return sorted(torch.cat(columns, dim=1).tolist())


def test_bond_features_follow_their_atoms():
    out = RadiusGraph(2.5)(chain(3, edge_type=torch.tensor([7, 8])))
    assert out.edge_index.tolist() == [[1, 2, 0, 2, 0, 1], [0, 0, 1, 1, 2, 2]]
    assert out.edge_attr[:, 0].tolist() == [2, 0, 1, 0, 0, 0]
    assert out.edge_type.tolist() == [8, 0, 7, 0, 0, 0]
    assert out.edge_geom[:, 0].tolist() == [1, 2, -1, 1, -2, -1]
    assert RadiusGraph(0.5)(out).edge_attr.shape == (0, 1)


def test_node_features_stay_when_counts_coincide():
    assert RadiusGraph(0.5)(chain(2, z=torch.tensor([1, 9]))).z.tolist() == [1, 9]


def test_a_periodic_bond_takes_the_nearest_image():
    out = RadiusGraph(4.5)(
        chain(2, cell=3 * torch.eye(3)[None], pbc=torch.tensor([[True, False, False]]))
    )
    assert out.edge_geom[out.edge_attr[:, 0] > 0, 0].tolist() == [1, -1]
    assert_close(RadiusGraph(4.5)(out).edge_attr, out.edge_attr)


def test_batches_equal_their_graphs():
    graphs = [chain(n, cell=(n + 0.5) * torch.eye(3)[None]) for n in (2, 4, 3)]
    transform, source = RadiusGraph(2.7), Batch.from_data_list(graphs)
    batch = transform(source)
    for together, alone in zip(batch.to_data_list(), map(transform, graphs), strict=True):
        assert edge_rows(together) == edge_rows(alone)
    rebuilt = edge_vectors(batch.pos, batch.edge_index, batch.edge_shift, batch.cell, batch.batch)
    assert_close(rebuilt, batch.edge_geom)
    assert source[1].num_edges == 2
