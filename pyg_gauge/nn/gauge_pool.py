from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.typing import OptTensor, Size
from torch_geometric.utils import scatter

from ..groups import Group, field_type, planar_group
from ..kernels import EdgeProduct, Index, Operand, Path, Slot, Term, contract
from ..kernels.memo import derived
from ..kernels.shortcut import has_shortcut
from ._layout import segments
from ._surface import SOURCES, read_edges
from .fused_message_passing import Features, FusedMessagePassing, check_edge_geom
from .fused_message_passing import Path as LayerPath
from .irrep_basis import IrrepBasis


class GaugePool(FusedMessagePassing):
    """The weighted mean of the senders' fields, transported into the receiver's frame.

    It pools on ``hierarchy.down(k)``. On ``hierarchy.up(k)`` it unpools, by linear interpolation.
    Only frequency 0 goes to or from a corner.

    Args:
        fields: The type of the features.
        group: The group of the surface.
        aggr: ``"mean"``, or ``"max"`` if all fields are scalar or regular.
        path: See :class:`FusedMessagePassing`.

    Shapes:
        ``[..., senders, fields.dim]`` to ``[..., receivers, fields.dim]``
    """

    rotates = False

    def __init__(
        self,
        fields: Any,
        group: Group | str = "C6",
        aggr: str = "mean",
        path: LayerPath = "auto",
        **kwargs: Any,
    ) -> None:
        # The mean's weights are in the messages.
        super().__init__(path, "sum" if aggr == "mean" else "max", **kwargs)
        self.group = planar_group(group)
        self.fields = field_type(fields, self.group)
        if aggr != "mean" and (aggr != "max" or not self.fields.is_permutation):
            raise ValueError(f"aggr={aggr!r} is not equivariant on {self.fields}. Use 'mean'.")
        self._basis = IrrepBasis(self.fields)
        self._irreps = sorted({irrep for *_, irrep in self.fields.placed_irreps()})
        self._starts = [
            sum(i.dim**2 for i in self._irreps[:n]) for n in range(len(self._irreps) + 1)
        ]
        self._form = self._describe()

    def forward(
        self,
        x: Features,
        edge_index: Tensor,
        edge_geom: Tensor,
        edge_attr: None = None,
        size: Size = None,
    ) -> Tensor:
        x, edge_index, count = self.resolve(x, edge_index, size)
        self.fields.check(x)
        check_edge_geom(edge_geom, SOURCES)
        if edge_attr is not None:
            raise ValueError("Pooling takes no 'edge_attr'")
        dtype = torch.promote_types(x.dtype, torch.float32)
        key = "transport", self.group, tuple(self._irreps), self.aggr, self.flow, dtype
        transport, kinds = derived(
            edge_index,
            key,
            lambda: self._transport(edge_index, edge_geom.to(dtype), count),
            edge_geom,
        )
        return self.gather(x, edge_index, count, transport=transport, kinds=kinds)

    def _transport(
        self, edge_index: Tensor, edge_geom: Tensor, count: int
    ) -> tuple[Tensor, Tensor | None]:
        """For each edge, the entries of each irrep's matrix times its share, and its kind."""
        edges = read_edges(edge_geom, edge_index, self.group)
        entries = []
        for irrep in self._irreps:
            matrices = self.group.irrep_matrices(irrep, *edges.transporter(self.group)).flatten(1)
            entries.append(matrices * (edges.singular == 0)[:, None] if irrep.degree else matrices)
        transport = torch.cat(entries, dim=1)
        if self.aggr == "max":
            if not self.group.rotations or self.fields.dim == self.fields.num_fields:
                return transport, None
            element = self.group.number(edges.turn, edges.flip)
            return transport, element + self.group.order * (edges.singular > 0)
        # An index out of range is reported when the messages are sent.
        receiver = edge_index[int(self.flow == "source_to_target")].clamp(0, count - 1)
        share = edges.weight / scatter(edges.weight, receiver, dim_size=count)[receiver].clamp(
            min=1e-30
        )
        return transport * share[:, None], None

    @cached_property
    def _matrices(self) -> list[np.ndarray]:
        """The sparse matrix of each element on a whole row, and then of each at a corner."""
        blocks = []
        for count, field in self.fields.runs:
            matrices = self.group.matrices(field, *self.group.elements())
            at_corners = matrices[: self.group.rotations].mean(dim=0) @ matrices
            identity = scipy.sparse.eye_array(count)
            both = torch.cat([matrices, at_corners]).numpy()
            blocks.append([scipy.sparse.kron(identity, each, "coo") for each in both])
        rows = [scipy.sparse.block_diag(each) for each in zip(*blocks, strict=True)]
        stacked = scipy.sparse.vstack(rows, "csr")
        entries, width = stacked.tocoo(), self.fields.dim
        places = stacked.indptr[::width], entries.row % width, entries.col
        return [*(each.astype(np.int64) for each in places), entries.data]

    def message(self, x_j: Tensor, transport: Tensor) -> Tensor:
        def action(irrep: Any) -> Tensor:
            start = self._starts[self._irreps.index(irrep)]
            return transport[:, start : start + irrep.dim**2].unflatten(1, (irrep.dim, irrep.dim))

        moved = self._basis.decompose(x_j, action)
        return self._basis.compose(moved, lambda irrep: torch.eye(irrep.dim).to(moved))

    def fused_aggregate(  # type: ignore[override]
        self, x: Tensor, edge_index: Tensor, receivers: int, transport: Tensor, kinds: OptTensor
    ) -> Tensor:
        if self.aggr != "max":
            return contract(self._form, [x, None, transport], edge_index, receivers=receivers)
        moves = []
        if kinds is not None and has_shortcut(x):
            *places, values = map(torch.from_numpy, self._matrices)
            moves = [kinds, *places, values.to(x.dtype)]
        return self.fused_maximum(x, edge_index, receivers, *moves, transport=transport)

    def why_no_kernel(self) -> None:
        return None

    def _describe(self) -> EdgeProduct:
        paths = []
        for run, count, first, irrep in self.fields.placed_irreps():
            start, dim = self._starts[self._irreps.index(irrep)], irrep.dim
            terms = tuple(
                Term(
                    1.0,
                    (
                        Slot(0, run, first + n),
                        Slot(1, run, first + m),
                        Slot(2, 0, start + m * dim + n),
                    ),
                )
                for m in range(dim)
                for n in range(dim)
            )
            paths.append(Path(count, (terms,)))
        layout = segments(self.fields, as_irreps=True)
        operands = (
            Operand("x", Index.SENDER, layout),
            Operand("out", Index.RECEIVER, layout),
            Operand.scalars("transport", Index.EDGE, self._starts[-1]),
        )
        return EdgeProduct(operands, tuple(paths))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.fields}, group={self.group})"


class GaugeUnpool(GaugePool):
    """:class:`GaugePool`, named for its use on ``hierarchy.up(k)``."""
