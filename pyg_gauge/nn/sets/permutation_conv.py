from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import reset
from torch_geometric.typing import OptTensor, Size

from ...kernels import EdgeProduct, Index, Operand, Path, Segment, Slot, Term, contract, maximum
from ...kernels.forms import monomial
from ..base.fused_message_passing import Features, FusedMessagePassing, PathChoice, check_edge_attr
from ..base.layout import row_sum


class PermutationConv(FusedMessagePassing):
    r"""The general permutation-equivariant layer on a graph.

    .. math::
        h'_v = \mathrm{UPDATE}(h_v, \mathrm{AGG}_{u \to v} \, m_{uv})

    The message is :math:`h_u`, or :math:`\mathrm{relu}(h_u + E e_{uv})` with edge features. The
    update is ``act(root(h_v) + neighbors(aggregate))``, with two linear maps.

    Args:
        in_channels: The input width, or a pair for senders and receivers. As in PyG, -1 takes it
            from the first input.
        out_channels: The output width.
        aggr: ``"sum"``, ``"mean"``, ``"max"``, any other PyG aggregation, or a list of them.
        edge_dim: The width of the edge features: ``edge_geom`` and ``edge_attr``, side by side.
        act: What follows the linear update: an activation, a whole network, or nothing.
        path: See :class:`FusedMessagePassing`. Sums and means are fused, and so is a maximum
            without edge features.

    Shapes:
        ``[..., N, in_channels]`` to ``[..., N, out_channels]``
    """

    rotates = False

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: Any = "sum",
        edge_dim: int | None = None,
        act: Callable[[Tensor], Tensor] | None = None,
        path: PathChoice = "auto",
        **kwargs: Any,
    ) -> None:
        self.edge_dim = edge_dim
        super().__init__(path, aggr, **kwargs)
        sent, own = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels
        if sent == 0 or (sent < 0 and edge_dim):
            raise ValueError(
                f"'in_channels' must be positive, or -1 without edge features, got {in_channels}"
            )
        self.in_channels, self.out_channels, self.act = in_channels, out_channels, act
        self.edge = Linear(edge_dim, sent) if edge_dim else None
        self.root = Linear(own, out_channels, bias=False)
        self.neighbors = Linear(aggregate_width(self.aggr_module, sent), out_channels)
        self._form = None
        if sent > 0:
            self._form = _rectified_sum(sent, edge_dim) if edge_dim else row_sum(sent)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for module in (self.edge, self.root, self.neighbors, self.act):
            reset(module)

    def why_no_kernel(self) -> str | None:
        return None if self.aggr == "max" and not self.edge_dim else super().why_no_kernel()

    def forward(
        self,
        x: Features,
        edge_index: Tensor,
        edge_geom: Tensor | None = None,
        edge_attr: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        senders, edge_index, count = self.resolve(x, edge_index, size)
        if self._form is None:
            self._form = row_sum(senders.size(-1))
        if senders.size(-1) != (width := self._form.operands[0].width):
            raise ValueError(f"Expected features of width {width}, got {list(senders.shape)}")
        given = [each for each in (edge_geom, edge_attr) if each is not None]
        features = torch.column_stack(given) if given[1:] else next(iter(given), None)
        features = None if features is None else features.to(senders.dtype)
        features = check_edge_attr(features, self.edge_dim, edge_index.size(1))
        out = self.neighbors(self.gather(senders, edge_index, count, features=features))
        if (own := self.own_features(x, count)) is not None:
            out = out + self.root(own)
        return out if self.act is None else self.act(out)

    def message(self, x_j: Tensor, features: OptTensor) -> Tensor:
        return x_j if self.edge is None else (x_j + self.edge(features)).relu()

    def fused_aggregate(  # type: ignore[override]
        self, x: Tensor, edge_index: Tensor, receivers: int, features: OptTensor
    ) -> Tensor:
        if self.aggr == "max":
            return maximum(x, edge_index, receivers)
        assert self._form is not None
        operands = [x, None]
        if self.edge is not None:
            operands += [features, torch.cat([self.edge.weight.T.flatten(), self.edge.bias])]
        return contract(self._form, operands, edge_index, receivers=receivers)


def _rectified_sum(channels: int, edge_dim: int) -> EdgeProduct:
    """The sum of ``relu(x + features @ matrix + bias)``. The bias is the matrix's last row."""
    row = (Segment(channels),)
    operands = (
        Operand("x", Index.SENDER, row, polynomial=True),
        Operand("out", Index.RECEIVER, row),
        Operand.scalars("edge_attr", Index.EDGE, edge_dim, polynomial=True),
        Operand("edge.weight", Index.SHARED, row * (edge_dim + 1), polynomial=True),
    )
    mapped = tuple(Term(1.0, (Slot(2, 0, k), Slot(3, k, 0))) for k in range(edge_dim))
    message = monomial(Slot(0, 0, 0)) + mapped + monomial(Slot(3, edge_dim, 0))
    return EdgeProduct(
        operands, (Path(channels, (message, monomial(Slot(1, 0, 0))), mask=message),)
    )


@torch.no_grad()
def aggregate_width(aggregation: Any, channels: int) -> int:
    """The width that an aggregation makes of ``channels``. PyG only tells by example."""
    if channels < 0:
        return -1
    training = aggregation.training
    width = aggregation.eval()(torch.zeros(2, channels), torch.zeros(2, dtype=torch.long)).size(-1)
    aggregation.train(training)
    return width
