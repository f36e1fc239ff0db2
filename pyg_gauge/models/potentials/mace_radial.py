"""What MACE's radial networks read of a distance."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...nn.spatial.radial_network import polynomial_envelope

_UNITS_IN_AN_ANGSTROM = 1e12
_TYPICAL_PAIRS = 5


def _bessel(r: Tensor, frequencies: Sequence[float], prefactor: float) -> Tensor:
    return prefactor * torch.sin(r * r.new_tensor(frequencies)) / r


def _gaussian(r: Tensor, centers: Sequence[float], exponent: float) -> Tensor:
    return torch.exp(exponent * (r - r.new_tensor(centers)) ** 2)


def _agnesi(r: Tensor, bond: Tensor, a: float, p: float, q: float) -> Tensor:
    x = 2 * r / bond
    return 1 / (1 + a * x**q / (1 + x ** (q - p)))


def _soft(r: Tensor, bond: Tensor, alpha: float) -> Tensor:
    low, high = 3 / 4 * bond, 4 / 3 * bond
    return low + (r - low) * torch.sigmoid(alpha * (2 * r - low - high) / (high - low))


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {"bessel": _bessel, "gaussian": _gaussian}
_TRANSFORMS: dict[str, Callable[..., Tensor]] = {"agnesi": _agnesi, "soft": _soft}


class RadialBasis(torch.nn.Module):
    """Functions of a distance, which may first be measured against the length of a bond.

    That length is the sum of two covalent radii. Pairs of elements with the same sum are of one
    kind and share their tables, so 89 elements have a few hundred kinds.

    Args:
        cutoff: Where the envelope ends.
        power: That of the envelope.
        functions: Their name, and their arguments.
        transform: The name and the arguments of the map of distances, if there is one.
        radii: The covalent radius of each of the model's elements, for the ``transform``.

    Attributes:
        kinds: ``[elements, elements]``, the kind of each pair.
    """

    kinds: Tensor
    _bonds: Tensor

    def __init__(
        self,
        cutoff: float,
        power: int,
        functions: tuple[str, dict[str, Any]],
        transform: tuple[str, dict[str, Any]] | None = None,
        radii: Sequence[float] = (),
    ) -> None:
        super().__init__()
        self.cutoff, self.power = cutoff, power
        self.functions = _FUNCTIONS[functions[0]], functions[1]
        self.transform = transform and (_TRANSFORMS[transform[0]], transform[1])
        # As whole numbers, equal sums are found exactly, and .float() does not round them.
        units = (torch.tensor(radii, dtype=torch.float64) * _UNITS_IN_AN_ANGSTROM).round().long()
        bonds, kinds = (units[:, None] + units).unique(return_inverse=True)
        self.register_buffer("_bonds", bonds, persistent=False)
        self.register_buffer("kinds", kinds, persistent=False)

    def forward(self, r: Tensor, pairs: Tensor | None = None) -> Tensor:
        """``[samples, functions]``, or with a transform that for each of the kinds in ``pairs``."""
        r = r[:, None]
        envelope = polynomial_envelope(r / self.cutoff, self.power)
        if self.transform is not None:
            assert pairs is not None
            bond = self._bonds.index_select(0, pairs).to(r.dtype) / _UNITS_IN_AN_ANGSTROM
            transform, arguments = self.transform
            r = transform(r, bond[:, None, None], **arguments)
        functions, arguments = self.functions
        return functions(r, **arguments) * envelope

    def typical_pairs(self) -> Sequence[Tensor | None]:
        """A few kinds, from the shortest bond, whose functions change fastest, to the longest."""
        if self.transform is None:
            return [None]
        places = torch.linspace(0, len(self._bonds) - 1, _TYPICAL_PAIRS, device=self.kinds.device)
        return places.round().long().unique().split(1)
