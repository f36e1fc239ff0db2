from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.resolver import activation_resolver

from ...groups import Group, field_type
from .field_product import FieldProduct


class Gate(torch.nn.Module):
    """Multiply each field by an activation of a scalar of its own (arXiv 1807.02547).

    The input, ``gate.in_fields``, is ``fields`` followed by one scalar for each field.

    Args:
        fields: The output type.
        group: The group of a surface; O(3) by default.
        act: The activation, or its name in PyG.
    """

    def __init__(
        self,
        fields: Any,
        group: Group | str | None = None,
        act: str | Callable[[Tensor], Tensor] = "sigmoid",
    ) -> None:
        super().__init__()
        self.out_fields = field_type(fields, group)
        self.in_fields = self.out_fields + self.out_fields.scalars(self.out_fields.num_fields)
        self.act = activation_resolver(act)
        self.product = FieldProduct(self.out_fields)

    def forward(self, x: Tensor) -> Tensor:
        self.in_fields.check(x)
        fields, gates = x.split([self.out_fields.dim, self.out_fields.num_fields], dim=-1)
        return self.product.scale(fields, self.act(gates))
