"""``EdgeBasis`` in one compiled pass, for vectors on the CPU that need no gradient."""

import numpy as np

from ..kernels.jit import jit

Array = np.ndarray

_BLOCK = 128


@jit
def expand(
    vectors: Array, couplings: Array, degrees: int, polynomials: Array, scale: float, intervals: int
) -> tuple[Array, Array, Array, bool]:
    """The harmonics, knots and spline weights, and whether all vectors were finite.

    A row of ``couplings`` adds to one harmonic another, times an axis, times a factor.
    """
    count, real = len(vectors), vectors.dtype
    harmonics, spline = np.empty((count, degrees**2), real), np.empty((count, 4), real)
    knot, finite = np.empty(count, np.int64), True
    direction, block = np.zeros((3, _BLOCK), real), np.empty((degrees**2, _BLOCK), real)
    for start in range(0, count, _BLOCK):
        size = min(_BLOCK, count - start)
        for n in range(size):
            x, y, z = vectors[start + n, 0], vectors[start + n, 1], vectors[start + n, 2]
            length = np.sqrt(x * x + y * y + z * z)
            finite &= length < np.inf
            inverse = 1 / length if length > 1e-12 else 0.0
            direction[0, n], direction[1, n], direction[2, n] = (
                x * inverse,
                y * inverse,
                z * inverse,
            )
            place = length * scale if length * scale < intervals else intervals
            knot[start + n] = min(int(place), intervals - 1)
            t = knot[start + n] + 1 - place
            for k in range(4):
                higher = polynomials[2, k] + t * polynomials[3, k]
                spline[start + n, k] = polynomials[0, k] + t * (polynomials[1, k] + t * higher)
        block[0], block[1:] = 1, 0
        for row in couplings:
            target, source, axis = block[int(row[0])], block[int(row[1])], direction[int(row[2])]
            factor = row[3]
            for n in range(_BLOCK):
                target[n] += factor * source[n] * axis[n]
        for n in range(size):
            for m in range(degrees**2):
                harmonics[start + n, m] = block[m, n]
    return harmonics, knot, spline, finite
