"""From node features in 3D to scalars, a vector or a tensor for each graph."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from ...groups import field_type
from ...groups.spatial import coupling
from ..base.constant import Constant
from ..nodes.linear import Linear


class _Readout(torch.nn.Module):
    def __init__(self, irreps_in: Any, irreps_out: str, aggr: str | None) -> None:
        super().__init__()
        if aggr not in ("sum", "add", "mean", None):
            raise ValueError(f"'aggr' must be 'sum', 'mean' or None, got {aggr!r}")
        self.aggr = aggr
        self.linear = Linear(field_type(irreps_in, "O3"), irreps_out)

    def reset_parameters(self) -> None:
        self.linear.reset_parameters()

    def _at_nodes(self, x: Tensor) -> Tensor:
        return self.linear(x)

    def forward(self, x: Tensor, batch: Tensor | None = None, size: int | None = None) -> Tensor:
        out = self._at_nodes(x)
        if self.aggr is None:
            return out
        if batch is None:
            batch, size = x.new_zeros(x.size(-2), dtype=torch.long), 1
        return scatter(out, batch, -2, size, self.aggr)


class ScalarReadout(_Readout):
    """Invariants, ``[graphs, channels]``.

    Args:
        irreps_in: The type of the node features.
        channels: The number of outputs.
        aggr: ``"sum"`` for extensive properties, ``"mean"`` for intensive ones, or ``None`` for
            one output at each node.
    """

    def __init__(self, irreps_in: Any, channels: int = 1, aggr: str | None = "sum") -> None:
        super().__init__(irreps_in, f"{channels}x0e", aggr)


class VectorReadout(_Readout):
    """A polar vector, ``[graphs, 3]``, from the ``1o`` fields. See :class:`ScalarReadout`."""

    def __init__(self, irreps_in: Any, aggr: str | None = "sum") -> None:
        super().__init__(irreps_in, "1o", aggr)


class TensorReadout(_Readout):
    """A Cartesian tensor of rank 2, ``[graphs, 3, 3]``. See :class:`ScalarReadout`.

    It reads ``0e`` and ``2e`` fields, and ``1e`` fields too unless it is ``symmetric``.
    """

    def __init__(self, irreps_in: Any, aggr: str | None = "sum", symmetric: bool = True) -> None:
        degrees = (0, 2) if symmetric else (0, 1, 2)
        super().__init__(irreps_in, "+".join(f"{degree}e" for degree in degrees), aggr)
        parts = [coupling(1, 1, n).flatten(0, 1).T * (2 * n + 1) ** 0.5 for n in degrees]
        self.to_cartesian = Constant(torch.cat(parts))

    def forward(self, x: Tensor, batch: Tensor | None = None, size: int | None = None) -> Tensor:
        return (super().forward(x, batch, size) @ self.to_cartesian.value).unflatten(-1, (3, 3))


class PseudoscalarReadout(_Readout):
    """Numbers that change sign in a mirror, ``[graphs, channels]``. See :class:`ScalarReadout`.

    Each node gives the triple product of three vectors that are mixed from its ``1o`` fields, so
    it needs three of those or more.
    """

    def __init__(self, irreps_in: Any, channels: int = 1, aggr: str | None = "sum") -> None:
        super().__init__(irreps_in, f"{3 * channels}x1o", aggr)
        if sum(n for n, field in self.linear.in_fields.runs if field.name == "1o") < 3:
            raise ValueError(f"A triple product needs at least 3x1o, got {self.linear.in_fields}")

    def _at_nodes(self, x: Tensor) -> Tensor:
        a, b, c = self.linear(x).unflatten(-1, (3, -1, 3)).unbind(-3)
        return (a * torch.linalg.cross(b, c)).sum(dim=-1)
