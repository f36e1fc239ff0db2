"""Exact neighbour search in linear time, batched and periodic."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._extras import require
from . import _cluster
from ._limits import check_memory

MAX_IMAGES = 1_000_000
SAME_PLACE = 1e-5  # of the cutoff
_POINTS_PER_THREAD = 2000
_MANY_PAIRS = 10**7


class Neighbors(NamedTuple):
    """Edges sorted by receiver. ``edge_shift`` counts the cells that the sender is moved by."""

    edge_index: Tensor
    edge_shift: Tensor | None


def _lattices(cell: Tensor, pbc: Tensor | None, graphs: int, r: float) -> tuple[np.ndarray, ...]:
    """Each graph's periodic cell vectors, with the other rows zero, and their dual vectors."""
    if cell.shape[-2:] != (3, 3) or len(cell := cell.reshape(-1, 3, 3)) < graphs:
        raise ValueError(f"Expected 'cell' of shape [{graphs}, 3, 3], got {list(cell.shape)}")
    flags = np.ones((len(cell), 3), bool) if pbc is None else pbc.cpu().numpy().astype(bool)
    if flags.size != 3 * len(cell):
        raise ValueError(f"Expected 'pbc' of shape [{len(cell)}, 3], got {list(flags.shape)}")
    flags = flags.reshape(-1, 3)
    vectors = np.where(flags[:, :, None], cell.detach().cpu().double().numpy(), 0.0)
    usable = np.isfinite(vectors).all(axis=(1, 2))
    if usable.all():
        usable = np.linalg.matrix_rank(vectors, rtol=1e-9) == flags.sum(axis=1)
    if not usable.all():
        raise ValueError(
            f"The cell of graph {usable.argmin()} is not finite, or its periodic vectors are "
            "zero or dependent"
        )
    duals = np.ascontiguousarray(np.linalg.pinv(vectors).mT) * flags[:, :, None]
    images = (2 * np.ceil(r * np.linalg.norm(duals, axis=2)) + 1).prod(axis=1)
    if images.max() > MAX_IMAGES:
        raise ValueError(
            f"A cutoff of {r} reaches {images.max():.3g} images of the cell of graph "
            f"{images.argmax()}, and the limit is {MAX_IMAGES:,}. Check their units."
        )
    return vectors, duals


def find_neighbors(
    pos: Tensor,
    r: float,
    batch: Tensor | None = None,
    cell: Tensor | None = None,
    pbc: Tensor | None = None,
    allow_coincident: bool = False,
    torch_cluster: bool | None = None,
) -> Neighbors:
    """Return every pair of points, or periodic images, that is closer than ``r``.

    Args:
        pos: Positions ``[N, 3]``, which may lie outside their cell.
        r: The cutoff.
        batch: The graph of each point, in any order.
        cell: Cell vectors as rows, ``[G, 3, 3]``.
        pbc: Which of them are periodic, ``[G, 3]``; all by default.
        allow_coincident: Accept two points at one place, which is otherwise an error.
        torch_cluster: Search with torch-cluster unless the input is periodic. That is the default
            on CUDA where it is installed; our own search runs on the CPU.
    """
    if pos.dim() != 2 or pos.size(1) != 3:
        raise ValueError(f"Expected 'pos' of shape [num_nodes, 3], got {list(pos.shape)}")
    if not 0 < r < math.inf:
        raise ValueError(f"The cutoff must be positive and finite, got {r}")
    points = pos.detach().double()
    graph = points.new_zeros(len(pos), dtype=torch.long) if batch is None else batch.long()
    if graph.shape != (len(pos),) or (len(pos) and graph.min() < 0):
        raise ValueError(f"'batch' must hold a graph number for each of the {len(pos)} nodes")
    if cell is None and pbc is not None and pbc.any():
        raise ValueError("'pbc' is set, but there is no 'cell'")
    if torch_cluster:
        require("torch_cluster", extra="cluster")

    def describe(atom: int) -> str:
        if batch is None:
            return f"atom {atom}"
        return f"atom {int((graph[:atom] == graph[atom]).sum())} of graph {int(graph[atom])}"

    if not math.isfinite(points.sum()):
        atom = int(points.isfinite().all(dim=1).int().argmin())
        raise ValueError(f"The position of {describe(atom)} is NaN or infinite")
    if torch_cluster is None:
        torch_cluster = pos.is_cuda and _cluster.INSTALLED
    if torch_cluster and len(pos) and (cell is None or (pbc is not None and not pbc.any())):
        edge_index = _cluster.candidate_edges(points, r, graph)
        squares = edge_vectors(points, edge_index).square().sum(dim=1)
        coincident = edge_index[:, squares < (SAME_PLACE * r) ** 2].T[:1].flip(1).tolist()
        edge_index = edge_index[:, squares < r * r]
        shift = points.new_zeros(edge_index.size(1), 3)
    else:
        edge_index, shift, coincident = _search_cells(
            points.cpu(), float(r), graph.cpu(), cell, pbc
        )
    if coincident and not allow_coincident:
        first, second = map(describe, coincident[0])
        raise ValueError(f"Two atoms are at the same place: {first} and {second}")
    return Neighbors(edge_index.to(pos.device), None if cell is None else shift.to(pos))


def _search_cells(
    pos: Tensor, r: float, batch: Tensor, cell: Tensor | None, pbc: Tensor | None
) -> tuple[Tensor, Tensor, list[list[int]]]:
    """The edges, their shifts if there is a cell, and some of the pairs that coincide."""
    from ..kernels.jit import available_threads  # Numba takes a while to import
    from . import _cell_list

    points, graph = pos.contiguous().numpy(), batch.contiguous().numpy()
    graphs = int(graph.max(initial=0)) + 1
    vectors, duals = [np.zeros((0, 3, 3))] * 2 if cell is None else _lattices(cell, pbc, graphs, r)
    refusal = f"A cutoff of {r} on these {len(pos):,} points", "a shorter one, or check the units"
    if cell is not None:
        images = (1 + 2 * r * np.linalg.norm(duals, axis=2)).prod(axis=1)
        check_memory(images[graph].sum(), *refusal)
    grid = _cell_list.build(points, graph, graphs, vectors, duals, r)
    if len(pos) * len(grid[0]) > _MANY_PAIRS:  # most pairs that share a bin are edges
        in_bins = np.diff(grid[4]).astype(float)
        check_memory(float(np.square(in_bins).sum()) * len(pos) / len(grid[0]), *refusal)
    threads = max(min(available_threads(), len(pos) // _POINTS_PER_THREAD), 1)

    def search(part: int) -> tuple[np.ndarray, np.ndarray, int, int]:
        start, stop = len(pos) * part // threads, len(pos) * (part + 1) // threads
        return _cell_list.search(points, graph, vectors, r, SAME_PLACE * r, start, stop, *grid)

    if threads == 1:
        parts = [search(0)]
    else:
        with ThreadPoolExecutor(threads) as pool:
            parts = list(pool.map(search, range(threads)))
    edges = sum(len(part[0]) for part in parts)
    edge_index, shift = np.empty((2, edges), np.int64), np.empty((edges * bool(len(vectors)), 3))
    edge = receiver = 0
    for senders, degrees, _, _ in parts:
        _cell_list.write(senders, degrees, edge, receiver, edge_index, shift, *grid[:2])
        edge, receiver = edge + len(senders), receiver + len(degrees)
    coincident = [[first, second] for _, _, first, second in parts if first >= 0]
    return torch.from_numpy(edge_index), torch.from_numpy(shift), coincident


def edge_vectors(
    pos: Tensor,
    edge_index: Tensor,
    edge_shift: Tensor | None = None,
    cell: Tensor | None = None,
    batch: Tensor | None = None,
) -> Tensor:
    """The sender's position minus the receiver's, differentiable in ``pos`` and ``cell``."""
    vectors = pos.index_select(0, edge_index[0]) - pos.index_select(0, edge_index[1])
    if cell is None or edge_shift is None:
        return vectors
    cell, edge_shift = cell.reshape(-1, 3, 3).to(pos), edge_shift.to(pos)
    if len(cell) == 1:
        return vectors + edge_shift @ cell[0]
    if batch is None:
        raise ValueError(f"{len(cell)} cells need a 'batch' vector")
    return vectors + (edge_shift[:, :, None] * cell.index_select(0, batch[edge_index[0]])).sum(1)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int | None = None,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Return the ``edge_index`` of all pairs closer than ``r``, as PyG's function of this name.

    There is no cap on neighbours by default; ``max_num_neighbors`` keeps the nearest ones. The
    last two arguments are only there so that a call to PyG's function works unchanged.
    """
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"'flow' must be 'source_to_target' or 'target_to_source', got '{flow}'")
    x = x.detach().unsqueeze(-1) if x.dim() == 1 else x.detach()
    first_three = torch.nn.functional.pad(x, (0, 3 - x.size(1)))
    edge_index = find_neighbors(first_three, r, batch, allow_coincident=True).edge_index
    if x.size(1) > 3:
        edge_index = edge_index[:, edge_vectors(x.double(), edge_index).norm(dim=1) < r]
    if loop:
        loops = torch.arange(len(x), device=x.device).expand(2, -1)
        edge_index = torch.cat([loops, edge_index], dim=1)
        edge_index = edge_index[:, edge_index[1].argsort(stable=True)]
    if max_num_neighbors is not None:
        order = edge_vectors(x, edge_index).norm(dim=1).argsort(stable=True)
        edge_index = edge_index[:, order[edge_index[1, order].argsort(stable=True)]]
        first = torch.searchsorted(edge_index[1], edge_index[1])
        edge_index = edge_index[:, torch.arange(len(first)).to(first) - first < max_num_neighbors]
    return edge_index if flow == "source_to_target" else edge_index.flip(0)
