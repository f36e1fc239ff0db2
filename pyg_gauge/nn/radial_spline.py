import math

import torch
from torch import Tensor

from .constant import Constant
from .edge_basis import SPAN


class RadialSpline(torch.nn.Module):
    """Learned functions of distance, as the coefficients of a cubic B-spline.

    A small network computes them at the knots, not at the edges. The last three are zero, so each
    function and its first two derivatives vanish at the cutoff.

    Args:
        channels: The number of functions.
        intervals: The number of spline pieces.
        hidden: The width of the network.
        features: The number of smooth functions of distance that the network reads.
    """

    def __init__(self, channels: int, intervals: int, hidden: int = 64, features: int = 16) -> None:
        super().__init__()
        place = (torch.arange(intervals + SPAN - 1, dtype=torch.float64)[:, None] - 1) / intervals
        centers = torch.linspace(0, 1, features, dtype=torch.float64)
        self.features = Constant(2 * torch.exp(-0.5 * ((place - centers) * features) ** 2))
        envelope = torch.cos(0.5 * math.pi * place.clamp(min=0))
        envelope[intervals:] = 0
        self.envelope = Constant(envelope)
        self.hidden_weight = torch.nn.Parameter(torch.empty(features, hidden))
        self.weight = torch.nn.Parameter(torch.empty(hidden, channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.normal_(self.hidden_weight, std=len(self.hidden_weight) ** -0.5)
        torch.nn.init.normal_(self.weight, std=2 * len(self.weight) ** -0.5)

    def forward(self) -> Tensor:
        """The coefficients, ``[intervals + 3, channels]``."""
        hidden = torch.nn.functional.silu(self.features.value @ self.hidden_weight)
        return (hidden * self.envelope.value) @ self.weight
