"""Statistics that a few wild values cannot move."""

from typing import Any

import numpy as np
import scipy.sparse

_REWEIGHTINGS = 12


def gaps(scores: np.ndarray, most: int, floor: float = 0.0) -> np.ndarray:
    """How far each score stands out: the largest ratio of neighbours in rank, from it downwards.

    A heavy tail has no large gap, however long it is. Only the ``most`` highest scores can have
    one. NaN is no score, and a score below ``floor`` counts as that much.
    """
    known = np.flatnonzero(~np.isnan(scores))
    top = known[np.argsort(-scores[known])][: most + 1]
    ranked = np.maximum(scores[top], floor)
    ratios = np.divide(ranked[:-1], ranked[1:], np.ones_like(ranked[1:]), where=ranked[1:] > 0)
    found = np.ones(len(scores))
    found[top[:-1]] = np.maximum.accumulate(ratios[::-1])[::-1]
    return found


def robust_residuals(designs: list[Any], values: np.ndarray) -> np.ndarray:
    """What linear fits leave of ``values``, when they disregard the rows that fit worst.

    The ``designs`` go from few columns to many, and each corrects the fit of the one before. So
    where two rows alone decide a column and disagree, the coarser fit says which of them is wild.
    """
    residuals = values - np.median(values)
    rounding = 1e-12 * float(np.median(np.abs(values))) + 1e-30
    for number, design in enumerate(map(scipy.sparse.csr_array, designs)):
        target = values if number == 0 else residuals
        for _ in range(_REWEIGHTINGS):
            typical = max(float(np.median(np.abs(residuals))), rounding)
            weights = 1 / (1 + (residuals / (3 * typical)) ** 2)  # Cauchy's
            residuals = target = target - design @ _weighted_fit(design, target, weights)
    return residuals


def _weighted_fit(design: Any, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = design.multiply(weights[:, None]).T
    gram = (weighted @ design).toarray()
    norms = np.sqrt(gram.diagonal()).clip(min=1e-150)
    inverse = np.linalg.pinv(gram / np.outer(norms, norms), 1e-11, hermitian=True)
    return inverse @ (weighted @ values / norms) / norms
