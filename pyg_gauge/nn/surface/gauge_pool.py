from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor, Size
from torch_geometric.utils import scatter

from ...groups import Group, PlanarGroup, field_type, planar_group
from ...groups.group import Irrep
from ...kernels import EdgeProduct, Index, Operand, Path, Slot, Term, contract, maximum
from ...kernels.prepared import derive
from ...kernels.wiring import Shuffle
from ..base.fused_message_passing import (
    Features,
    FusedMessagePassing,
    PathChoice,
    check_edge_geom,
    states_sizes,
)
from ..base.layout import segments
from .edges import SOURCES, check_mesh_size, check_same_nodes, read_edges
from .irrep_basis import IrrepBasis


class _Call(NamedTuple):
    """All that the transport along a graph's edges depends on, beside its tensors."""

    group: PlanarGroup
    irreps: tuple[Irrep, ...]
    is_max: bool
    flow: str
    dtype: torch.dtype
    receivers: int


def _transport(
    edge_index: Tensor, edge_geom: Tensor, call: _Call, size_is_open: bool
) -> tuple[Tensor, Tensor | None]:
    """For each edge, the entries of each irrep's matrix times its share, and its kind."""
    group, count = call.group, call.receivers
    edges = read_edges(edge_geom.to(call.dtype), edge_index, group)
    if size_is_open:
        check_same_nodes(edge_index, edge_geom, count, group)
    entries = []
    for irrep in call.irreps:
        matrices = group.irrep_matrices(irrep, *edges.transporter(group)).flatten(1)
        entries.append(matrices * (edges.singular == 0)[:, None] if irrep.degree else matrices)
    transport = torch.cat(entries, dim=1)
    if call.is_max:
        if not group.rotations:
            return transport, None
        return transport, group.number(edges.turn, edges.flip) + group.order * (edges.singular > 0)
    # An index out of range is reported when the messages are sent.
    receiver = edge_index[int(call.flow == "source_to_target")].clamp(0, count - 1)
    totals = scatter(edges.weight, receiver, dim_size=count)[receiver].clamp(min=1e-30)
    return transport * (edges.weight / totals)[:, None], None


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
    _columns: Tensor | None
    _sources: Tensor | None

    def __init__(
        self,
        fields: Any,
        group: Group | str = "C6",
        aggr: str = "mean",
        path: PathChoice = "auto",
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
        columns, sources = self._permutations() if aggr == "max" else (None, None)
        self.register_buffer("_columns", columns, persistent=False)
        self.register_buffer("_sources", sources, persistent=False)

    def forward(
        self,
        x: Features,
        edge_index: Tensor,
        edge_geom: Tensor,
        edge_attr: None = None,
        size: Size = None,
    ) -> Tensor:
        size_is_open = size is None and isinstance(x, Tensor) and not states_sizes(edge_index)
        x, edge_index, count = self.resolve(x, edge_index, size)
        self.fields.check(x)
        check_edge_geom(edge_geom, SOURCES)
        if edge_attr is not None:
            raise ValueError("Pooling takes no 'edge_attr'")
        if size_is_open:
            check_mesh_size(edge_geom, x)
        dtype = torch.promote_types(x.dtype, torch.float32)
        call = _Call(self.group, tuple(self._irreps), self.aggr == "max", self.flow, dtype, count)
        transport, kinds = derive(_transport, edge_index, edge_geom, call, size_is_open)
        return self.gather(x, edge_index, count, transport=transport, kinds=kinds)

    def _permutations(self) -> tuple[Tensor | None, Tensor | None]:
        """The tables of a :class:`Shuffle`: each element's, and then each one's at a corner."""
        runs = self.fields.split(torch.arange(self.fields.dim))
        regular = [columns for columns in runs if columns.size(1) > 1]
        if not regular:
            return None, None
        sources = self.group.matrices("regular", *self.group.elements()).argmax(dim=2)
        # At a corner, a component becomes the mean over all rotations of its source.
        first = sources - sources % self.group.rotations
        ranges = torch.cat([sources, first]), torch.cat([sources, first + self.group.rotations - 1])
        return torch.cat(regular), torch.stack(ranges, dim=2)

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
        if self._columns is None or self._sources is None or kinds is None:
            return maximum(x, edge_index, receivers)
        return maximum(x, edge_index, receivers, Shuffle(self._columns, self._sources, kinds))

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
