from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.resolver import activation_resolver

from ...groups import FieldType, Group, field_type
from .field_product import FieldProduct


class Activation(torch.nn.Module):
    """An exactly equivariant nonlinearity for any fields.

    Scalar and regular fields get ``act`` on each component. Any other field ``v`` becomes
    ``sigmoid(a |v| + b) v``, with ``a`` and ``b`` learned for each field.

    Args:
        fields: The type of the features.
        group: The group of a surface; O(3) by default.
        act: The pointwise activation, or its name in PyG.
    """

    def __init__(
        self,
        fields: Any,
        group: Group | str | None = None,
        act: str | Callable[[Tensor], Tensor] = "relu",
    ) -> None:
        super().__init__()
        self.fields, self.act = field_type(fields, group), activation_resolver(act)
        runs = tuple(run for run in self.fields.runs if not run[1].is_permutation)
        gated = FieldType(self.fields.group, runs, self.fields.interleaved)
        self.product = FieldProduct(gated) if runs else None
        self.slope = torch.nn.Parameter(torch.empty(gated.num_fields)) if runs else None
        self.offset = torch.nn.Parameter(torch.empty(gated.num_fields)) if runs else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.slope is not None and self.offset is not None:
            torch.nn.init.ones_(self.slope)
            torch.nn.init.constant_(self.offset, -0.5)

    def forward(self, x: Tensor) -> Tensor:
        self.fields.check(x)
        if self.product is None:
            return self.act(x)
        if self.product.fields.dim == self.fields.dim:
            return self._gate(self.product, x)
        runs = self.fields.runs
        parts = x.split([count * field.dim for count, field in runs], dim=-1)
        rotating = [part for part, (_, f) in zip(parts, runs, strict=True) if not f.is_permutation]
        gated = self._gate(self.product, torch.cat(rotating, dim=-1))
        pieces = list(gated.split([part.size(-1) for part in rotating], dim=-1))
        return torch.cat(
            [
                self.act(p) if f.is_permutation else pieces.pop(0)
                for p, (_, f) in zip(parts, runs, strict=True)
            ],
            dim=-1,
        )

    def _gate(self, product: FieldProduct, x: Tensor) -> Tensor:
        assert self.slope is not None and self.offset is not None
        return product.scale(x, torch.addcmul(self.offset, product.norm(x), self.slope).sigmoid())

    def extra_repr(self) -> str:
        return str(self.fields)
