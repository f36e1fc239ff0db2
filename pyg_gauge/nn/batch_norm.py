from typing import Any

import torch
from torch import Tensor

from ..groups import Group, field_type
from ..kernels.shortcut import has_shortcut, shortcut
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
        bias = self.weight.new_zeros(self.owner.shape) if self.bias is None else self.bias()
        if not self.training or rows.size(0) == 0:
            moments = self.running_mean, self.running_var
            return self._scale(rows, self.weight, bias, *moments).view(x.shape)
        if has_shortcut(rows):
            from ..kernels.cpu.normalization import Normalization  # Numba takes a while to import

            loops = Normalization(self.owner.numpy(), self.centered.numpy(), self.eps)
            out, mean, var = shortcut(loops, self._normalize, rows, self.weight, bias)
        else:
            out, mean, var = self._normalize(rows, self.weight, bias)
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(var.detach(), self.momentum)
        return out.view(x.shape)

    def _normalize(self, rows: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
        variances, means = torch.var_mean(rows, dim=0, correction=0)
        mean = self._per_field(means) * self.centered
        var = self._per_field(variances + (means - self._spread(mean)).square())
        return self._scale(rows, weight, bias, mean, var), mean, var

    def _scale(
        self, rows: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor
    ) -> Tensor:
        scale = weight * (var + self.eps).rsqrt()
        return torch.addcmul(bias - self._spread(mean * scale), rows, self._spread(scale))

    def _spread(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.owner)

    def _per_field(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.dims.shape).index_add(0, self.owner, values) / self.dims

    def extra_repr(self) -> str:
        return str(self.fields)
