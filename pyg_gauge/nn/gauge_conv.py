from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor, Size

from ..geometry.surface_edges import SurfaceEdges, center_edges, singular_nodes
from ..groups import Group, field_type, planar_group
from ..groups.stencil import stencil
from ..kernels import contract
from ..kernels.memo import derived
from ._expect import expect
from ._gauge_kernel import describe
from ._surface import read_edges
from ._weights import block_views, reset_blocks
from .constant import Constant
from .fused_message_passing import Features, FusedMessagePassing, Path, check_edge_attr
from .irrep_basis import IrrepBasis
from .scalar_bias import ScalarBias


class GaugeConv(FusedMessagePassing):
    r"""Gauge-equivariant convolution for a finite group (arXiv 1902.04615).

    .. math::
        x'_p = W_0 x_p + \sum_q \rho_{out}(g_{pq}) \, W_{r(pq)} \, \rho_{in}(g_{pq}^{-1} T_{pq}) x_q

    :math:`T_{pq}` transports from :math:`q` to :math:`p`, and :math:`g_{pq}` takes the base
    direction of the edge's ring :math:`r` to the edge. The weights span every equivariant kernel
    on a node and its neighbours. At a corner only frequency 0 is read and written.

    The term :math:`W_0 x_p` is there if senders and receivers are the same nodes, or if ``x`` is a
    pair. Graphs between resolutions have edges of length zero for it.

    Args:
        in_fields: The input type, such as ``"1xscalar+2xvector"``.
        out_fields: The output type.
        group: ``"Cn"`` or ``"Dn"``, as the geometry was built for.
        bias: Add a learned constant to scalar and regular fields.
        edge_dim: The width of invariant ``edge_attr``, which multiplies each message by a learned
            ``1 + edge_attr @ a``.
        directions: The number of neighbours: by default 8 for the groups of a square grid and 6
            for those of a hexagonal one. Give 2 on a line to save the unused weights.
        path: See :class:`FusedMessagePassing`.

    Shapes:
        ``[..., N, in_fields.dim]`` to ``[..., N, out_fields.dim]``
    """

    def __init__(
        self,
        in_fields: Any,
        out_fields: Any,
        group: Group | str,
        bias: bool = True,
        edge_dim: int | None = None,
        directions: int | None = None,
        path: Path = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(path, **kwargs)
        self.group, self.edge_dim = planar_group(group), edge_dim
        rotations = self.group.rotations
        if not rotations:
            raise ValueError(f"GaugeConv needs a finite group, such as 'C4', not {self.group}")
        self.in_fields, self.out_fields = (field_type(f, self.group) for f in (in_fields, out_fields))
        self.directions = directions or next(n for n in (8, 6, rotations) if n % rotations == 0)
        self._stencil = stencil(self.group, self.directions)
        self._form, table, self._solutions, self._fan_ins = describe(
            self._stencil, self.in_fields, self.out_fields, bool(edge_dim)
        )
        self._table = Constant(table)
        self._in_basis, self._out_basis = IrrepBasis(self.in_fields), IrrepBasis(self.out_fields)
        self.weight = torch.nn.Parameter(torch.empty(self._form.operands[-1].width))
        self.edge_weight = torch.nn.Parameter(torch.empty(edge_dim, 1)) if edge_dim else None
        self.bias = ScalarBias.where_possible(self.out_fields, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset_blocks(self.weight, self._form.blocks, self._fan_ins)
        if self.edge_weight is not None:
            torch.nn.init.normal_(self.edge_weight, std=0.5 * len(self.edge_weight) ** -0.5)
        if self.bias is not None:
            self.bias.reset_parameters()

    def forward(
        self,
        x: Features,
        edge_index: Tensor,
        edge_geom: Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        senders, edge_index, count = self.resolve(x, edge_index, size)
        self.in_fields.check(senders)
        own = self.own_features(x, count)
        edge_attr = check_edge_attr(edge_attr, self.edge_dim, edge_index.size(1))
        gate = None if edge_attr is None else 1 + edge_attr.to(senders) @ self.edge_weight

        if own is senders and self.aggr != "mean" and self.active_path(senders) == "fused":
            # The kernel takes a node's own term as one more edge.
            key: tuple[Any, ...] = "looped", self.group, self.directions, count, self.flow
            looped, kind = derived(
                edge_index, key, lambda: self._with_loops(edge_index, edge_geom, count), edge_geom
            )
            gate = None if gate is None else torch.nn.functional.pad(gate, (0, 0, 0, count), value=1.0)
            out = self.gather(senders, looped, count, kind=kind, gate=gate)
        else:
            key = "kinds", self.group, self.directions, edge_index.size(1)
            kind = derived(edge_geom, key, lambda: self._kinds(read_edges(edge_geom, edge_index, self.group)))
            out = self.gather(senders, edge_index, count, kind=kind, gate=gate)
            if own is not None:
                self.in_fields.check(own)
                own_kind = self._own_kinds(edge_index, edge_geom, count, own is senders)
                out = out + self._apply_kernel(own, own_kind, rings=1)
        return out if self.bias is None else out.add_(self.bias())

    def ring_kernels(self) -> Tensor:
        """:math:`W_r` between the irreps of the two types: ``[rings, out.dim, in.dim]``."""
        kernels = self.weight.new_zeros(self._stencil.num_rings, self.out_fields.dim, self.in_fields.dim)
        for solution, block in zip(self._solutions, block_views(self.weight, self._form.blocks), strict=True):
            ring, source, target, matrix = solution
            rows = self._out_basis.positions(target.segment, target.component, matrix.size(0))
            columns = self._in_basis.positions(source.segment, source.component, matrix.size(1))
            entries = block.T[:, None, :, None] * matrix.to(block)[:, None]
            kernels[ring, rows[:, None], columns] += entries.reshape(len(rows), -1)
        return kernels

    def message(self, x_j: Tensor, kind: Tensor, gate: OptTensor) -> Tensor:
        out = self._apply_kernel(x_j, kind, self._stencil.num_rings)
        return out if gate is None else out * gate

    def _apply_kernel(self, x: Tensor, kind: Tensor, rings: int) -> Tensor:
        aligned = self._in_basis.decompose(x, lambda irrep: self._stencil.inward(irrep).to(x)[kind])
        ring, kernels = self._stencil.ring.to(kind)[kind, None], self.ring_kernels()
        mixed = (aligned * (ring == 0)) @ kernels[0].T
        for r in range(1, rings):
            mixed = mixed + (aligned * (ring == r)) @ kernels[r].T
        return self._out_basis.compose(mixed, lambda irrep: self._stencil.outward(irrep).to(mixed)[kind])

    def fused_aggregate(  # type: ignore[override]
        self, x: Tensor, edge_index: Tensor, receivers: int, kind: Tensor, gate: OptTensor
    ) -> Tensor:
        gates = [] if gate is None else [gate.to(x.dtype)]
        operands = [x, None, self._table.value, *gates, self.weight]
        return contract(self._form, operands, edge_index, kind, receivers)

    def _kinds(self, edges: SurfaceEdges) -> Tensor:
        slot, on_stencil = self._stencil.slots(edges.direction, edges.distance)
        expect(on_stencil, f"'edge_geom' has a direction that is none of the {self.directions}")
        return self._stencil.kinds(slot, edges.turn, edges.flip, edges.singular)

    def _own_kinds(self, edge_index: Tensor, edge_geom: Tensor, count: int, square: bool) -> Tensor:
        ends = edge_index if self.flow == "source_to_target" else edge_index.flip(0)
        singular = singular_nodes(ends, edge_geom, count, square)
        return self._kinds(SurfaceEdges.unpack(center_edges(self.group, singular, edge_geom.dtype)))

    def _with_loops(self, edge_index: Tensor, edge_geom: Tensor, count: int) -> tuple[Tensor, Tensor]:
        kind = self._kinds(read_edges(edge_geom, edge_index, self.group))
        loops = torch.arange(count, device=edge_index.device).expand(2, -1)
        own_kind = self._own_kinds(edge_index, edge_geom, count, square=True)
        return torch.cat([edge_index, loops], dim=1), torch.cat([kind, own_kind])

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_fields} -> {self.out_fields}, "
            f"group={self.group}, path={self.active_path()})"
        )
