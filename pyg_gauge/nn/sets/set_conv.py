from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import reset

from .global_pool import GlobalPool, pool_graphs
from .permutation_conv import aggregate_width


class SetConv(torch.nn.Module):
    """The equivariant layer of Deep Sets (arXiv 1703.06114), in time linear in the set's size.

    It is ``act(root(x_i) + others(AGG_j x_j))``, where ``j`` runs over the whole set of ``i``.

    Args:
        in_channels: The input width. As in PyG, -1 takes it from the first input.
        out_channels: The output width.
        aggr: Any PyG aggregation, or its name.
        act: What follows the linear update: an activation, a whole network, or nothing.

    Shapes:
        ``[B, N, in_channels]``, or ``[N, in_channels]`` and ``batch``, to ``out_channels``
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        aggr: Any = "mean",
        act: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.act = in_channels, out_channels, act
        self.pool = GlobalPool(max(in_channels, 1), aggr=aggr)
        self.root = Linear(in_channels, out_channels, bias=False)
        self.others = Linear(aggregate_width(self.pool.aggr, in_channels), out_channels)

    def reset_parameters(self) -> None:
        for module in (self.pool, self.root, self.others, self.act):
            reset(module)

    def forward(self, x: Tensor, batch: Tensor | None = None, size: int | None = None) -> Tensor:
        shared = self.others(pool_graphs(self.pool.aggr, x, batch, size))
        if batch is not None:
            shared = shared.index_select(-2, batch)
        elif x.dim() > 2:
            shared = shared.unsqueeze(-2)
        out = self.root(x) + shared
        return out if self.act is None else self.act(out)
