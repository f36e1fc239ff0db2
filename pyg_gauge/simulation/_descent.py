"""One structure's way downhill. Whoever drives it evaluates the structures that it asks for."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from ..models.evaluator import Configuration, Evaluation
from ._lbfgs import Curvature

_LONGEST_MOVE, _LARGEST_STRAIN = 0.2, 0.05  # in one step
_STRAIN_LENGTH = 1.5  # Å for each root of an atom, which makes a strain about as stiff as a bond
_ENERGY_NOISE = 1e-5  # eV an atom, above the rounding of float32
_SHORTEST_BOND = 0.5  # Å


class Outcome(NamedTuple):
    structure: Configuration
    evaluation: Evaluation
    steps: int
    problem: str | None


class Coordinates:
    """Positions in the first cell, and three more rows for the strain that takes it to today's.

    Args:
        start: The structure at the origin of the strain.
        movable: ``[N, 3]``, false where an atom keeps that coordinate.
        strains: Whether the periodic cell vectors change, within the space that they span.
    """

    def __init__(self, start: Configuration, movable: np.ndarray, strains: bool) -> None:
        self.start, self.movable = start, movable
        periodic = start.cell * start.pbc[:, None] * strains
        self._span = np.linalg.pinv(periodic) @ periodic  # as a projection
        self._periodic, self._length = periodic, _STRAIN_LENGTH * len(movable) ** 0.5
        self.origin = np.append(start.positions, np.zeros(9))

    def _split(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = x.reshape(-1, 3)
        return rows[:-3], rows[-3:] / self._length

    def _allowed(self, matrix: np.ndarray) -> np.ndarray:
        return self._span @ (matrix + matrix.T) @ self._span / 2

    def structure(self, x: np.ndarray) -> Configuration:
        (positions, strain), start = self._split(x), self.start
        cell = start.cell + self._periodic @ strain
        return start._replace(positions=positions + positions @ strain, cell=cell)

    def gradient(self, x: np.ndarray, found: Evaluation) -> np.ndarray:
        deformation = np.eye(3) + self._split(x)[1]
        of_strain = self._allowed(np.linalg.solve(deformation, found.strain_gradient))
        return np.append(-found.forces @ deformation * self.movable, of_strain / self._length)

    def residual(self, found: Evaluation) -> float:
        """The largest force, with the virial for each atom as three more, as ASE's filters have."""
        virial = self._allowed(found.strain_gradient) / len(self.movable)
        return _longest(np.concatenate([found.forces * self.movable, virial]))

    def safe_share(self, step: np.ndarray) -> float:
        moves, strain = self._split(step)
        return 1 / max(1, _longest(moves) / _LONGEST_MOVE, _longest(strain) / _LARGEST_STRAIN)


def _longest(rows: np.ndarray) -> float:
    return float((rows * rows).sum(axis=1).max()) ** 0.5


def descend(
    space: Coordinates, fmax: float, most_steps: int
) -> Generator[Configuration, Evaluation, Outcome]:
    """L-BFGS with one evaluation a step. A step that raises the energy is taken back."""
    x, curvature, caution, problem = space.origin, Curvature(), 1.0, None
    here = yield space.structure(x)
    gradient, steps = space.gradient(x, here), 0
    while (residual := space.residual(here)) >= fmax:
        if steps == most_steps:
            problem = f"A force of {residual:.2g} eV/Å is left after {steps} steps"
            break
        step = curvature.newton_step(gradient)
        share, steps = caution * space.safe_share(step), steps + 1
        step *= share
        there = yield space.structure(x + step)
        new_gradient = space.gradient(x + step, there)
        curvature.learn(step, new_gradient - gradient, -share * gradient)
        if there.energy > here.energy + _ENERGY_NOISE * len(here.forces):
            caution /= 2
        elif there.shortest < min(_SHORTEST_BOND, here.shortest):
            problem = f"The model pulls two atoms closer than {_SHORTEST_BOND} Å"
            break
        else:
            x, here, gradient, caution = x + step, there, new_gradient, min(2 * caution, 1)
    return Outcome(space.structure(x), here, steps, problem)
