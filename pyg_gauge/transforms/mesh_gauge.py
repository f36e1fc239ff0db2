import torch
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from ..geometry import edge_vectors, mesh_features, mesh_gauge
from .radius_graph import EDGE_KEYS, edge_feature_keys


class MeshGauge(BaseTransform):
    """Add ``frame``, ``edge_index`` and ``edge_geom`` to a mesh with ``pos`` and ``face``.

    Vertices keep their order. A consistent winding is kept, and an inconsistent one follows the
    majority of its component. On a surface that has none, some transporters reflect, and layers
    need ``group="O2"``. Where a normal cancels or a vertex is in no face, there is no frame.

    Args:
        radius: Join vertices within this geodesic distance, in the units of ``pos``. The default
            is the one-ring, with distances relative to the mesh's mean edge.
        depth: With more than one resolution, the result is a
            :class:`~pyg_gauge.geometry.Hierarchy`. Each keeps about a quarter of the vertices,
            chosen from the connectivity and the numbering alone.
        features: Put :func:`~pyg_gauge.geometry.mesh_features` in ``x``.
        dtype: That of ``frame``, ``edge_geom`` and ``x``. By default the geometry is as precise as
            ``pos``, which layers of any dtype accept, and ``x`` has torch's default dtype.
    """

    def __init__(
        self,
        radius: float | None = None,
        depth: int = 1,
        features: bool = False,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.radius, self.depth, self.features, self.dtype = radius, depth, features, dtype

    def forward(self, data: Data) -> Data:
        if isinstance(data, Batch):  # each mesh has its own radial scale
            return Batch.from_data_list([self.forward(mesh) for mesh in data.to_data_list()])
        if data.pos is None or data.face is None:
            raise ValueError("MeshGauge needs a mesh, in 'data.pos' and 'data.face'")
        if stale := edge_feature_keys(data):
            raise ValueError(
                f"MeshGauge makes new edges, which {stale} would not match. Add them afterwards."
            )
        if self.features and data.x is not None:
            raise ValueError("features=True would overwrite 'data.x'")
        surface = mesh_gauge(data.pos, data.face, self.radius, self.depth, self.dtype)
        out = surface.update(
            {key: value for key, value in data.items() if key not in (*surface.keys(), *EDGE_KEYS)}
            | {"pos": data.pos}
        )
        # By these, the data notices if the mesh changes later.
        chords = edge_vectors(out.pos.detach(), out.edge_index)
        out.edge_chord = chords.to(out.edge_geom.dtype)
        if self.features:
            out.x = mesh_features(out, self.dtype)
        return out

    def __repr__(self) -> str:
        options = f"radius={self.radius}, depth={self.depth}, features={self.features}"
        return f"MeshGauge({options}, dtype={self.dtype})"
