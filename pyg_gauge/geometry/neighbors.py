"""Exact neighbour search in linear time, batched and periodic."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._extras import require
from .._private import in_func_transform, is_constant, outside_func_transforms, plain_values
from ..kernels.memory import allocate
from ..kernels.threads import import_compiled
from . import _cluster
from ._limits import check_memory

MAX_IMAGES = 1_000_000
SAME_PLACE = 1e-5  # of the cutoff
_MANY_POINTS, _MANY_EDGES = 1000, 50_000  # which are worth several threads
_PARTS = 16


class Neighbors(NamedTuple):
    """Edges sorted by receiver. ``edge_shift`` counts the cells that the sender is moved by."""

    edge_index: Tensor
    edge_shift: Tensor | None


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
    if in_func_transform():  # edges have no derivative, so the plain values will do
        given = pos, batch, cell, pbc
        plain: list[Any] = [None if each is None else plain_values(each) for each in given]
        if any(a is None and b is not None for a, b in zip(plain, given, strict=True)):
            raise ValueError("vmap cannot map a neighbour search, whose size varies. Use a Batch.")
        with outside_func_transforms():
            return _find(plain[0], r, plain[1], plain[2], plain[3], allow_coincident, torch_cluster)
    return _find(pos, r, batch, cell, pbc, allow_coincident, torch_cluster)


def _find(
    pos: Tensor,
    r: float,
    batch: Tensor | None,
    cell: Tensor | None,
    pbc: Tensor | None,
    allow_coincident: bool,
    torch_cluster: bool | None,
) -> Neighbors:
    points = pos.detach().double()
    graph = points.new_zeros(len(pos), dtype=torch.long) if batch is None else batch.long()
    if batch is not None and (graph.shape != (len(pos),) or (len(pos) and graph.min() < 0)):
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
        dtype = torch.float32 if pos.dtype == torch.float32 else torch.float64
        places, graphs = (each.cpu().contiguous().numpy() for each in (points, graph))
        edge_index, shift, coincident = _search_cells(places, graphs, float(r), cell, pbc, dtype)
    if coincident and not allow_coincident:
        first, second = map(describe, coincident[0])
        raise ValueError(f"Two atoms are at the same place: {first} and {second}")
    return Neighbors(edge_index.to(pos.device), None if cell is None else shift.to(pos))


def _search_cells(
    points: np.ndarray,
    graph: np.ndarray,
    r: float,
    cell: Tensor | None,
    pbc: Tensor | None,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, list[list[int]]]:
    """The edges, their shifts if there is a cell, and the first pair that coincides."""
    _cell_list = import_compiled(f"{__package__}._cell_list")
    what = f"A cutoff of {r} on these {len(points):,} points"
    refusal = what, "a shorter one, or check the units"
    graphs, vectors = int(graph.max(initial=0)) + 1, np.zeros((0, 3, 3))
    duals = vectors
    if cell is not None:
        vectors, duals, images = _cell_list.lattices(*_cell_arrays(cell, pbc, graphs), r)
        _check_images(images, r)
        check_memory(images[graph].sum(), *refusal)
    grid, pairs = _cell_list.build(points, graph, graphs, vectors, duals, r)
    check_memory(pairs, *refusal)  # most of which are edges

    large = len(points) > _MANY_POINTS
    parts, runs = _PARTS if large else 1, np.empty((3, len(points)), np.int64)
    # A ball holds 4.2 bins. If that guess is short, the search tells by how much.
    room, needed = 0, int(5 * pairs) // parts + 1
    while room < needed:
        room, senders = needed, allocate((parts, needed), torch.int64).numpy()
        inputs = points, graph, vectors, r, SAME_PLACE * r, *grid
        needed = _cell_list.search(*inputs, senders, runs, large=large)
        check_memory(edges := int(runs[1].sum()), *refusal)

    edge_index = allocate((2, edges), torch.int64)
    shift = allocate((edges * bool(len(vectors)), 3), dtype)
    found = runs[1].cumsum(), senders.ravel(), runs, grid[0], grid[2]
    _cell_list.write(edge_index.numpy(), shift.numpy(), *found, large=large)
    return edge_index, shift, [[int(i), int(runs[2, i])] for i in (runs[2] >= 0).nonzero()[0][:1]]


def _cell_arrays(cell: Tensor, pbc: Tensor | None, graphs: int) -> tuple[np.ndarray, np.ndarray]:
    if cell.shape[-2:] != (3, 3) or cell.numel() < 9 * graphs:
        raise ValueError(f"Expected 'cell' of shape [{graphs}, 3, 3], got {list(cell.shape)}")
    cells = np.array(cell.detach().cpu().double().numpy(), order="C").reshape(-1, 3, 3)
    flags = np.ones((len(cells), 3), bool) if pbc is None else pbc.cpu().numpy().astype(bool, "C")
    if flags.size != 3 * len(cells):
        raise ValueError(f"Expected 'pbc' of shape [{len(cells)}, 3], got {list(flags.shape)}")
    return cells, flags.reshape(-1, 3)


def _check_images(images: np.ndarray, r: float) -> None:
    most = images[worst := images.argmax()]
    if math.isnan(most):
        raise ValueError(
            f"The cell of graph {worst} is not finite, or its periodic vectors are "
            "zero or dependent"
        )
    if most > MAX_IMAGES:
        raise ValueError(
            f"A cutoff of {r} reaches {most:.3g} images of the cell of graph {worst}, "
            f"and the limit is {MAX_IMAGES:,}. Check their units."
        )


def edge_vectors(
    pos: Tensor,
    edge_index: Tensor,
    edge_shift: Tensor | None = None,
    cell: Tensor | None = None,
    batch: Tensor | None = None,
) -> Tensor:
    """The sender's position minus the receiver's, differentiable in ``pos`` and ``cell``."""
    pos = pos.to(torch.promote_types(pos.dtype, torch.float32))
    if cell is None or edge_shift is None:
        cell, edge_shift = pos.new_empty(0, 3, 3), pos.new_empty(0, 3)
    cell, edge_shift = cell.reshape(-1, 3, 3).to(pos), edge_shift.to(pos)
    if cell.size(0) > 1 and batch is None:
        raise ValueError(f"{len(cell)} cells need a 'batch' vector")
    if (vectors := _constant_vectors(pos, edge_index, edge_shift, cell, batch)) is not None:
        return vectors
    vectors = pos.index_select(0, edge_index[0]) - pos.index_select(0, edge_index[1])
    if cell.size(0) == 0:
        return vectors
    if batch is not None and cell.size(0) > 1:
        cell = cell.index_select(0, batch[edge_index[0]])
    return vectors + (edge_shift[:, :, None] * cell).sum(dim=1)  # autocast would round a matmul


def _constant_vectors(
    pos: Tensor, edge_index: Tensor, shift: Tensor, cell: Tensor, batch: Tensor | None
) -> Tensor | None:
    """In one compiled pass, unless there are gradients to follow or errors for torch to raise."""
    graph = edge_index.new_empty(0) if batch is None or cell.size(0) < 2 else batch
    tensors = pos, edge_index, shift, cell, graph
    if not (
        is_constant(*tensors)
        and all(each.is_cpu for each in tensors)
        and pos.dtype in (torch.float32, torch.float64)
        and (pos.shape[1:], edge_index.shape[:-1], edge_index.dtype) == ((3,), (2,), torch.long)
        and (len(cell) < 1 or shift.shape == (edge_index.size(1), 3))
        and (len(cell) < 2 or graph.shape == pos.shape[:1])
    ):
        return None
    differences = import_compiled(f"{__package__}._cell_list").differences
    out = allocate((edge_index.size(1), 3), pos.dtype)
    arrays = (each.contiguous().numpy() for each in (out, *tensors))
    return None if differences(*arrays, large=len(out) > _MANY_EDGES) else out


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
