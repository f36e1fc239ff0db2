import ase
import numpy as np
import pytest
import torch
from ase.neighborlist import neighbor_list
from torch.testing import assert_close

from pyg_gauge.geometry import edge_vectors, find_neighbors, radius_graph


def rows(*columns):
    return sorted(map(tuple, np.column_stack(columns).astype(int).tolist()))


def brute_force(pos, r, batch):
    close = (pos[:, None] - pos).norm(dim=-1) < r
    return rows((close & (batch[:, None] == batch)).fill_diagonal_(False).nonzero())


@pytest.mark.parametrize(
    ("count", "dim", "graphs"),
    [(0, 3, 1), (1, 3, 1), (60, 1, 5), (300, 2, 2), (900, 3, 3), (200, 5, 1)],
)
def test_equals_brute_force(count, dim, graphs):
    pos, batch = 2 * torch.randn(count, dim).double(), 2 * torch.randint(graphs, (count,))
    pos[:1] = 1e30
    assert rows(radius_graph(pos, 1.7, batch).T) == brute_force(pos, 1.7, batch)


def test_threads_share_a_large_graph():
    from scipy.spatial import cKDTree

    pos = 20 * torch.rand(6000, 3).double()
    pairs = cKDTree(pos).query_pairs(1.5, output_type="ndarray")
    assert rows(radius_graph(pos, 1.5).T) == rows(np.concatenate([pairs, pairs[:, ::-1]]))


def test_no_neighbor_cap_unless_asked():
    pos = torch.rand(100, 3)
    assert radius_graph(pos, 2.0).size(1) == 9900
    assert radius_graph(pos, 2.0, loop=True).size(1) == 10_000
    nearest = radius_graph(pos, 2.0, max_num_neighbors=3, flow="target_to_source")
    assert torch.equal(nearest[1].view(100, 3), torch.cdist(pos, pos).argsort()[:, 1:4])


@pytest.mark.parametrize("seed", range(16))
def test_periodic_equals_ase(seed):
    rng = np.random.default_rng(seed)
    cell = rng.uniform(2, 9) * (np.eye(3) + rng.uniform(-0.3, 0.3, (3, 3)))
    pbc = [bool(seed >> axis & 1) for axis in range(3)]
    pos = rng.normal(0, 8, (rng.integers(1, 40), 3))
    receivers, senders, shifts, vectors = neighbor_list(
        "ijSD", ase.Atoms(positions=pos, cell=cell, pbc=pbc), 5.0
    )
    if seed >= 8:  # a slab's open axis often has no cell vector
        cell *= np.array(pbc)[:, None]
    pos, cell = torch.from_numpy(pos), torch.from_numpy(cell)
    edge_index, shift = find_neighbors(pos, 5.0, cell=cell, pbc=torch.tensor(pbc))
    assert rows(edge_index.T, shift) == rows(senders, receivers, shifts)
    lengths = edge_vectors(pos, edge_index, shift, cell).norm(dim=1)
    assert_close(lengths.sort().values, torch.from_numpy(vectors).norm(dim=1).sort().values)


def test_edges_exactly_at_the_cutoff_come_in_pairs():
    pos = torch.cartesian_prod(*[torch.arange(3.0).double()] * 3) * 0.7 + 0.1
    edge_index, shift = find_neighbors(pos, 1.4, cell=2.1 * torch.eye(3).double())
    assert rows(edge_index.T, shift) == rows(edge_index.flip(0).T, -shift)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pos": torch.tensor([[0.0, 0, 0], [1, 0, 0], [1, 0, 0]])}, "atom 1 and atom 2"),
        (
            {"pos": torch.tensor([[0.0, 0, 0], [torch.nan, 0, 0]]), "batch": torch.arange(2)},
            "atom 0 of graph 1 is NaN",
        ),
        ({"cell": torch.eye(3)}, "same place"),
        ({"cell": torch.zeros(3, 3)}, "zero or dependent"),
        ({"cell": torch.eye(3) / 1000}, "images"),
        ({"pbc": torch.ones(3)}, "no 'cell'"),
        ({"batch": torch.tensor([0, -1, 0])}, "graph number"),
        ({"r": 0.0}, "positive"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        find_neighbors(**{"pos": torch.eye(3), "r": 2.0} | options)


def test_more_edges_than_memory_holds_are_refused():
    with pytest.raises(ValueError, match=r"needs about .* GB"):
        find_neighbors(torch.rand(1_000_000, 3), 5.0)
    with pytest.raises(ValueError, match=r"needs about .* GB"):
        find_neighbors(torch.rand(500_000, 3), 45.0, cell=torch.eye(3)[None])


def test_clusters_at_the_corners_of_bins_overflow_no_list():
    """Few pairs share a bin here, so the first guess of the number of edges is short."""
    corners = torch.cartesian_prod(*[torch.tensor([-0.1, 0.1])] * 3)
    pos = (corners + 5 * torch.arange(150.0)[:, None, None]).flatten(0, 1).double()
    assert rows(radius_graph(pos, 1.0).T) == brute_force(pos, 1.0, torch.zeros(len(pos)))


@pytest.mark.parametrize("cells", [0, 1, 3])
def test_edge_vectors_are_the_same_with_and_without_gradients(cells):
    pos, edge_index, shift = (
        torch.randn(9, 3),
        torch.randint(9, (2, 60_000)),
        torch.randn(60_000, 3),
    )
    rest = shift, torch.randn(cells, 3, 3) if cells else None, torch.arange(9) % 3
    followed = edge_vectors(pos.clone().requires_grad_(), edge_index, *rest)
    assert_close(edge_vectors(pos, edge_index, *rest), followed)
    for bad in (-1, 9):
        edge_index[1, 5] = bad
        with pytest.raises((IndexError, RuntimeError), match="out of range"):
            edge_vectors(pos, edge_index, *rest)
