"""QM9's molecules as RDKit builds them from their SMILES, with the labels of the DFT geometries."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash
from tqdm import tqdm

from .._extras import require
from .._files import atomic_path
from ..readers.conformers import CONFORMERS, build_conformers

_MOLECULES_IN_A_FILE = 1000


def built_conformers(smiles: Sequence[str], folder: Path) -> dict[str, np.ndarray]:
    """``z``, ``pos`` as ``[atoms, CONFORMERS, 3]``, and the ``sizes`` of the molecules.

    The first conformer is the one that a reader gives. A molecule that cannot be built has no
    atoms. Building all of QM9 takes half an hour, so finished parts are kept in ``folder``.
    """
    require("rdkit")
    starts = tqdm(range(0, len(smiles), _MOLECULES_IN_A_FILE), "Building geometries", delay=3)
    parts = [_part(smiles[start : start + _MOLECULES_IN_A_FILE], folder) for start in starts]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _part(smiles: Sequence[str], folder: Path) -> dict[str, np.ndarray]:
    import rdkit

    name = xxhash.xxh3_64_hexdigest(" ".join([rdkit.__version__, *smiles]).encode())
    path = folder / f"conformers_{name}.npz"
    if not path.exists():
        numbers, positions = zip(*map(_build, smiles), strict=True)
        z, pos = np.concatenate(numbers), np.concatenate(positions, dtype=np.float32)
        with atomic_path(path) as temporary:
            np.savez(temporary, z=z, pos=pos, sizes=list(map(len, numbers)))
    with np.load(path) as arrays:
        return dict(arrays)


def _build(smiles: str) -> tuple[np.ndarray, np.ndarray]:
    from rdkit import Chem

    try:
        molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
        conformers = build_conformers(molecule)
    except ValueError:
        return np.zeros(0, np.int64), np.zeros((0, CONFORMERS, 3))
    z = np.array([atom.GetAtomicNum() for atom in molecule.GetAtoms()], np.int64)
    # Where fewer were found, they repeat.
    return z, np.resize(conformers, (CONFORMERS, len(z), 3)).swapaxes(0, 1)
