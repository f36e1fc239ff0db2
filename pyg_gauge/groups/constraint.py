"""The linear constraint that makes a matrix equivariant."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

Matrices = Tensor | np.ndarray | Sequence[Tensor] | Sequence[np.ndarray]

MAX_ENTRIES = 4096


def solve_constraint(rho_in: Matrices, rho_out: Matrices) -> Tensor:
    r"""Return a basis of all ``W`` with :math:`W \rho_{in}(g) = \rho_{out}(g) W`.

    Args:
        rho_in: The matrix of one generator, or ``[count, d_in, d_in]`` for several.
        rho_out: The matrices of the same generators on the output.

    Returns:
        ``[solutions, d_out, d_in]`` in float64, orthonormal, and sparse where it can be: between
        permutations, each solution is one set of entries that share a weight.
    """
    source, target = _stack(rho_in), _stack(rho_out)
    if len(source) != len(target):
        raise ValueError(f"Got {len(source)} input matrices, but {len(target)} output matrices")
    d_in, d_out = source.shape[-1], target.shape[-1]
    if d_in * d_out > MAX_ENTRIES:
        raise ValueError(
            f"W would have {d_in * d_out} entries, and the limit is {MAX_ENTRIES}. "
            "Solve for one pair of fields at a time."
        )
    constraint = np.concatenate(
        [
            np.kron(np.eye(d_out), a.T) - np.kron(b, np.eye(d_in))
            for a, b in zip(source, target, strict=True)
        ]
    )
    _, singular, directions = scipy.linalg.svd(constraint, full_matrices=False)
    # Wide enough for matrices that were rounded to float32.
    solutions = _reduce_rows(directions[singular < 1e-5])
    basis, triangle = np.linalg.qr(solutions.T)
    basis = (basis * np.sign(np.diag(triangle))).T
    basis[np.abs(basis) < 1e-13] = 0.0
    return torch.from_numpy(basis.reshape(len(basis), d_out, d_in).copy())


def _stack(matrices: Matrices) -> np.ndarray:
    stack = np.stack([np.asarray(each) for each in matrices]).astype(np.float64)
    if stack.ndim not in (2, 3) or stack.shape[-1] != stack.shape[-2]:
        raise ValueError(f"Expected square matrices, got shape {list(stack.shape)}")
    return stack.reshape(-1, *stack.shape[-2:])


def _reduce_rows(rows: np.ndarray) -> np.ndarray:
    """The reduced row echelon form: the one basis that no LAPACK build can change."""
    done = 0
    for column in range(rows.shape[1]):
        if done == len(rows):
            break
        pivot = done + int(np.abs(rows[done:, column]).argmax())
        if abs(rows[pivot, column]) > 1e-5:
            rows[[done, pivot]] = rows[[pivot, done]]
            unit = rows[done] / rows[done, column]
            rows -= np.outer(rows[:, column], unit)
            rows[done] = unit
            done += 1
    return rows
