from typing import Any

import torch
from torch import Tensor

from ...groups import Group, field_type
from .field_product import FieldProduct


class Dropout(torch.nn.Module):
    """Drop whole fields at each node, so that every mask is equivariant.

    Args:
        fields: The type of the features.
        group: The group of a surface; O(3) by default.
        p: The chance that a field is dropped.
    """

    def __init__(self, fields: Any, group: Group | str | None = None, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"'p' must be from 0 to 1, got {p}")
        self.fields, self.p = field_type(fields, group), p
        self.product = FieldProduct(self.fields)

    def forward(self, x: Tensor) -> Tensor:
        self.fields.check(x)
        if not self.training or self.p == 0:
            return x
        kept = torch.rand(*x.shape[:-1], self.fields.num_fields, device=x.device).ge_(self.p)
        kept = (kept.mul_(1 / (1 - self.p)) if self.p < 1 else kept).to(x.dtype)
        if self.fields.num_fields == self.fields.dim:
            return x * kept
        return self.product.scale(x, kept)

    def extra_repr(self) -> str:
        return f"{self.fields}, p={self.p}"
