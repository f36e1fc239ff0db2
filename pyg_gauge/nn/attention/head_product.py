"""The keys, or the values, of attention: a tensor product whose channels are split into heads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ...groups import FieldType
from ...groups.group import Irrep, Representation
from ...kernels import EdgeProduct, Index, Operand, Segment, Slot, contract
from ...kernels.forms import monomial
from ..base.constant import Constant
from ..nodes.linear import Linear
from ..spatial.edge_basis import EdgeTerms
from ..spatial.products import (
    Instruction,
    Weights,
    gate_operands,
    harmonics_operand,
    tensor_product,
)
from ..spatial.radial_spline import RadialSpline
from ..spatial.radial_table import RadialTable
from .domains import Space, Surface


def count_irreps(fields: FieldType) -> Counter[Irrep]:
    """How often each irrep occurs, in the order of first appearance."""
    counts: Counter[Irrep] = Counter()
    for _, count, _, irrep in fields.placed_irreps():
        counts[irrep] += count
    return counts


class HeadProduct(torch.nn.Module):
    """On each edge, ``R(distance) * (harmonics ⊗ linear(x_j))``, channel by channel.

    Args:
        in_fields: The senders' type.
        targets: The irreps to make.
        domain: Gives the couplings.
        heads: Each irrep's channels are rounded up to a multiple of this, and shared out in order.
        edge_dim: The width of invariant ``edge_attr``.
        intervals: The number of pieces of the radial splines.
        radial_hidden: The width of the radial network.

    Attributes:
        fields: The type of an edge's row, with one run for each coupling.
    """

    def __init__(
        self,
        in_fields: FieldType,
        targets: Sequence[Irrep],
        domain: Space | Surface,
        heads: int,
        edge_dim: int | None,
        intervals: int,
        radial_hidden: int,
    ) -> None:
        super().__init__()
        self.heads, self._dims = heads, domain.dims
        inputs: list[tuple[int, Irrep]] = []
        outputs: list[tuple[int, Irrep]] = []
        routes = []
        for source, count in count_irreps(in_fields).items():
            channels = count + -count % heads
            found = [(each, *way) for each in targets for way in domain.couplings(source, each)]
            for target, segment, table in found:
                routes.append(Instruction(len(inputs), segment, len(outputs), table))
                outputs.append((channels, target))
            inputs += [(channels, source)] if found else []
        if not routes:
            raise ValueError(f"No edge takes {in_fields} to the output. Raise 'lmax'.")
        self.linear = Linear(in_fields, _inner_type(in_fields, inputs), bias=False)
        self.fields = _inner_type(in_fields, outputs)
        self.radial = RadialSpline(self.fields.num_fields, intervals, radial_hidden)
        self.gate = (
            torch.nn.Parameter(torch.empty(edge_dim, self.fields.num_fields)) if edge_dim else None
        )
        self._routes = tuple(route[:2] for route in routes)
        self._couplings = torch.nn.ModuleList(Constant(route.coefficients) for route in routes)
        self._form = self._describe(routes, edge_dim)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.linear.reset_parameters()
        self.radial.reset_parameters()
        if self.gate is not None:
            torch.nn.init.normal_(self.gate, std=0.5 * len(self.gate) ** -0.5)

    def forward(self, x_j: Tensor, terms: EdgeTerms, edge_attr: OptTensor) -> Tensor:
        """The definition, which stores a row for each edge: ``[..., E, heads, dim / heads]``."""
        radial = RadialTable.evaluate(self.radial(), terms)
        if edge_attr is not None:
            radial = radial * (1 + edge_attr @ self.gate)
        radials = radial.split([count for count, _ in self.fields.runs], dim=-1)
        inputs = self.linear.out_fields.split(self.linear(x_j))
        harmonics, rows = terms.harmonics.split(self._dims, dim=-1), []
        for (run, segment), table, each in zip(self._routes, self._couplings, radials, strict=True):
            kernel = torch.einsum("ijk,ej->eik", cast(Constant, table).value, harmonics[segment])
            rows.append(each[..., None] * (inputs[run] @ kernel))
        return self.split_heads(self.fields.join(rows))

    def split_heads(self, rows: Tensor) -> Tensor:
        """From ``[..., fields.dim]`` to ``[..., heads, fields.dim / heads]``."""
        runs = self.fields.split(rows)
        return torch.cat([run.unflatten(-2, (self.heads, -1)).flatten(-2) for run in runs], dim=-1)

    def join_heads(self, rows: Tensor) -> Tensor:
        """The inverse of :meth:`split_heads`."""
        runs = self.fields.runs
        parts = rows.split([count * field.dim // self.heads for count, field in runs], dim=-1)
        pairs = zip(parts, runs, strict=True)
        return self.fields.join(
            [part.unflatten(-1, (-1, field.dim)).flatten(-3, -2) for part, (_, field) in pairs]
        )

    def contract(
        self,
        x: Tensor,
        edge_index: Tensor,
        terms: EdgeTerms,
        edge_attr: OptTensor,
        at_receivers: OptTensor = None,
        at_heads: OptTensor = None,
        receivers: int | None = None,
    ) -> Tensor:
        """Contract the edges' rows with one of two tensors, without storing those rows.

        With ``at_receivers``, ``[..., N, fields.dim]``, the result is each head's inner product on
        each edge. With ``at_heads``, ``[..., E, heads]``, it is each receiver's weighted sum.
        """
        # A result on the edges takes its shape from these, and each sample needs its own.
        harmonics = terms.harmonics.expand(*x.shape[:-2], -1, -1)
        operands = [self.linear(x), at_receivers, harmonics, terms.spline, self.radial()]
        if edge_attr is not None and self.gate is not None:
            operands += gate_operands(edge_attr, self.gate)
        return contract(self._form, [*operands, at_heads], edge_index, terms.knot, receivers)

    def _describe(self, routes: list[Instruction], edge_dim: int | None) -> EdgeProduct:
        def by_head(fields: FieldType) -> tuple[Segment, ...]:
            """A run ``[dim, heads * channels]``, read as ``[dim * heads, channels]``."""
            heads = self.heads
            return tuple(Segment(n // heads, field.dim * heads, False) for n, field in fields.runs)

        def of_head(table: Tensor, head: int) -> Tensor:
            wide = table.new_zeros(len(table), self.heads, *table.shape[1:], self.heads)
            wide[:, head, :, :, head] = table
            return wide.flatten(3).flatten(0, 1)

        x = Operand("x", Index.SENDER, by_head(self.linear.out_fields))
        out = Operand("out", Index.RECEIVER, by_head(self.fields))
        instructions = [
            route._replace(coefficients=of_head(route.coefficients, head))
            for route in routes
            for head in range(self.heads)
        ]
        weights = [
            Weights.spline("radial"),
            *([Weights.gate("gate", edge_dim)] if edge_dim else []),
        ]
        form = tensor_product(x, out, harmonics_operand(self._dims), instructions, weights)
        last = len(form.operands)
        paths = tuple(
            path._replace(factors=(*path.factors, monomial(Slot(last, 0, head))))
            for head in range(self.heads)
            for path in form.paths[head :: self.heads]
        )
        return EdgeProduct(
            (*form.operands, Operand.scalars("heads", Index.EDGE, self.heads)), paths
        )


def _inner_type(like: FieldType, runs: list[tuple[int, Irrep]]) -> FieldType:
    """Plain irreps of the same group, in the kernels' own layout."""
    fields = tuple(
        (count, Representation(f"{irrep.degree}{'eo'[irrep.odd]}", (irrep,)))
        for count, irrep in runs
    )
    return replace(like, runs=fields, interleaved=False)
