import math

import torch
from torch import Tensor

from ...kernels import contract
from ..base.constant import Constant
from ..base.dense import matrix_form
from .products import SPLINE_SPAN


class RadialSpline(torch.nn.Module):
    """Learned functions of distance, as the coefficients of a cubic B-spline.

    A small network computes them at the knots, not at the edges. The last three are zero, so each
    function and its first two derivatives vanish at the cutoff.

    Args:
        channels: The number of functions.
        intervals: The number of spline pieces.
        hidden: The width of the network.
        features: The number of smooth bumps that it reads: by default 16, or 24 with ``bond``.
        bond: A typical distance to the nearest neighbour, as a share of the cutoff. With it, the
            network resolves short distances more finely than long ones, and the functions start
            small where the many far neighbours are.
        gain: The height of the bumps. Lower ones keep the network closer to linear.
    """

    def __init__(
        self,
        channels: int,
        intervals: int,
        hidden: int = 64,
        features: int | None = None,
        bond: float | None = None,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        place = (
            torch.arange(intervals + SPLINE_SPAN - 1, dtype=torch.float64)[:, None] - 1
        ) / intervals
        envelope = torch.cos(0.5 * math.pi * place.clamp(min=0))
        envelope[intervals:] = 0
        features = features or (16 if bond is None else 24)
        if bond is not None:
            envelope *= 1.5 * (2 / (1 + (place / bond) ** 2)) ** 1.5
            place = 1 - place.clamp(min=0.01).log() / math.log(0.47 * bond)
        centers = torch.linspace(0, 1, features, dtype=torch.float64)
        sharpness = features * (1 if features >= 16 else 0.8)  # sums of few bumps would ripple
        bumps = 2 * gain * torch.exp(-0.5 * ((place - centers) * sharpness) ** 2)
        self.features = Constant(bumps * (bumps > 1e-12))  # subnormal numbers are slow
        self.envelope = Constant(envelope)
        self.hidden_weight = torch.nn.Parameter(torch.empty(features, hidden))
        self.weight = torch.nn.Parameter(torch.empty(hidden, channels))
        self._form = matrix_form(hidden, channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.normal_(self.hidden_weight, std=len(self.hidden_weight) ** -0.5)
        torch.nn.init.normal_(self.weight, std=2 * len(self.weight) ** -0.5)

    def forward(self) -> Tensor:
        """The coefficients, ``[intervals + 3, channels]``."""
        hidden = torch.nn.functional.silu(self.features.value @ self.hidden_weight)
        return contract(self._form, [hidden * self.envelope.value, None, self.weight.flatten()])
