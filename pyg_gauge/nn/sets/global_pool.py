from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MaxAggregation, MeanAggregation, SumAggregation
from torch_geometric.nn.resolver import aggregation_resolver
from torch_geometric.utils import scatter

from ...groups import Group
from ..base.scatter import extremes
from ..nodes.orientation_pool import OrientationPool

# What these come to is quicker to call directly.
_PLAIN: dict[type, tuple[str, Any]] = {
    SumAggregation: ("sum", torch.sum),
    MeanAggregation: ("mean", torch.mean),
    MaxAggregation: ("max", torch.amax),
}


class GlobalPool(torch.nn.Module):
    """An invariant read-out: :class:`OrientationPool`, then a PyG aggregation over each graph.

    Args:
        fields: The input type, or a number of plain channels.
        group: The group of a surface; O(3) by default.
        aggr: Any PyG aggregation, or its name.
        orientation: The ``aggr`` of the orientation pooling.

    Shapes:
        ``[B, N, dim]`` to ``[B, num_fields]``, or ``[N, dim]`` and ``batch`` to
        ``[graphs, num_fields]``
    """

    def __init__(
        self,
        fields: Any,
        group: Group | str | None = None,
        aggr: Any = "mean",
        orientation: str = "max",
    ) -> None:
        super().__init__()
        self.orientation = OrientationPool(fields, group, orientation)
        self.in_fields, self.out_fields = self.orientation.in_fields, self.orientation.out_fields
        self.aggr = aggregation_resolver(aggr)

    def reset_parameters(self) -> None:
        self.aggr.reset_parameters()

    def forward(self, x: Tensor, batch: Tensor | None = None, size: int | None = None) -> Tensor:
        return pool_graphs(self.aggr, self.orientation(x), batch, size)


def pool_graphs(aggr: Any, x: Tensor, batch: Tensor | None, size: int | None) -> Tensor:
    name, dense = _PLAIN.get(type(aggr), (None, None))
    if batch is not None and name == "max":
        return extremes(x, batch, size or (int(batch.max()) + 1 if len(batch) else 0), "amax")
    if batch is not None:
        return scatter(x, batch, -2, size, name) if name else aggr(x, batch, dim_size=size, dim=-2)
    graphs = x.shape[:-2] or (1,)
    if dense is not None and x.size(-2):
        return dense(x, dim=-2).view(*graphs, x.size(-1))
    # Several of PyG's aggregations take two dimensions only.
    count = x.shape[:-2].numel()
    batch = torch.arange(count, device=x.device).repeat_interleave(x.size(-2))
    return aggr(x.flatten(0, -2), batch, dim_size=count, dim=-2).unflatten(0, graphs)
