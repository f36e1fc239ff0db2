"""Small labelled sets of ASE's ``Atoms``."""

import numpy as np
from ase import Atoms
from ase.build import molecule

SMALL = {"irreps": "8x0e+4x1o+4x2e", "layers": 2}
FLAGS = [f"--{key}={value}" for key, value in SMALL.items()]
LONE = {"H": -13.5, "C": -1025.25, "N": -1479.0, "O": -2035.5}
BINDING = {"H": -2.5, "C": -7.0, "N": -4.0, "O": -4.5}


def sprung(names, count, seed=0, shift=0.0, **info):
    """Conformers with springs between all atoms, on top of a constant for each element."""
    frames = []
    for name in names:
        for _ in range(count):
            atoms = molecule(name)
            rest = atoms.get_all_distances()
            atoms.rattle(0.04, seed=seed + len(frames))
            lengths = atoms.get_all_distances()
            vectors = atoms.get_all_distances(vector=True)
            directions = vectors / (lengths + np.eye(len(atoms)))[..., None]
            constant = sum(LONE[each] + BINDING[each] for each in atoms.symbols)
            atoms.info = {"energy": constant + shift + 2 * ((lengths - rest) ** 2).sum()} | info
            atoms.arrays.pop("initial_magmoms", None)
            atoms.arrays["forces"] = (8 * (lengths - rest)[..., None] * directions).sum(axis=1)
            frames.append(atoms)
    return frames


def lone(symbols, **info):
    return [Atoms(each, info={"energy": LONE[each]} | info) for each in symbols]
