"""The radial functions of NequIP and its descendants, to be sampled by a ``RadialTable``."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from .radial_table import RadialFunction, RadialTable


def polynomial_envelope(x: Tensor, power: float) -> Tensor:
    """DimeNet's (arXiv 2003.03123): 1 at ``x = 0``, and 0 with two derivatives from ``x = 1``."""
    x, p = x.clamp(max=1), power
    rest = 1 - x
    return 1 - x**p * (1 + p * rest * (1 + (p + 1) / 2 * rest))


def xplor_envelope(r: Tensor, start: float, cutoff: float) -> Tensor:
    """1 up to ``start`` and 0 from the ``cutoff``. Its second derivative jumps at both."""
    square, inner, outer = r.clamp(start, cutoff) ** 2, start**2, cutoff**2
    return (outer - square) ** 2 * (outer + 2 * square - 3 * inner) / (outer - inner) ** 3


class RadialNetwork(torch.nn.Module):
    """A perceptron without biases, which computes in the dtype of its input.

    Args:
        sizes: The widths of the input, of the hidden layers and of the output.
        gains: A constant factor for each matrix. By default it is ``1 / sqrt(rows)``.
        act: The activation of the hidden layers.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        gains: Sequence[float] | None = None,
        act: Callable[[Tensor], Tensor] = torch.nn.functional.silu,
    ) -> None:
        super().__init__()
        self.gains = tuple(size**-0.5 for size in sizes[:-1]) if gains is None else tuple(gains)
        if not len(self.gains) == len(sizes) - 1 > 0:
            raise ValueError(f"Expected two or more sizes, and one gain fewer: {sizes}, {gains}")
        self.act = act
        self.weights = torch.nn.ParameterList(torch.empty(shape) for shape in pairwise(sizes))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self.weights:
            torch.nn.init.normal_(weight)

    def forward(self, x: Tensor) -> Tensor:
        """``[..., sizes[0]]`` to ``[..., sizes[-1]]``."""
        return self._times(self._hidden(x), len(self.gains) - 1)

    def tabulate(self, table: RadialTable, basis: RadialFunction) -> Tensor:
        """``table(lambda r: self(basis(r)))`` in the dtype of the weights, at a lower cost."""
        hidden = table(lambda r: self._hidden(basis(r)))
        return self._times(hidden, len(self.gains) - 1).to(self.weights[0].dtype)

    def _hidden(self, x: Tensor) -> Tensor:
        for n in range(len(self.gains) - 1):
            x = self.act(self._times(x, n))
        return x

    def _times(self, x: Tensor, n: int) -> Tensor:
        return (x * self.gains[n]) @ self.weights[n].to(x.dtype)
