from typing import Any

import torch
from torch import Tensor

from ...groups import Group, field_type
from .field_product import FieldProduct


class OrientationPool(torch.nn.Module):
    """One invariant for each field: a scalar stays, and any field but a regular one gives its norm.

    Args:
        fields: The input type.
        group: The group of a surface; O(3) by default.
        aggr: ``"max"`` or ``"mean"`` over the components of a regular field.

    Shapes:
        ``[..., fields.dim]`` to ``[..., fields.num_fields]``
    """

    def __init__(self, fields: Any, group: Group | str | None = None, aggr: str = "max") -> None:
        super().__init__()
        if aggr not in ("max", "mean"):
            raise ValueError(f"'aggr' must be 'max' or 'mean', got {aggr!r}")
        self.in_fields, self.aggr = field_type(fields, group), aggr
        self.out_fields = self.in_fields.scalars(self.in_fields.num_fields)
        self.product = None if self.in_fields.is_permutation else FieldProduct(self.in_fields)

    def forward(self, x: Tensor) -> Tensor:
        if self.product is None and self.in_fields.dim == self.out_fields.dim:
            self.in_fields.check(x)
            return x
        parts, runs = self.in_fields.split(x), self.in_fields.runs
        norms = [] if self.product is None else self.product.norm(x).split([n for n, _ in runs], -1)
        pooled = [
            self._pool(part) if field.is_permutation else norms[n]
            for n, (part, (_, field)) in enumerate(zip(parts, runs, strict=True))
        ]
        return pooled[0] if len(pooled) == 1 else torch.cat(pooled, dim=-1)

    def _pool(self, part: Tensor) -> Tensor:
        if part.size(-1) == 1:
            return part.squeeze(-1)
        # amax shares the gradient among equal components, as at a corner; max would pick one.
        return part.amax(dim=-1) if self.aggr == "max" else part.mean(dim=-1)

    def extra_repr(self) -> str:
        return f"{self.in_fields}, aggr={self.aggr}"
