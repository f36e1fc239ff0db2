import math
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor, Size

from ...groups import Group, PlanarGroup, field_type
from ..base.constant import Constant
from ..base.fused_message_passing import (
    Ends,
    Features,
    FusedMessagePassing,
    PathChoice,
    check_edge_attr,
    states_sizes,
)
from ..nodes.linear import Linear
from ..spatial.edge_basis import DEFAULT_CUTOFF, EdgeBasis, EdgeTerms
from ..spatial.products import SPLINE_SPAN
from .domains import Space, Surface
from .head_product import HeadProduct, count_irreps
from .softmax import EdgeSoftmax

_SURFACE_CUTOFF = 3.0  # well beyond a grid's diagonal, which is the longest edge of any surface


class EquivariantAttention(FusedMessagePassing):
    r"""The attention of the SE(3)-Transformer (arXiv 2006.10503), in 3D or on a surface.

    For each head, with sender :math:`b` and receiver :math:`a`:

    .. math::
        q_a &= W_Q F_a, \qquad
        k_{ab} = R_K(d_{ab}) \, Y_{ab} \otimes T_{ab} W_K F_b, \qquad
        v_{ab} = R_V(d_{ab}) \, Y_{ab} \otimes T_{ab} W_V F_b \\
        s_{ab} &= p_{ab} \exp\left(q_a \cdot k_{ab} / \sqrt{D}\right), \qquad
        F'_a = W_O \sum_b \frac{s_{ab}}{1 + \sum_c s_{ac}} \, v_{ab}

    In 3D, :math:`Y` are the spherical harmonics of the edge and :math:`T` is the identity. On a
    surface, :math:`Y` are the circular harmonics of its direction and :math:`T` is the transporter.
    Each channel has a radial function :math:`R` for each coupling, and :math:`D` is the width of
    one head's key. The prior :math:`p` falls from 1 to 0 at the cutoff. On a surface it is
    multiplied by the sender's share, the ``weight`` column of ``edge_geom``.

    The 1 in the denominator lets a node attend to nothing. The output therefore has two continuous
    derivatives as an edge crosses the cutoff, and is zero at a node without edges. A node's own
    features are not added. The fused path stores no key and no value.

    Args:
        in_fields: The input type: e3nn's ``Irreps``, or a string.
        out_fields: The output type.
        group: The group of a surface, such as ``"SO2"`` or ``"C6"``; O(3) by default.
        heads: The number of heads. They share out each irrep's channels, whose number is rounded
            up to a multiple of ``heads``.
        lmax: The highest degree, or frequency, of the harmonics.
        cutoff: The distance at which an edge has faded out. By default it is 5 in 3D and 3 on a
            surface, and a longer edge is an error. With a cutoff that was given, such an edge
            carries nothing.
        edge_dim: The width of invariant ``edge_attr``. Each radial function is then multiplied by
            its own learned ``1 + edge_attr @ a``.
        intervals: The number of pieces of the radial splines.
        radial_hidden: The width of the radial networks.
        path: See :class:`FusedMessagePassing`.

    Shapes:
        - ``x``: ``[..., N, in_fields.dim]``
        - ``edge_geom``: ``[E, 3]`` or :class:`EdgeTerms` in 3D, and ``[E, 7]`` on a surface
        - output: ``[..., N, out_fields.dim]``
    """

    def __init__(
        self,
        in_fields: Any,
        out_fields: Any,
        group: Group | str | None = None,
        heads: int = 4,
        lmax: int = 2,
        cutoff: float | None = None,
        edge_dim: int | None = None,
        intervals: int = 48,
        radial_hidden: int = 64,
        path: PathChoice = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(path, **kwargs)
        if self.aggr == "mean":
            raise ValueError("Attention already takes a weighted mean. Leave 'aggr' as it is.")
        if heads < 1:
            raise ValueError(f"'heads' must be positive, got {heads}")
        self.in_fields = field_type(in_fields, group)
        self.group, self.heads, self.lmax = self.in_fields.group, heads, lmax
        self.out_fields, self.edge_dim = field_type(out_fields, self.group), edge_dim
        default = _SURFACE_CUTOFF if isinstance(self.group, PlanarGroup) else DEFAULT_CUTOFF
        self.cutoff = default if cutoff is None else cutoff
        basis = EdgeBasis(lmax, self.cutoff, intervals, refuse_longer=cutoff is None)
        sources, targets = (tuple(count_irreps(f)) for f in (self.in_fields, self.out_fields))
        self._domain = (
            Surface(self.group, sources, basis.settings, basis.refuse_longer)
            if isinstance(self.group, PlanarGroup)
            else Space(basis)
        )

        options = self._domain, heads, edge_dim, intervals, radial_hidden
        self.key = HeadProduct(self.in_fields, sources, *options)
        self.value = HeadProduct(self.in_fields, targets, *options)
        self._check_reach()
        self.query = Linear(self.in_fields, self.key.fields)
        self.output = Linear(self.value.fields, self.out_fields, bias=False)
        self._softmax, self._envelope = EdgeSoftmax(heads), Constant(_envelope_windows(intervals))
        self._scale = (self.key.fields.dim / heads) ** -0.5

    def _check_reach(self) -> None:
        reached = count_irreps(self.value.fields)
        for _, field in self.out_fields.runs:
            if not any(irrep in reached for irrep in field.irreps):
                raise ValueError(
                    f"No product of {self.in_fields} with harmonics up to {self.lmax} gives "
                    f"{field.name}. Raise 'lmax' or change the fields."
                )

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for part in (self.query, self.key, self.value, self.output):
            part.reset_parameters()

    def forward(
        self,
        x: Features,
        edge_index: Tensor,
        edge_geom: Tensor | EdgeTerms,
        edge_attr: Tensor | None = None,
        size: Size = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """Let each receiver attend to its senders.

        Args:
            x: The features of all nodes, or a pair of the senders' and the receivers'. The
                receivers' make the queries, so they cannot be left out.
            edge_index: ``[2, E]``, or any other form of edges that the layers take.
            edge_geom: What the domain's geometry puts on each edge. In 3D it may also be the result
                of an :class:`EdgeBasis` with the layer's ``lmax``, ``cutoff`` and ``intervals``.
            edge_attr: ``[E, edge_dim]``, for a layer that was built with ``edge_dim``.
            size: The numbers of senders and receivers.
            edge_weight: ``[E]``, a factor for each message. It applies after the softmax.
        """
        size_is_open = size is None and isinstance(x, Tensor) and not states_sizes(edge_index)
        senders, edge_index, receivers = self.resolve(x, edge_index, size)
        self.in_fields.check(senders)
        if (own := self.own_features(x, receivers)) is None:
            raise ValueError("Attention needs the receivers' features too: give 'x' as a pair")
        dtype = self.output.weight.dtype  # under autocast, x may be too coarse for geometry
        terms, share = self._domain.expand(
            edge_index, edge_geom, dtype, senders if size_is_open else None
        )
        edge_attr = check_edge_attr(edge_attr, self.edge_dim, edge_index.size(1))
        windows = self._envelope.like(terms.spline).index_select(0, terms.knot)
        envelope = (terms.spline * windows).sum(dim=1, keepdim=True)
        return self.gather(
            senders,
            edge_index,
            receivers,
            query=Ends(None, self.query(own)),
            prior=envelope if share is None else envelope * share,
            key_terms=terms,
            value_terms=terms.weighted(edge_weight),
            edge_attr=None if edge_attr is None else edge_attr.to(dtype),
        )

    def message(
        self,
        x_j: Tensor,
        query_i: Tensor,
        prior: Tensor,
        key_terms: EdgeTerms,
        value_terms: EdgeTerms,
        edge_attr: OptTensor,
        edge_index_j: Tensor,
        edge_index_i: Tensor,
        size_i: int,
    ) -> Tensor:
        keys = self.key(x_j, key_terms, edge_attr)  # [..., E, heads, D]
        logits = self._scale * (self.key.split_heads(query_i) * keys).sum(dim=-1)
        attention = self._softmax(logits, prior, torch.stack([edge_index_j, edge_index_i]), size_i)
        values = self.value(x_j, value_terms, edge_attr)
        return self.output(self.value.join_heads(attention[..., None] * values))

    def fused_aggregate(  # type: ignore[override]
        self,
        x: Tensor,
        edge_index: Tensor,
        receivers: int,
        query: Ends,
        prior: Tensor,
        key_terms: EdgeTerms,
        value_terms: EdgeTerms,
        edge_attr: OptTensor,
    ) -> Tensor:
        products = self.key.contract(x, edge_index, key_terms, edge_attr, query.receivers)
        attention = self._softmax(self._scale * products, prior, edge_index, receivers)
        sums = self.value.contract(
            x, edge_index, value_terms, edge_attr, at_heads=attention, receivers=receivers
        )
        return self.output(sums)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_fields} -> {self.out_fields}, group={self.group}, "
            f"heads={self.heads}, lmax={self.lmax}, path={self.active_path()})"
        )


def _envelope_windows(intervals: int) -> Tensor:
    """A cosine that ends in three zeros, as the spline coefficients that each interval reads."""
    place = (torch.arange(intervals + SPLINE_SPAN - 1, dtype=torch.float64) - 1) / intervals
    coefficients = torch.cos(0.5 * math.pi * place) ** 2
    coefficients[intervals:] = 0
    return coefficients.unfold(0, SPLINE_SPAN, 1)
