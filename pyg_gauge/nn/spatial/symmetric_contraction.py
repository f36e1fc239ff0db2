import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...groups import FieldType, field_type
from ...groups._e3nn import o3
from ...groups.symmetric_powers import Monomials, monomials, polynomial_basis
from ...kernels import EdgeProduct, Index, Operand, Path, Segment, Slot, Term, contract
from ...kernels.forms import monomial
from ..base.layout import segments

_X, _OUT, _WEIGHT = range(3)
_ROUNDING = 1e-5  # of couplings that were once float32


class _Family(NamedTuple):
    """The paths of one degree to one run of the output."""

    run: int
    degree: int
    products: Monomials
    basis: np.ndarray  # [paths, components, monomials]
    paths: slice  # among all of the layer's


class SymmetricContraction(torch.nn.Module):
    r"""The most general equivariant polynomial in each channel of a node's features.

    This is the product basis of MACE (arXiv 2206.07697). On sums of messages, a polynomial of
    degree :math:`\nu` describes :math:`\nu + 1` atoms at once, at no cost for each edge.

    .. math::
        y_{cLM} = \sum_{\nu=1}^{\text{correlation}} \sum_k w_{z \nu L k c}
        \sum_{i_1 \dots i_\nu} U^{\nu L k}_{M i_1 \dots i_\nu} x_{c i_1} \cdots x_{c i_\nu}

    Here :math:`c` is a channel, :math:`z` is the node's species, and the couplings :math:`U` are
    an orthonormal basis, with no path that repeats others. :meth:`load_couplings` takes weights
    that were trained with any other basis.

    Args:
        in_irreps: Runs that all have the same number of channels.
        out_irreps: Runs with that number of channels. One that no product reaches is refused.
        correlation: The highest degree.
        num_species: How many sets of weights there are.

    Shapes:
        ``[..., N, in_irreps.dim]`` and ``species`` ``[N]``, to ``[..., N, out_irreps.dim]``

    Example:
        >>> layer = SymmetricContraction("8x0e+8x1o+8x2e", "8x0e+8x1o", 3, num_species=2)
        >>> layer(torch.randn(3, 72), torch.tensor([0, 1, 1])).shape
        torch.Size([3, 32])
    """

    def __init__(
        self, in_irreps: Any, out_irreps: Any, correlation: int = 3, num_species: int = 1
    ) -> None:
        super().__init__()
        self.in_fields, self.out_fields = field_type(in_irreps, "O3"), field_type(out_irreps, "O3")
        self.correlation, self.num_species = correlation, num_species
        if min(correlation, num_species) < 1:
            raise ValueError(
                f"'correlation' and 'num_species' start at 1, got {correlation} and {num_species}"
            )
        counts = {count for count, _ in self.in_fields.runs + self.out_fields.runs}
        if len(counts) != 1 or not (self.in_fields.runs and self.out_fields.runs):
            raise ValueError(
                f"All runs of {self.in_fields} and {self.out_fields} need equally many channels"
            )
        self.channels = counts.pop()
        self._families = list(_families(self.in_fields, self.out_fields, correlation))
        num_paths = self._families[-1].paths.stop
        self.weight = torch.nn.Parameter(torch.empty(num_species, num_paths, self.channels))
        operands = (
            Operand("x", Index.RECEIVER, segments(self.in_fields), polynomial=True),
            Operand("out", Index.RECEIVER, segments(self.out_fields)),
            Operand("weight", Index.SPECIES, (Segment(self.channels, num_paths, False),)),
        )
        self._form = EdgeProduct(operands, tuple(self._paths()))
        self.reset_parameters()

    def _paths(self) -> Iterator[Path]:
        runs = enumerate(self.in_fields.runs)
        inputs = [Slot(_X, run, m) for run, (_, field) in runs for m in range(field.dim)]
        for run, _, products, basis, paths in self._families:
            slots = [tuple(inputs[i] for i in factors) for factors in products.factors.tolist()]
            for path, components in enumerate(basis, paths.start):
                for m, row in enumerate(components):
                    terms = tuple(Term(float(row[n]), slots[n]) for n in row.nonzero()[0])
                    linear = monomial(Slot(_WEIGHT, 0, path)), monomial(Slot(_OUT, run, m))
                    yield Path(self.channels, (*linear, terms))

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Normal inputs give outputs of about unit size: a path's variance is near ``degree!``."""
        for family in self._families:
            share = self.correlation * max(len(family.basis), 1) * math.factorial(family.degree)
            self.weight[:, family.paths].normal_(std=share**-0.5)

    @torch.no_grad()
    def load_couplings(
        self, couplings: Sequence[Sequence[Tensor]], weights: Sequence[Sequence[Tensor]]
    ) -> None:
        """Compute the polynomial that these couplings and weights describe, as MACE stores them.

        Both hold a list for each run of the output, with a tensor for each degree from 1. The
        couplings may repeat each other and have any signs, but must be equivariant.

        Args:
            couplings: ``U`` matrices ``[2 L + 1, D, ..., D, paths]``, where ``D`` is the number of
                components of one input channel. The first axis may be missing for scalars.
            weights: ``[num_species, paths, channels]``.
        """
        lengths = [self.correlation] * len(self.out_fields.runs)
        if not [*map(len, couplings)] == [*map(len, weights)] == lengths:
            raise ValueError(
                f"Expected couplings and weights of {self.correlation} degrees for each run of "
                f"{self.out_fields}"
            )
        converted = []
        for family in self._families:
            coupling, weight = (
                each[family.run][family.degree - 1] for each in (couplings, weights)
            )
            if weight.shape != (shape := (self.num_species, coupling.size(-1), self.channels)):
                raise ValueError(f"Expected weights of {list(shape)}, got {list(weight.shape)}")
            converted.append(_coordinates(family, coupling) @ weight.cpu().double())
        self.weight.copy_(torch.cat(converted, dim=1))

    def weight_matrices(self, weight: Tensor) -> list[Tensor]:
        """There are none that an optimizer may rotate: each weight scales one channel."""
        return []

    def forward(self, x: Tensor, species: Tensor | None = None) -> Tensor:
        """``species`` numbers each node's weights from 0. A layer with one set needs none."""
        self.in_fields.check(x)
        if species is None:
            if self.num_species > 1:
                raise ValueError(f"This layer has {self.num_species} species: pass 'species'")
            species = x.new_zeros(x.size(-2), dtype=torch.long)
        return contract(self._form, [x, None, self.weight.flatten(1)], species=species)

    def extra_repr(self) -> str:
        return (
            f"{self.in_fields} -> {self.out_fields}, correlation={self.correlation}, "
            f"num_species={self.num_species}"
        )


def _families(inputs: FieldType, outputs: FieldType, correlation: int) -> Iterator[_Family]:
    irreps, start = tuple(o3.Irrep(field.name) for _, field in inputs.runs), 0
    dim = sum(irrep.dim for irrep in irreps)
    monomials(dim, correlation)  # refuses too many before any work is done
    for run, (_, field) in enumerate(outputs.runs):
        first = start
        for degree in range(1, correlation + 1):
            basis = polynomial_basis(irreps, o3.Irrep(field.name), degree)
            paths = slice(start, start := start + len(basis))
            yield _Family(run, degree, monomials(dim, degree), basis, paths)
        if start == first:
            raise ValueError(f"No product of up to {correlation} of {inputs} gives {field.name}")


def _coordinates(family: _Family, coupling: Tensor) -> Tensor:
    """``[own paths, given paths]``: each given coupling as a sum of the family's."""
    shape = (family.basis.shape[1], *family.products.numbers.shape)
    if coupling.shape[:-1] != shape and (1, *coupling.shape[:-1]) != shape:
        raise ValueError(f"Expected couplings of {[*shape, 'paths']}, got {list(coupling.shape)}")
    tensors = coupling.double().movedim(-1, 0).reshape(-1, *shape).numpy(force=True)
    given = np.stack([family.products.collect(tensor) for tensor in tensors])
    coordinates = family.products.overlap(family.basis, given)
    missed = given - np.tensordot(coordinates.T, family.basis, 1)
    if not np.abs(missed).max() <= _ROUNDING * np.abs(tensors).max():
        raise ValueError(
            f"The couplings of degree {family.degree} to output {family.run} are not equivariant "
            "in e3nn's basis"
        )
    return torch.from_numpy(coordinates)
