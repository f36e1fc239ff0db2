from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._private import in_forward_ad, in_func_transform
from ...groups import Group, field_type
from ..base.scalar_bias import ScalarBias
from .columns import ColumnForms


class BatchNorm(torch.nn.Module):
    """Batch normalisation with one mean and one variance for each field, over all its components.

    Only scalar and regular fields are centred and get a bias. Others are just scaled.

    Args:
        fields: The type of the features.
        group: The group of a surface; O(3) by default.
        eps: Added to the variance.
        momentum: The share of each batch in the running statistics.

    Shapes:
        ``[..., fields.dim]``; statistics are taken over all leading dimensions.
    """

    owner: Tensor
    dims: Tensor
    centered: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        fields: Any,
        group: Group | str | None = None,
        eps: float = 1e-5,
        momentum: float = 0.1,
    ) -> None:
        super().__init__()
        self.fields, self.eps, self.momentum = field_type(fields, group), eps, momentum
        count, owner = self.fields.num_fields, self.fields.component_fields()
        centered = [field.is_permutation for n, field in self.fields.runs for _ in range(n)]
        self.register_buffer("owner", owner, persistent=False)
        self.register_buffer("dims", owner.bincount(), persistent=False)
        self.register_buffer("centered", torch.tensor(centered), persistent=False)
        self.register_buffer("running_mean", torch.zeros(count))
        self.register_buffer("running_var", torch.ones(count))
        self.weight = torch.nn.Parameter(torch.ones(count))
        self.bias = ScalarBias.where_possible(self.fields, True)
        self._columns = ColumnForms(self.fields.dim)

    def reset_parameters(self) -> None:
        self.running_mean.zero_()
        self.running_var.fill_(1.0)
        torch.nn.init.ones_(self.weight)
        if self.bias is not None:
            self.bias.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        self.fields.check(x)
        rows = x.reshape(-1, self.fields.dim).to(self.weight.dtype)
        bias = self.weight.new_zeros(self.owner.shape) if self.bias is None else self.bias()
        if not self.training or rows.size(0) == 0:
            moments = self.running_mean, self.running_var
            return self._scale(rows, self.weight, bias, *moments).view(x.shape)
        transformed = torch.compiler.is_compiling() or in_func_transform() or in_forward_ad()
        normalize = self._normalize if transformed else partial(_TwoPassesBack.apply, self)
        out, mean, var = normalize(rows, self.weight, bias)
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(var.detach(), self.momentum)
        return out if x.dim() == 2 else out.view(x.shape)

    def _normalize(self, rows: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        # Moments about the first row lose no digits to a large mean.
        first = rows[0].detach()
        offsets, squares = self._columns.means(rows, first, rows, first)
        means, variances = first + offsets, squares - offsets.square()
        mean = self._per_field(means) * self.centered
        var = self._per_field(variances + (means - self._spread(mean)).square())
        return self._scale(rows, weight, bias, mean, var), mean, var

    def _scale(
        self, rows: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor
    ) -> Tensor:
        scale = weight * (var + self.eps).rsqrt()
        return self._columns.affine(rows, self._spread(mean), self._spread(scale), bias)

    def _spread(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.owner)

    def _per_field(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.dims.shape).index_add(0, self.owner, values) / self.dims

    def extra_repr(self) -> str:
        return str(self.fields)


class _TwoPassesBack(torch.autograd.Function):
    """``BatchNorm._normalize``, whose gradient autograd would take in four passes over the rows."""

    @staticmethod
    def forward(ctx: Any, layer: BatchNorm, rows: Tensor, weight: Tensor, bias: Tensor) -> Any:
        out, mean, var = layer._normalize(rows, weight, bias)
        ctx.layer = layer
        ctx.save_for_backward(rows, weight, mean, var)
        return out, mean, var

    @staticmethod
    def backward(ctx: Any, by_out: Tensor, by_mean: Tensor, by_var: Tensor) -> Any:
        layer, (rows, weight, mean, var) = ctx.layer, ctx.saved_tensors
        center, count = layer._spread(mean), len(rows)
        plain, along = layer._columns.means(by_out, torch.zeros_like(center), rows, center)
        inverse, along = (var + layer.eps).rsqrt(), layer._per_field(along)
        scale, values = weight * inverse, layer.dims * count
        slope = 2 * by_var / values - scale * inverse.square() * along
        shift = (by_mean / values - scale * layer._per_field(plain)) * layer.centered
        slope, shift, scale = map(layer._spread, (slope, shift, scale))
        by_rows = layer._columns.affine(rows, center, slope, shift, plus=(by_out, scale))
        return None, by_rows, along * inverse * values, plain * count
