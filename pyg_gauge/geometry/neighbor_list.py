"""Neighbours of atoms that move a little at a time, as NumPy arrays."""

from typing import Any, NamedTuple

import numpy as np
import torch

from ..kernels.memory import allocate
from ..kernels.threads import import_compiled
from .neighbors import SAME_PLACE, find_neighbors


class Positions(NamedTuple):
    """One or more structures. The arrays are contiguous, and of float64, bool and int64."""

    pos: np.ndarray  # [N, 3]
    cell: np.ndarray  # [G, 3, 3]
    pbc: np.ndarray  # [G, 3]
    graph: np.ndarray  # [N]


class Pairs(NamedTuple):
    edge_index: np.ndarray  # [2, E], sorted by receiver
    vectors: np.ndarray  # [E, 3], the sender's position minus the receiver's
    shortest: np.ndarray  # [G], the least distance in each structure, if it is below the cutoff

    def pull_back(self, gradients: np.ndarray, graph: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From a gradient for the vectors, those for the positions and for each graph's strain."""
        graphs = len(self.shortest)
        return _loops().pull_back(gradients, self.edge_index, self.vectors, graph, graphs)


class NeighborList:
    """Exactly the pairs within ``cutoff``, picked from those once found within ``cutoff + skin``.

    It searches again as soon as the atoms and the cell have changed enough that a pair from
    outside the skin could have come within the cutoff.

    Attributes:
        searches: How often it has searched.
    """

    def __init__(self, cutoff: float, skin: float) -> None:
        if not 0 <= skin < np.inf:
            raise ValueError(f"The skin must be zero or a positive length, got {skin}")
        self.cutoff, self.skin, self.searches = float(cutoff), float(skin), 0
        self._searched: Positions | None = None

    def __call__(self, now: Positions, dtype: torch.dtype) -> Pairs:
        """The vectors are computed in float64, and then rounded to ``dtype``."""
        if not self._covers(now):
            self._search(now)
        vectors = allocate((self._pairs.shape[1], 3), dtype).numpy()
        edge_index, shortest = _loops().keep_closer(
            self.cutoff, now.pos, now.cell, now.graph, self._pairs, self._shifts, vectors
        )
        if shortest.min() < SAME_PLACE * self.cutoff:
            self._search(now)  # which names the two atoms
        return Pairs(edge_index, vectors[: edge_index.shape[1]], shortest)

    def _covers(self, now: Positions) -> bool:
        old = self._searched
        if old is None or _layout(old) != _layout(now):
            return False
        least = _loops().least_length(
            self.cutoff + self.skin, now.pos, now.cell, now.graph, old.pos, old.cell, self._duals
        )
        return least >= self.cutoff

    def _search(self, now: Positions) -> None:
        self._searched = None
        pos, cell, pbc, graph = map(torch.from_numpy, now)
        batch = graph if len(cell) > 1 else None
        pairs, shifts = find_neighbors(pos, self.cutoff + self.skin, batch, cell, pbc)
        assert shifts is not None
        self._pairs, self._shifts = pairs.numpy(), shifts.int().numpy()
        if self.skin:
            self._duals = np.linalg.pinv(now.cell * now.pbc[..., None]) * now.pbc[:, None]
            self._searched = Positions(*map(np.copy, now))
        self.searches += 1


def _layout(positions: Positions) -> tuple[bytes, bytes]:
    return positions.pbc.tobytes(), positions.graph.tobytes()


def _loops() -> Any:
    return import_compiled(f"{__package__}._moving")
