import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import scatter

from .._private import describe_attributes
from ..geometry import edge_vectors, find_neighbors

# What RadiusGraph and MeshGauge put on the edges.
EDGE_KEYS = ("edge_index", "edge_geom", "edge_shift", "edge_chord")


class RadiusGraph(BaseTransform):
    """Connect every pair of points, or periodic images, that is closer than ``r``.

    Reads ``pos`` and, if present, ``batch``, ``cell`` (``[G, 3, 3]``, vectors as rows) and ``pbc``
    (``[G, 3]``). Writes ``edge_index``, ``edge_geom`` (the sender's position minus the receiver's)
    and ``edge_shift``, and ``r`` as ``neighbor_cutoff``. Existing edge features, such as bond
    types, move to the new edge between the same two atoms (the shortest, if there are several
    images); other edges get zeros.

    If a later transform moves the points, ``edge_geom`` follows them for as long as the edges are
    still right, and reading it raises once they are not.

    Args:
        r: The cutoff.
        allow_coincident: Accept two points at one place, as point clouds may have them.
        torch_cluster: See :func:`~pyg_gauge.geometry.find_neighbors`.
    """

    def __init__(
        self, r: float, allow_coincident: bool = False, torch_cluster: bool | None = None
    ) -> None:
        self.r, self.allow_coincident, self.torch_cluster = r, allow_coincident, torch_cluster

    def forward(self, data: Data) -> Data:
        if data.pos is None:
            raise ValueError("RadiusGraph needs positions in 'data.pos'")
        cell, pbc = (getattr(data, key, None) for key in ("cell", "pbc"))
        edge_index, shift = find_neighbors(
            data.pos, self.r, data.batch, cell, pbc, self.allow_coincident, self.torch_cluster
        )
        vectors = edge_vectors(data.pos, edge_index, shift, cell, data.batch)
        keys = edge_feature_keys(data)
        if keys:
            old, new = _match_edges(data, edge_index, shift, vectors.detach())
            for key in keys:
                features = data[key].new_zeros(len(vectors), *data[key].shape[1:])
                data[key] = features.index_add_(0, new, data[key][old])
        data.edge_index, data.edge_geom = edge_index, vectors
        data.edge_shift = torch.zeros_like(vectors) if shift is None else shift
        data.neighbor_cutoff = vectors.new_full((getattr(data, "num_graphs", 1),), self.r)
        if "edge_chord" in data:
            del data.edge_chord
        if isinstance(data, Batch):
            counts = data.batch[edge_index[1]].bincount(minlength=data.num_graphs).cpu()
            describe_attributes(data, [*keys, "edge_index", "edge_geom", "edge_shift"], counts)
            describe_attributes(data, ["neighbor_cutoff"], torch.ones_like(counts))
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}(r={self.r})"


def edge_feature_keys(data: Data) -> list[str]:
    """Tensors with a row for each old edge. The name decides where nodes are just as many."""
    if data.edge_index is None:
        return []
    edges = data.edge_index.size(1)
    ambiguous = edges in (data.num_nodes, getattr(data, "num_graphs", 1))
    return [
        key
        for key, value in data.items()
        if isinstance(value, Tensor)
        and value.shape[:1] == (edges,)
        and key not in (*EDGE_KEYS, "neighbor_cutoff", "cell", "pbc", "ptr", "face", "vertex_map")
        and not key.startswith("edge_label")
        and (not ambiguous or "edge" in key or "bond" in key)
    ]


def _match_edges(
    data: Data, edge_index: Tensor, shift: Tensor | None, vectors: Tensor
) -> tuple[Tensor, Tensor]:
    """Positions of the old edges that live on, and of the new edges that they become."""
    old, new, count = data.edge_index.T, edge_index.T, len(vectors)
    if shift is not None and "edge_shift" in data:
        old, new = torch.cat([old, data.edge_shift.long()], 1), torch.cat([new, shift.long()], 1)
    order = vectors.norm(dim=1).argsort(stable=True)
    rows = torch.cat([new[order], old])
    names = torch.zeros_like(rows[:, 0])
    for column in rows.T if len(rows) else ():
        digits = column - column.min()
        names = (names * (digits.max() + 1) + digits).unique(return_inverse=True)[1]
    first = scatter(torch.arange(len(rows)).to(names), names, reduce="min")[names[count:]]
    return (first < count).nonzero()[:, 0], order[first[first < count]]
