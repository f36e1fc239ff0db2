"""Coupling coefficients of real spherical harmonics, from Racah's formula.

They are computed here because saved models depend on their signs, which e3nn has changed before.
"""

import math
from fractions import Fraction
from functools import cache
from math import factorial

import numpy as np


def _clebsch_gordan(l1: int, m1: int, l2: int, m2: int, l3: int) -> float:
    """``<l1 m1; l2 m2 | l3 m1+m2>``, up to a factor that depends on the degrees alone."""
    falling, rising = (l1 + l2 - l3, l1 - m1, l2 + m2), (0, l3 - l2 + m1, l3 - l1 - m2)
    total = Fraction(0)
    for k in range(-min(rising), min(falling) + 1):
        factors = [*(n - k for n in falling), *(n + k for n in rising)]
        total += Fraction((-1) ** k, math.prod(map(factorial, factors)))
    states = (l1, m1), (l2, m2), (l3, m1 + m2)
    square = total**2 * math.prod(factorial(n + m) * factorial(n - m) for n, m in states)
    return math.copysign(math.sqrt(square), total)


def _complex_from_real(degree: int) -> np.ndarray:
    """The unitary change of basis, with the phase that makes all couplings real."""
    matrix, half = np.zeros((2 * degree + 1,) * 2, complex), math.sqrt(0.5)
    matrix[degree, degree] = 1
    for m in range(1, degree + 1):
        cosine, sine, parity = degree + m, degree - m, (-1) ** m
        matrix[degree - m, [cosine, sine]] = half, -1j * half
        matrix[degree + m, [cosine, sine]] = parity * half, 1j * parity * half
    return (-1j) ** degree * matrix


@cache
def real_coupling(l1: int, l2: int, l3: int) -> np.ndarray:
    """``[2 l1 + 1, 2 l2 + 1, 2 l3 + 1]`` with norm 1. Callers share it, and must not edit it."""
    if not abs(l1 - l2) <= l3 <= l1 + l2:
        raise ValueError(f"Degrees {l1} and {l2} do not couple to {l3}")
    table = np.zeros((2 * l1 + 1, 2 * l2 + 1, 2 * l3 + 1))
    for m1 in range(-l1, l1 + 1):
        for m2 in range(max(-l2, -l3 - m1), min(l2, l3 - m1) + 1):
            table[l1 + m1, l2 + m2, l3 + m1 + m2] = _clebsch_gordan(l1, m1, l2, m2, l3)
    first, second, third = map(_complex_from_real, (l1, l2, l3))
    real = np.einsum("abc,ai,bj,ck->ijk", table, first, second, third.conj(), optimize=True).real
    real = real / np.linalg.norm(real)
    return np.ascontiguousarray(real * (np.abs(real) > 1e-12))
