"""Bases of the equivariant polynomials in one copy of some irreps of O(3).

Saved models depend on the order and the signs of these bases.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ._e3nn import o3
from .clebsch_gordan import real_coupling

_MOST_PRODUCTS = 1 << 21
_NEGLIGIBLE = 1e-9


class Monomials(NamedTuple):
    """All products of equally many components of a vector."""

    factors: np.ndarray  # [monomials, degree], the components in each, rising
    orderings: np.ndarray  # [monomials], in how many orders those can be written
    numbers: np.ndarray  # [dim] * degree, the monomial that each ordered product is

    def collect(self, tensor: np.ndarray, where: tuple[slice, ...] = ()) -> np.ndarray:
        """The coefficients ``[rows, monomials]`` of ``tensor[rows, *where]`` as polynomials."""
        numbers, count = self.numbers[where].ravel(), len(self.factors)
        return np.stack([np.bincount(numbers, row.ravel(), count) for row in tensor])

    def overlap(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Inner products of two stacks ``[count, components, monomials]``, which rotations keep."""
        return np.tensordot(first / self.orderings, second, ((1, 2), (1, 2))) / first.shape[1]


@cache
def monomials(dim: int, degree: int) -> Monomials:
    if dim**degree > _MOST_PRODUCTS:
        raise ValueError(
            f"{dim} components have {dim**degree:,} products of degree {degree}, and the limit is "
            f"{_MOST_PRODUCTS:,}"
        )
    shape = (dim,) * degree
    rising = np.sort(np.indices(shape).reshape(degree, -1), axis=0)
    codes, numbers, orderings = np.unique(
        np.ravel_multi_index(tuple(rising), shape), return_inverse=True, return_counts=True
    )
    return Monomials(np.stack(np.unravel_index(codes, shape), 1), orderings, numbers.reshape(shape))


def _couplings(degrees: Sequence[int], out: int) -> Iterator[np.ndarray]:
    """Each way to couple ``degrees`` from left to right, as ``[2 out + 1, 2 l1 + 1, ...]``."""
    *earlier, last = degrees
    if not earlier:
        yield from [np.eye(2 * out + 1)] if last == out else []
        return
    for middle in range(abs(out - last), min(out + last, sum(earlier)) + 1):
        for tensor in _couplings(earlier, middle):
            yield np.einsum("m...,mjo->o...j", tensor, real_coupling(middle, last, out))


@cache
def polynomial_basis(inputs: tuple[o3.Irrep, ...], out: o3.Irrep, degree: int) -> np.ndarray:
    """An orthonormal basis ``[paths, out.dim, monomials]`` of the polynomials that turn as ``out``.

    Many couplings vanish or repeat others once their factors are the same vector. Those are left
    out, and each path that remains multiplies one choice of irreps, which keeps it sparse.
    """
    starts = list(itertools.accumulate((irrep.dim for irrep in inputs), initial=0))
    products = monomials(starts[-1], degree)
    nothing = np.zeros((0, out.dim, len(products.factors)))
    bases = [nothing]
    for chosen in itertools.combinations_with_replacement(range(len(inputs)), degree):
        if math.prod(inputs[n].p for n in chosen) != out.p:
            continue
        basis, where = nothing, tuple(slice(starts[n], starts[n + 1]) for n in chosen)
        for tensor in _couplings([inputs[n].l for n in chosen], out.l):
            path = products.collect(tensor, where)[None]
            path = path - np.tensordot(products.overlap(path, basis), basis, 1)
            if (norm := math.sqrt(products.overlap(path, path).item())) > _NEGLIGIBLE:
                path = path / norm
                basis = np.concatenate([basis, path * (np.abs(path) > _NEGLIGIBLE)])
        bases.append(basis)
    return np.concatenate(bases)
