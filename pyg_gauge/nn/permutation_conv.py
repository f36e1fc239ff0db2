from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import reset
from torch_geometric.typing import OptTensor, Size

from ..kernels import EdgeProduct, Index, Operand, Path, Segment, Slot, contract
from ._layout import single
from .fused_message_passing import Features, FusedMessagePassing, check_edge_attr
from .fused_message_passing import Path as LayerPath


class PermutationConv(FusedMessagePassing):
    r"""The general permutation-equivariant layer on a graph.

    .. math::
        h'_v = \mathrm{UPDATE}(h_v, \mathrm{AGG}_{u \to v} \, m_{uv})

    The message is :math:`h_u`, or :math:`\mathrm{relu}(h_u + E e_{uv})` with edge features. The
    update is ``act(root(h_v) + neighbors(aggregate))``, with two linear maps.

    Args:
        in_channels: The input width.
        out_channels: The output width.
        aggr: ``"sum"``, ``"mean"``, ``"max"``, any other PyG aggregation, or a list of them.
        edge_dim: The width of the edge features: ``edge_geom`` and ``edge_attr``, side by side.
        act: What follows the linear update: an activation, a whole network, or nothing.
        path: See :class:`FusedMessagePassing`. Sums and means without edge features are fused.

    Shapes:
        ``[..., N, in_channels]`` to ``[..., N, out_channels]``
    """

    rotates = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        aggr: Any = "sum",
        edge_dim: int | None = None,
        act: Callable[[Tensor], Tensor] | None = None,
        path: LayerPath = "auto",
        **kwargs: Any,
    ) -> None:
        self.edge_dim = edge_dim
        super().__init__(path, aggr, **kwargs)
        if in_channels < 1:
            raise ValueError(f"'in_channels' must be positive, got {in_channels}")
        self.in_channels, self.out_channels, self.act = in_channels, out_channels, act
        self.edge = Linear(edge_dim, in_channels) if edge_dim else None
        self.root = Linear(in_channels, out_channels, bias=False)
        self.neighbors = Linear(aggregate_width(self.aggr_module, in_channels), out_channels)
        ends = (
            Operand(name, end, (Segment(in_channels),))
            for name, end in (("x", Index.SENDER), ("out", Index.RECEIVER))
        )
        self._form = EdgeProduct(
            tuple(ends), (Path(in_channels, (single(Slot(0, 0, 0), Slot(1, 0, 0)),)),)
        )

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for module in (self.edge, self.root, self.neighbors, self.act):
            reset(module)

    def why_no_kernel(self) -> str | None:
        return "Edge features have no kernel" if self.edge_dim else super().why_no_kernel()

    def forward(
        self,
        x: Features,
        edge_index: Tensor,
        edge_geom: Tensor | None = None,
        edge_attr: Tensor | None = None,
        size: Size = None,
    ) -> Tensor:
        senders, edge_index, count = self.resolve(x, edge_index, size)
        if senders.size(-1) != self.in_channels:
            raise ValueError(
                f"Expected features of width {self.in_channels}, got {list(senders.shape)}"
            )
        given = [each for each in (edge_geom, edge_attr) if each is not None]
        features = torch.column_stack(given).to(senders.dtype) if given else None
        features = check_edge_attr(features, self.edge_dim, edge_index.size(1))
        out = self.neighbors(self.gather(senders, edge_index, count, features=features))
        if (own := self.own_features(x, count)) is not None:
            out = out + self.root(own)
        return out if self.act is None else self.act(out)

    def message(self, x_j: Tensor, features: OptTensor) -> Tensor:
        return x_j if self.edge is None else (x_j + self.edge(features)).relu()

    def fused_aggregate(  # type: ignore[override]
        self, x: Tensor, edge_index: Tensor, receivers: int, features: None
    ) -> Tensor:
        return contract(self._form, [x, None], edge_index, receivers=receivers)


@torch.no_grad()
def aggregate_width(aggregation: Any, channels: int) -> int:
    """The width that an aggregation makes of ``channels``. PyG only tells by example."""
    training = aggregation.training
    width = aggregation.eval()(torch.zeros(2, channels), torch.zeros(2, dtype=torch.long)).size(-1)
    aggregation.train(training)
    return width
