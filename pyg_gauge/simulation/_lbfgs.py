from collections import deque

import numpy as np

_MEMORY = 50
_FIRST_CURVATURE = 30.0  # eV/Å², between those of metals and of covalent bonds
_LEAST_SHARE = 0.2  # of the expected curvature, that one step may show


class Curvature:
    """The inverse Hessian of L-BFGS, which Powell's damping keeps positive."""

    def __init__(self) -> None:
        self._history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
        self._scale = 1 / _FIRST_CURVATURE

    def learn(self, step: np.ndarray, change: np.ndarray, expected: np.ndarray) -> None:
        """Take in the gradient's ``change`` over a step, for which this Hessian had expected."""
        seen, foreseen = step @ change, step @ expected
        if seen < _LEAST_SHARE * foreseen:
            share = (1 - _LEAST_SHARE) * foreseen / (foreseen - seen)
            change = share * change + (1 - share) * expected
        if (product := step @ change) > 0:
            self._history.append((step, change, product))
            self._scale = product / (change @ change)

    def newton_step(self, gradient: np.ndarray) -> np.ndarray:
        direction, weights = -gradient, []
        for step, change, product in reversed(self._history):
            weights.append(step @ direction / product)
            direction -= weights[-1] * change
        direction *= self._scale
        for step, change, product in self._history:
            direction += (weights.pop() - change @ direction / product) * step
        return direction
