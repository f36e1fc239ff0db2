from typing import Any

import torch
from torch import Tensor

from ...groups import Group, field_type
from ..base.constant import Constant
from .field_product import FieldProduct


class LayerNorm(torch.nn.Module):
    """Divide each node's features by their root mean square, then scale each field.

    Every field counts equally, whatever its dimension. One divisor serves all fields, so a vector
    that symmetry forces to zero is not blown up into noise.

    Args:
        fields: The type of the features.
        group: The group of a surface; O(3) by default.
        eps: Added to the mean square.
    """

    def __init__(self, fields: Any, group: Group | str | None = None, eps: float = 1e-5) -> None:
        super().__init__()
        self.fields, self.eps = field_type(fields, group), eps
        self.product = FieldProduct(self.fields)
        dims = [field.dim for count, field in self.fields.runs for _ in range(count)]
        self.shares = Constant(1 / (len(dims) * torch.tensor(dims).double()[:, None]))
        self.weight = torch.nn.Parameter(torch.ones(len(dims)))

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        mean_square = self.product.dot(x, x) @ self.shares.value
        return self.product.scale(x, (mean_square + self.eps).rsqrt() * self.weight)
