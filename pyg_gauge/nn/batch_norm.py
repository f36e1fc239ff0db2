from typing import Any

import torch
from torch import Tensor

from ..groups import Group, field_type
from .scalar_bias import ScalarBias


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

    def reset_parameters(self) -> None:
        self.running_mean.zero_()
        self.running_var.fill_(1.0)
        torch.nn.init.ones_(self.weight)
        if self.bias is not None:
            self.bias.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        self.fields.check(x)
        rows = x.reshape(-1, self.fields.dim).to(self.weight.dtype)
        mean, var = self.running_mean, self.running_var
        if self.training and rows.size(0) > 0:
            means, variances = _moments(rows)
            mean = self._per_field(means) * self.centered
            var = self._per_field(variances + (means - self._spread(mean)).square())
            with torch.no_grad():
                self.running_mean.lerp_(mean, self.momentum)
                self.running_var.lerp_(var, self.momentum)
        scale = self.weight * (var + self.eps).rsqrt()
        shift = self._spread(-mean * scale)
        shift = shift if self.bias is None else shift + self.bias()
        if torch.compiler.is_compiling():
            return torch.addcmul(shift, rows, self._spread(scale)).view(x.shape)
        # With a mean of 0 and a variance of 1, torch's own op is a fast scale and shift.
        zero = torch.zeros_like(self.owner, dtype=rows.dtype)
        out = torch.batch_norm(
            rows, self._spread(scale), shift, zero, zero + 0.5, False, 0.0, 0.5, False
        )
        return out.view(x.shape)

    def _spread(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.owner)

    def _per_field(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.dims.shape).index_add(0, self.owner, values) / self.dims

    def extra_repr(self) -> str:
        return str(self.fields)


def _moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        variances, means = torch.var_mean(rows, dim=0, correction=0)
        return means, variances
    return _Moments.apply(rows)


class _Moments(torch.autograd.Function):
    """The mean and variance of each column, several times as fast as ``torch.var_mean``."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
        means, variances = torch.batch_norm_update_stats(rows.contiguous(), None, None, 0.0)
        ctx.save_for_backward(rows, means)
        return means, variances

    @staticmethod
    def backward(ctx: Any, mean_grad: Tensor, variance_grad: Tensor) -> Tensor:
        rows, means = ctx.saved_tensors
        slope = 2 * variance_grad / len(rows)
        return torch.addcmul(mean_grad / len(rows) - slope * means, rows, slope)
