import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.resolver import activation_resolver

from ...groups import Group, field_type, planar_group
from ..base.constant import Constant


class FourierActivation(torch.nn.Module):
    r"""A pointwise activation of functions on the circle of directions (arXiv 2003.05425).

    The fields of frequency 0 to :math:`K` with the same number are one function's coefficients,

    .. math::
        f(\theta) = x_0 + \sum_k x_k \cdot (\cos k \theta, \sin k \theta).

    The result is the same coefficients of ``act(f)``, from ``samples`` directions. Frequencies
    mix, so it learns more than :class:`Activation` does. It is exactly equivariant for turns by a
    whole number of samples. For others, aliasing changes a ReLU's result by a few percent.

    Args:
        fields: Equally many fields of each frequency from 0 up, such as ``"16x0+16x1+16x2"``.
        group: ``"SO2"`` or ``"O2"``.
        act: The pointwise activation, or its name in PyG.
        samples: The number of directions; by default ``4 K + 4``.

    Shapes:
        ``[..., fields.dim]`` to the same
    """

    def __init__(
        self,
        fields: Any,
        group: Group | str | None = None,
        act: str | Callable[[Tensor], Tensor] = "relu",
        samples: int | None = None,
    ) -> None:
        super().__init__()
        self.fields, self.act = field_type(fields, group), activation_resolver(act)
        group, (width, _), top = self.fields.group, self.fields.runs[0], len(self.fields.runs) - 1
        wanted = "+".join(f"{width}x{k}" for k in range(top + 1))
        if planar_group(group).rotations or field_type(wanted, group).runs != self.fields.runs:
            raise ValueError(f"Expected fields of SO2 or O2 such as {wanted}, got {self.fields}")
        samples = 4 * top + 4 if samples is None else samples
        if samples <= 2 * top:
            raise ValueError(f"Frequency {top} needs at least {2 * top + 1} samples")
        angles = torch.arange(samples, dtype=torch.float64) * (math.tau / samples)
        waves = [wave(k * angles) for k in range(1, top + 1) for wave in (torch.cos, torch.sin)]
        synthesis = torch.stack([torch.ones_like(angles), *waves], dim=1)
        self.samples, self.synthesis = samples, Constant(synthesis)
        self.analysis = Constant(synthesis.T / synthesis.square().sum(dim=0)[:, None])

    def forward(self, x: Tensor) -> Tensor:
        synthesis, analysis = self.synthesis.like(x), self.analysis.like(x)
        parts = [part.movedim(-1, 0) for part in self.fields.split(x)]
        coefficients = torch.cat(parts)
        out = (analysis @ self.act(synthesis @ coefficients.flatten(1))).view_as(coefficients)
        return self.fields.join([each.movedim(0, -1) for each in out.split(list(map(len, parts)))])

    def extra_repr(self) -> str:
        return f"{self.fields}, samples={self.samples}"
