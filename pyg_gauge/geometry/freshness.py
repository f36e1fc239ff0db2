"""Geometry on a ``Data`` that cannot go stale.

A transform may move the nodes or merge the edges after ``RadiusGraph`` or ``MeshGauge`` has run,
and a layer, which sees only tensors, could not tell. So ``edge_geom`` and ``frame`` become
properties of PyG's ``Data``, as ``pos`` is. On a graph from those two transforms they follow the
positions where that is sound, and raise where it is not. Any other ``Data`` behaves as before.
"""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from .._expect import expect
from .._private import is_eager
from .neighbors import edge_vectors, find_neighbors

# The attribute of a mesh's edge_geom that holds the number of vertices.
MESH_SIZE = "_pyg_gauge_vertices"
_CHANGED = "The positions or the edges have changed since {0} made the geometry. Apply {0} again"


def _stored(data: Data, key: str) -> Tensor:
    if key not in data:
        raise AttributeError(key)  # which hands over to PyG's own lookup and message
    return data[key]


def _current_vectors(data: Data, recorded: Tensor, source: str) -> Tensor:
    edges = data.edge_index.size(1)
    shift, cell = getattr(data, "edge_shift", None), getattr(data, "cell", None)
    if recorded.size(0) != edges:
        raise ValueError(_CHANGED.format(source))
    if cell is not None and shift is not None and shift.size(0) < edges:  # loops were appended
        shift = torch.nn.functional.pad(shift, (0, 0, 0, edges - shift.size(0)))
    return edge_vectors(data.pos, data.edge_index, shift, cell, data.batch)


def _agree(first: Tensor, second: Tensor, pos: Tensor) -> Tensor:
    """Whether two sets of vectors or lengths differ by no more than rounding, as one value."""
    if first.numel() == 0:
        return first.new_ones((), dtype=torch.bool)
    eps = max(torch.finfo(each).eps for each in (first.dtype, second.dtype, torch.float32))
    rounding = eps * first.detach().abs().amax()
    if pos.is_floating_point():  # far from the origin, positions round more coarsely
        rounding = rounding + torch.finfo(pos.dtype).eps * pos.detach().abs().amax()
    return (first - second).detach().abs().amax() <= 16 * rounding


def _keep_lengths(current: Tensor, recorded: Tensor, pos: Tensor) -> Tensor:
    lengths = (torch.linalg.vector_norm(each.detach(), dim=1) for each in (current, recorded))
    return _agree(*lengths, pos)  # type: ignore[call-arg]


def _are_still_the_neighbors(data: Data, vectors: Tensor) -> bool:
    if "neighbor_cutoff" not in data:
        return False
    cutoff = float(data.neighbor_cutoff.max())
    lattice = getattr(data, "cell", None), getattr(data, "pbc", None)
    found = find_neighbors(data.pos, cutoff, data.batch, *lattice, allow_coincident=True).edge_index
    lengths, loops = vectors.detach().norm(dim=1), data.edge_index[0] == data.edge_index[1]
    count = len(vectors) - int((loops & (lengths == 0)).sum())
    return found.size(1) == count and bool((lengths < cutoff).all())


def _spatial_geometry(data: Data, stored: Tensor) -> Tensor:
    current = _current_vectors(data, stored, "RadiusGraph")
    if not is_eager(stored, current):
        expect(_keep_lengths(current, stored, data.pos), _CHANGED.format("RadiusGraph"))
        return current.to(stored.dtype)
    if torch.equal(current.to(stored.dtype), stored):
        follows_pos = current.requires_grad and not stored.requires_grad
        return current.to(stored.dtype) if follows_pos else stored
    if _keep_lengths(current, stored, data.pos) or _are_still_the_neighbors(data, current):
        return current.to(stored.dtype)
    raise ValueError(_CHANGED.format("RadiusGraph"))


def _chords(data: Data) -> tuple[Tensor, Tensor] | None:
    """The mesh's edge vectors now and as ``MeshGauge`` saw them, if it has moved rigidly since."""
    recorded = data["edge_chord"]
    current = _current_vectors(data, recorded, "MeshGauge").detach()
    if is_eager(current) and torch.equal(current.to(recorded.dtype), recorded):
        return None
    expect(_keep_lengths(current, recorded, data.pos), _CHANGED.format("MeshGauge"))
    return current, recorded


def _has(data: Data, marker: str) -> bool:
    return marker in data and data.pos is not None and data.edge_index is not None


def _edge_geom(data: Data) -> Tensor:
    stored = _stored(data, "edge_geom")
    if _has(data, "edge_shift") and stored.shape[1:] == (3,):
        return _spatial_geometry(data, stored)
    if _has(data, "edge_chord"):
        _chords(data)  # on a surface, a rigid motion changes nothing
        if not torch.compiler.is_compiling():
            setattr(stored, MESH_SIZE, len(data.pos))
    return stored


def _frame(data: Data) -> Tensor:
    stored = _stored(data, "frame")
    if not _has(data, "edge_chord") or (chords := _chords(data)) is None:
        return stored
    # The orthogonal matrix that takes each mesh's chords to where they are now.
    current, recorded = (each.double() for each in chords)
    mesh = data.edge_index.new_zeros(len(stored)) if data.batch is None else data.batch
    meshes = int(mesh.max()) + 1
    products = recorded[:, :, None] * current[:, None, :]
    left, _, right = torch.linalg.svd(scatter(products, mesh[data.edge_index[0]], 0, meshes))
    return (stored.double() @ (left @ right)[mesh]).to(stored.dtype)


Data.edge_geom = property(_edge_geom)
Data.frame = property(_frame)
