"""ASE's constraints as one label, ``move_mask``, which is false for a coordinate that is fixed."""

from typing import Any

import numpy as np

MOVE_MASK = "move_mask"


def move_mask(atoms: Any) -> np.ndarray:
    """``[N, 3]``. A constraint that it cannot express raises a ``ValueError``."""
    from ase.constraints import FixAtoms, FixCartesian, FixScaled

    movable = np.ones((len(atoms), 3), bool)
    for constraint in atoms.constraints:
        if type(constraint) is FixAtoms:
            movable[constraint.index] = False
        elif type(constraint) is FixCartesian:
            movable[constraint.index] &= ~constraint.mask
        elif type(constraint) is FixScaled:  # VASP's selective dynamics
            axes = (abs(atoms.cell.array[~constraint.mask]) > 1e-9).any(axis=0)
            if axes.sum() != (~constraint.mask).sum():
                raise ValueError("An atom may move only along cell vectors that are not x, y or z")
            movable[constraint.index] &= axes
        else:
            raise ValueError(
                f"The constraint {type(constraint).__name__} cannot be kept, only fixed atoms and "
                "fixed coordinates. Use ASE's optimisers with the calculator."
            )
    return movable


def as_labels(atoms: Any) -> dict[str, Any]:
    try:
        return {MOVE_MASK: move_mask(atoms)} if atoms.constraints else {}
    except ValueError as error:
        return {MOVE_MASK: error}


def as_constraints(movable: np.ndarray) -> list[Any]:
    from ase.constraints import FixAtoms, FixCartesian

    if (movable == movable[:, :1]).all():
        return [FixAtoms(mask=~movable[:, 0])]
    return [FixCartesian(atom, ~row) for atom, row in enumerate(movable) if not row.all()]
