"""Spherical harmonics as polynomial forms."""

import math
from collections import defaultdict
from functools import cache

import torch
from torch import Tensor

from ...groups.spatial import coupling
from ...kernels import EdgeProduct, Index, Operand, Path, Slot, Term, contract
from ...kernels.forms import monomial

# A longer polynomial would lose digits, so higher degrees start again from the last one found.
_DEGREES_AT_ONCE = 4
_DIRECTION, _OUT, _BASE = range(3)


def harmonic_forms(lmax: int) -> tuple[EdgeProduct, ...]:
    starts = range(0, max(lmax, 1), _DEGREES_AT_ONCE)
    return tuple(_describe(start, min(start + _DEGREES_AT_ONCE, lmax)) for start in starts)


def harmonics(forms: tuple[EdgeProduct, ...], directions: Tensor) -> Tensor:
    """``[E, (lmax + 1)²]`` from unit vectors. For a zero vector, all but the first are zero."""
    parts = [contract(forms[0], [directions, None])]
    for form in forms[1:]:
        base = parts[-1][:, -form.operands[_BASE].width :]
        parts.append(contract(form, [directions, None, base]))
    return torch.cat(parts, dim=1) if forms[1:] else parts[0]


def _raising(degree: int) -> Tensor:
    """``[axis, out, in]``: takes ``Y[degree - 1] ⊗ direction`` to ``Y[degree]``."""
    symbols = coupling(degree - 1, 1, degree)
    # Along the y axis, only the middle component of a harmonic is not zero: it is sqrt(2l + 1).
    scale = math.sqrt((2 * degree + 1) / (2 * degree - 1)) / symbols[degree - 1, 1, degree]
    return scale * symbols.permute(1, 2, 0)


@cache
def _describe(start: int, stop: int) -> EdgeProduct:
    """The degrees up to ``stop`` from those of degree ``start``, or from nothing if that is 0."""
    # For each product of axes, the matrix that it contributes.
    matrices: dict[tuple[int, ...], Tensor] = {(): torch.eye(2 * start + 1, dtype=torch.float64)}
    rows: list[list[Term]] = [] if start else [[Term(1.0, ())]]
    for degree in range(start + 1, stop + 1):
        raised: dict[tuple[int, ...], Tensor] = defaultdict(lambda: torch.zeros(()))
        for axis, step in enumerate(_raising(degree)):
            for axes, matrix in matrices.items():
                key = tuple(sorted((*axes, axis)))
                raised[key] = raised[key] + step @ matrix
        matrices, first = raised, len(rows)
        rows += [[] for _ in range(2 * degree + 1)]
        for axes, matrix in matrices.items():
            for m, n in (matrix.abs() > 1e-12).nonzero().tolist():
                base = [Slot(_BASE, 0, n)] if start else []
                slots = *(Slot(_DIRECTION, 0, axis) for axis in axes), *base
                rows[first + m].append(Term(float(matrix[m, n]), slots))
    operands = [
        Operand.scalars("direction", Index.EDGE, 3, polynomial=True),
        Operand.scalars("harmonics", Index.EDGE, len(rows)),
    ]
    if start:
        operands.append(Operand.scalars("base", Index.EDGE, 2 * start + 1))
    paths = (Path(1, (tuple(row), monomial(Slot(_OUT, 0, m)))) for m, row in enumerate(rows))
    return EdgeProduct(tuple(operands), tuple(paths))
