"""How far the geometry of a structure can account for an extreme label."""

from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from ..elements import COVALENT_RADII
from ..geometry import edge_vectors, find_neighbors

_COULOMB = 14.4  # eV Å between two unit charges
# Distances, as multiples of the length of a single bond
_OVERLAP, _REACH = 0.8, 2.0
_MARGIN = 1.08  # around the range of the ordinary structures


class Packing(NamedTuple):
    """A structure's distances, in brief."""

    shortest: float  # distance, as a multiple of a bond's length
    neighbors: float  # of an atom on average, the nearer counting more
    repulsion: float  # eV between the nuclei of overlapping atoms, more than any real repulsion
    push: float  # eV/Å, the sum of their forces
    volume: float


def packing_of(structure: Data) -> Packing:
    z, radii = structure.z, torch.from_numpy(COVALENT_RADII[structure.z.numpy()])
    cell, pbc = getattr(structure, "cell", None), getattr(structure, "pbc", None)
    pairs, shift = find_neighbors(structure.pos, 2 * _REACH * float(radii.max()), None, cell, pbc)
    distances = edge_vectors(structure.pos, pairs, shift, cell).norm(dim=1)
    stretch = distances / radii[pairs].sum(dim=0)
    energies = (stretch < _OVERLAP) * _COULOMB * z[pairs].prod(dim=0) / distances / 2
    return Packing(
        shortest=min([_REACH, *stretch.tolist()]),
        neighbors=float((_REACH - stretch).clamp(min=0).square().sum()) / len(z),
        repulsion=float(energies.sum()),
        push=float((energies / distances).sum()),
        volume=0.0 if cell is None else float(torch.linalg.det(cell).abs()),
    )


def is_unusual(packing: Packing, others: list[Packing]) -> bool:
    """Whether it is denser or looser than nearly all others, as a lone atom or a clash is."""
    ours = np.array(packing[:2])
    low, high = np.quantile([each[:2] for each in others], [0.02, 0.98], axis=0)
    return packing.neighbors == 0 or bool(((ours < low / _MARGIN) | (ours > high * _MARGIN)).any())
