from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor, Size

from ...geometry.surface_edges import SurfaceEdges, any_at, center_edges, singular_nodes
from ...groups import Group, PlanarGroup, field_type, planar_group
from ...kernels import contract
from ...kernels.prepared import adopt, derive
from ..base.fused_message_passing import (
    Features,
    FusedMessagePassing,
    PathChoice,
    check_edge_attr,
    check_edge_geom,
    check_edge_weight,
    states_sizes,
)
from ..base.scalar_bias import ScalarBias
from ..base.weights import block_views, matrices_by_output, reset_blocks
from .edges import SOURCES, check_mesh_size, check_same_nodes, read_edges
from .irrep_basis import IrrepBasis
from .kernel_space import EdgeEncoder, SurfaceKernel


class _Call(NamedTuple):
    """All that the codes of a graph's edges depend on, beside its tensors and their encoder."""

    group: PlanarGroup
    flow: str
    dtype: torch.dtype
    receivers: int
    has_own_term: bool
    is_square: bool
    own_term_as_edge: bool


def _encode(
    edge_index: Tensor, edge_geom: Tensor, encoder: EdgeEncoder, call: _Call, size_is_open: bool
) -> tuple[Tensor | None, Tensor, Tensor | None]:
    """The edges with a loop at each node if those are wanted, their codes, and the nodes' own."""
    edge_geom, count = edge_geom.to(torch.promote_types(call.dtype, torch.float32)), call.receivers
    edges = read_edges(edge_geom, edge_index, call.group)
    if size_is_open:
        check_same_nodes(edge_index, edge_geom, count, call.group)
    code = encoder.encode(edges)
    if not call.has_own_term:
        return None, code, None
    ends = edge_index if call.flow == "source_to_target" else edge_index.flip(0)
    singular = singular_nodes(ends, edge_geom, count, call.group, call.is_square)
    own = SurfaceEdges.unpack(center_edges(call.group, singular, edge_geom.dtype))
    # Two resolutions of a tiny mesh can be equally large, and then the edges hold this term.
    has_one = any_at(ends[1], edges.distance == 0, count)
    own_code = encoder.encode(own._replace(weight=own.weight * ~has_one))
    if not call.own_term_as_edge:
        return None, code, own_code
    loops = torch.arange(count, device=edge_index.device).expand(2, -1)
    return adopt(torch.cat([edge_index, loops], dim=1)), torch.cat([code, own_code]), None


class SurfaceConv(FusedMessagePassing):
    """What :class:`GaugeConv` and :class:`MeshConv` share: all but their space of kernels."""

    def __init__(
        self,
        in_fields: Any,
        out_fields: Any,
        group: Group | str,
        edge_dim: int | None,
        path: PathChoice,
        **kwargs: Any,
    ) -> None:
        super().__init__(path, **kwargs)
        self.group, self.edge_dim = planar_group(group), edge_dim
        self.in_fields, self.out_fields = (
            field_type(f, self.group) for f in (in_fields, out_fields)
        )
        self._in_basis, self._out_basis = IrrepBasis(self.in_fields), IrrepBasis(self.out_fields)

    def _build(self, kernel: SurfaceKernel, bias: bool) -> None:
        self.kernel = kernel
        self.weight = torch.nn.Parameter(torch.empty(kernel.form.operands[-1].width))
        self.edge_weight = (
            torch.nn.Parameter(torch.empty(self.edge_dim, 1)) if self.edge_dim else None
        )
        self.bias = ScalarBias.where_possible(self.out_fields, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset_blocks(self.weight, self.kernel.form.blocks, self.kernel.fan_ins)
        if self.edge_weight is not None:
            torch.nn.init.normal_(self.edge_weight, std=0.5 * len(self.edge_weight) ** -0.5)
        if self.bias is not None:
            self.bias.reset_parameters()

    def weight_matrices(self, weight: Tensor) -> list[Tensor]:
        """The dense matrices in a tensor of the shape of ``self.weight``, for optimizers."""
        return matrices_by_output(weight, self.kernel.form)

    def forward(
        self,
        x: Features,
        edge_index: Tensor,
        edge_geom: Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """Sum the messages at each receiver, and add its own term and the bias.

        Args:
            x: The senders' features, or a pair of theirs and the receivers'.
            edge_index: ``[2, E]``, or any other form of edges that the layers take.
            edge_geom: ``[E, 7]``, from the surface's geometry.
            edge_attr: ``[E, edge_dim]``, for a layer that was built with ``edge_dim``.
            size: The numbers of senders and receivers.
            edge_weight: ``[E]``, a factor for each message. It does not scale the bias, nor a
                node's own term, unless an edge of length zero carries that.
        """
        size_is_open = size is None and isinstance(x, Tensor) and not states_sizes(edge_index)
        senders, edge_index, count = self.resolve(x, edge_index, size)
        self.in_fields.check(senders)
        check_edge_geom(edge_geom, SOURCES)
        own, dtype = self.own_features(x, count), self.weight.dtype
        edge_attr = check_edge_attr(edge_attr, self.edge_dim, edge_index.size(1))
        gate = None
        if edge_attr is not None and self.edge_weight is not None:
            gate = 1 + edge_attr.to(dtype) @ self.edge_weight
        if edge_weight is not None:
            factor = check_edge_weight(edge_weight, edge_index.size(1), dtype)
            gate = factor if gate is None else gate * factor
        # The kernel takes a node's own term as one more edge.
        looped = own is senders and self.aggr != "mean" and self.active_path(senders) != "message"
        if size_is_open:
            check_mesh_size(edge_geom, senders)
        call = _Call(self.group, self.flow, dtype, count, own is not None, own is senders, looped)
        with_loops, code, own_code = derive(
            _encode, edge_index, edge_geom, self.kernel.encoder, call, size_is_open
        )
        if with_loops is not None:
            edge_index = with_loops
            gate = (
                None if gate is None else torch.nn.functional.pad(gate, (0, 0, 0, count), value=1.0)
            )
        out = self.gather(senders, edge_index, count, code=code, gate=gate)
        if own is not None and own_code is not None:
            self.in_fields.check(own)
            out = out + self._apply_kernel(own, own_code, rings=1)
        return out if self.bias is None else self.bias.add_to(out)

    def ring_kernels(self) -> Tensor:
        """Each ring's ``W``, between the irreps of the two types: ``[rings, out.dim, in.dim]``."""
        shape = len(self.kernel.masses), self.out_fields.dim, self.in_fields.dim
        kernels, blocks = (
            self.weight.new_zeros(shape),
            block_views(self.weight, self.kernel.form.blocks),
        )
        for (ring, source, target, matrix), block in zip(
            self.kernel.solutions, blocks, strict=True
        ):
            rows = self._out_basis.positions(target.segment, target.component, matrix.size(0))
            columns = self._in_basis.positions(source.segment, source.component, matrix.size(1))
            entries = block.T[:, None, :, None] * matrix.to(block)[:, None]
            kernels[ring, rows[:, None], columns] += entries.reshape(len(rows), -1)
        return kernels

    def message(self, x_j: Tensor, code: Tensor, gate: OptTensor) -> Tensor:
        out = self._apply_kernel(x_j, code, len(self.kernel.masses))
        return out if gate is None else out * gate

    def _apply_kernel(self, x: Tensor, code: Tensor, rings: int) -> Tensor:
        code = code.to(self.weight.dtype) if code.is_floating_point() else code
        aligned = self._in_basis.decompose(x, lambda irrep: self.kernel.inward(irrep, code))
        weights, kernels = self.kernel.ring_weights(code), self.ring_kernels()
        mixed = weights[:, :1] * (aligned @ kernels[0].T)
        for ring in range(1, rings):
            mixed = mixed + weights[:, ring, None] * (aligned @ kernels[ring].T)
        return self._out_basis.compose(mixed, lambda irrep: self.kernel.outward(irrep, code))

    def fused_aggregate(  # type: ignore[override]
        self, x: Tensor, edge_index: Tensor, receivers: int, code: Tensor, gate: OptTensor
    ) -> Tensor:
        scalars, lookup = self.kernel.arguments(code)
        operands = [x, None, *scalars, *([] if gate is None else [gate]), self.weight]
        form = self.kernel.form if gate is None else self.kernel.gated_form
        return contract(form, operands, edge_index, lookup, receivers)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_fields} -> {self.out_fields}, "
            f"group={self.group}, path={self.active_path()})"
        )
