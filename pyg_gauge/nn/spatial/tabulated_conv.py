from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch_geometric.typing import Size

from ...groups import field_type
from ...kernels import Index, Operand, contract
from ..base.constant import Constant
from ..base.fused_message_passing import Features, FusedMessagePassing, PathChoice
from ..base.layout import segments
from .edge_basis import EdgeTerms
from .products import Instruction, Weights, harmonics_operand, tensor_product
from .radial_table import RadialTable


class TabulatedConv(FusedMessagePassing):
    r"""The convolution of NequIP and MACE: e3nn's ``uvu`` product, with weights from a table.

    .. math::
        F'_{a,uk} = \sum_b R_u(|x_{ab}|) \sum_{ij} C_{ijk} \, F_{b,ui} \, Y_j(x_{ab})

    Each instruction has its own :math:`C`, and a radial function for each channel :math:`u`. The
    layer has no parameters. An :class:`ElementLinear` usually mixes its channels afterwards.

    Args:
        in_fields: The input type.
        out_fields: The output type. Instructions that name the same run add up there.
        instructions: Tuples of an input run, the degree of a harmonic, an output run with as many
            channels, and :math:`C` with any normalisation included.
        lmax: That of the :class:`RadialTable`.
        path: See :class:`FusedMessagePassing`.

    Attributes:
        num_functions: The number of radial functions, which are in the order of the instructions.

    Shapes:
        - ``x``: ``[..., N, in_fields.dim]``
        - ``terms``: what ``table.locate`` gives for the edges
        - ``coefficients``: ``[rows, num_functions]`` from that table, or ``[kinds, rows, ...]``
        - output: ``[..., N, out_fields.dim]``
    """

    def __init__(
        self,
        in_fields: Any,
        out_fields: Any,
        instructions: Sequence[tuple[int, int, int, Tensor]],
        lmax: int,
        path: PathChoice = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(path, **kwargs)
        self.in_fields, self.out_fields = field_type(in_fields, "O3"), field_type(out_fields, "O3")
        x = Operand("x", Index.SENDER, segments(self.in_fields))
        out = Operand("out", Index.RECEIVER, segments(self.out_fields))
        harmonics = harmonics_operand(2 * degree + 1 for degree in range(lmax + 1))
        given = [Instruction(*each) for each in instructions]
        for first, degree, target, table in given:
            dims = x.segments[first].dim, 2 * degree + 1, out.segments[target].dim
            if table.shape != dims:
                raise ValueError(f"Expected coefficients of shape {dims}, got {list(table.shape)}")
        self._product = tensor_product(x, out, harmonics, given, [Weights.spline("coefficients")])
        self._routes = tuple(each[:3] for each in given)
        self._couplings = torch.nn.ModuleList(Constant(each.coefficients) for each in given)
        self.lmax, self.num_functions = lmax, self._product.operands[-1].width

    def forward(
        self,
        x: Features,
        edge_index: Tensor,
        terms: EdgeTerms,
        coefficients: Tensor,
        size: Size = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """Sum the messages at each receiver.

        Args:
            x: The senders' features, or a pair of theirs and the receivers'.
            edge_index: ``[2, E]``, or any other form of edges that the layers take.
            terms: What ``table.locate`` gives for the edges.
            coefficients: The radial functions, from the same table.
            size: The numbers of senders and receivers.
            edge_weight: ``[E]``, a factor for each message.
        """
        x, edge_index, receivers = self.resolve(x, edge_index, size)
        self.in_fields.check(x)
        lmax, _, rows = terms.settings
        if lmax != self.lmax or coefficients.shape[-2:] != (rows, self.num_functions):
            raise ValueError(
                f"Expected terms for lmax={self.lmax} and coefficients of their table, of shape "
                f"{[rows, self.num_functions]}, got lmax={lmax} and {list(coefficients.shape)}"
            )
        table = coefficients.flatten(0, -2).to(terms.spline.dtype)
        return self.gather(x, edge_index, receivers, terms=terms.weighted(edge_weight), table=table)

    def message(self, x_j: Tensor, terms: EdgeTerms, table: Tensor) -> Tensor:
        fields = self.in_fields.split(x_j)
        channels = [self.in_fields.runs[first][0] for first, _, _ in self._routes]
        radials = RadialTable.evaluate(table, terms).split(channels, dim=-1)
        harmonics = terms.harmonics.split([2 * n + 1 for n in range(self.lmax + 1)], dim=-1)
        out = self.out_fields.split(x_j.new_zeros(*x_j.shape[:-1], self.out_fields.dim))
        parts = zip(self._routes, self._couplings, radials, strict=True)
        for (first, degree, target), symbols, radial in parts:
            kernel = torch.einsum(
                "ijk,ej->eik", cast(Constant, symbols).like(table), harmonics[degree]
            )
            out[target] = out[target] + radial[..., None] * (fields[first] @ kernel)
        return self.out_fields.join(out)

    def fused_aggregate(  # type: ignore[override]
        self, x: Tensor, edge_index: Tensor, receivers: int, terms: EdgeTerms, table: Tensor
    ) -> Tensor:
        operands = [x, None, terms.harmonics, terms.spline, table]
        return contract(self._product, operands, edge_index, terms.knot, receivers)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_fields} -> {self.out_fields}, lmax={self.lmax})"
