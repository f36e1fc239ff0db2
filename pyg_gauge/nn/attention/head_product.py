"""The keys, or the values, of attention: a tensor product whose channels are split into heads."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import cast

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ...groups import FieldType
from ...groups.group import Irrep, Representation
from ...kernels import EdgeProduct, Index, Operand, Segment, Slot, contract
from ...kernels.forms import monomial
from ..base.constant import Constant
from ..base.dense import matrix_form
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

_VECTOR = 16  # channels that fill the widest vector register
_MOST_STRIPS = 4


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
        heads: Each irrep's channels are rounded up to a multiple of this, and dealt out in turn.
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
        width = self._form.operands[-1].width
        self._pattern = Constant(torch.eye(heads).repeat(1, width // heads).flatten())
        self._repeat_heads = matrix_form(heads, width)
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
        # A run's channels lie side by side, so every column's head is its number modulo heads.
        return rows.unflatten(-1, (-1, self.heads)).mT

    def join_heads(self, rows: Tensor) -> Tensor:
        """The inverse of :meth:`split_heads`."""
        return rows.mT.flatten(-2)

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
        pattern = self._pattern.value
        if at_heads is None:
            products = contract(self._form, [*operands, None], edge_index, terms.knot)
            return contract(self._repeat_heads, [None, products, pattern])
        factors = contract(self._repeat_heads, [at_heads, None, pattern])
        return contract(self._form, [*operands, factors], edge_index, terms.knot, receivers)

    def _describe(self, routes: list[Instruction], edge_dim: int | None) -> EdgeProduct:
        """The tensor product, times an edge's number for each channel of a strip."""

        def in_strips(fields: FieldType) -> tuple[Segment, ...]:
            """A run ``[dim, strips * channels]``, read as ``[dim * strips, channels]``."""
            runs = [(count, field.dim, _strips(count, self.heads)) for count, field in fields.runs]
            return tuple(Segment(count // n, dim * n, False) for count, dim, n in runs)

        x = Operand("x", Index.SENDER, in_strips(self.linear.out_fields))
        out = Operand("out", Index.RECEIVER, in_strips(self.fields))
        instructions, visits = [], []
        for route, (count, _) in zip(routes, self.fields.runs, strict=True):
            for strip, chosen in enumerate(torch.eye(_strips(count, self.heads)).double()):
                table = torch.einsum("ijk,s,t->isjkt", route.coefficients, chosen, chosen)
                instructions.append(route._replace(coefficients=table.flatten(3).flatten(0, 1)))
                visits.append((route.first, strip))
        weights = [Weights.spline("radial")]
        if edge_dim:
            weights.append(Weights.gate("gate", edge_dim))
        form = tensor_product(x, out, harmonics_operand(self._dims), instructions, weights)

        widths, last = sorted({path.channels for path in form.paths}), len(form.operands)
        paths = []
        # The paths that read one strip of x follow each other, so that it stays in registers.
        for _, path in sorted(zip(visits, form.paths, strict=True), key=itemgetter(0)):
            factor = monomial(Slot(last, widths.index(path.channels), 0))
            paths.append(path._replace(factors=(*path.factors, factor)))
        factors = Operand("heads", Index.EDGE, tuple(map(Segment, widths)))
        return EdgeProduct((*form.operands, factors), tuple(paths))


def _strips(channels: int, heads: int) -> int:
    """Into how many equal strips to cut a run, each of whole vectors and with all heads alike.

    The strips share an edge's factors, so more of them need less memory, but more code.
    """
    narrowest = math.lcm(_VECTOR, heads)
    return 1 if channels % narrowest else math.gcd(channels // narrowest, _MOST_STRIPS)


def _inner_type(like: FieldType, runs: list[tuple[int, Irrep]]) -> FieldType:
    """Plain irreps of the same group, in the kernels' own layout."""
    fields = tuple(
        (count, Representation(f"{irrep.degree}{'eo'[irrep.odd]}", (irrep,)))
        for count, irrep in runs
    )
    return replace(like, runs=fields, interleaved=False)
