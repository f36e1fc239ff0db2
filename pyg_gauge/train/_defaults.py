"""The network, learning rate and batch that molecular tasks use where the user chooses none."""

import math
from typing import Any

FORCE_MODEL: dict[str, Any] = {
    "irreps": "32x0e+16x1o+16x2e+16x3o",
    "layers": 4,
    "radial_features": 8,
    "radial_gain": 0.3,
}
PROPERTY_MODEL: dict[str, Any] = {}


def network(forces: bool) -> dict[str, Any]:
    """The arguments of a new ``MoleculeNet``."""
    return FORCE_MODEL if forces else PROPERTY_MODEL


def learning_rate(forces: bool, fine_tuning: bool) -> float:
    return (6e-3 if forces else 5e-3) / (3 if fine_tuning else 1)


def batch_size(forces: bool, mean_atoms: float, share: float = 1.0) -> int:
    """A power of two that holds about the usual number of atoms, or a ``share`` of it."""
    atoms_in_a_batch = (300.0 if forces else 800.0) * share
    return 2 ** int(math.log2(min(max(atoms_in_a_batch / mean_atoms, 2), 32)))
