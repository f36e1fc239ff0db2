"""Holding out whole molecules, so that no conformer of one is trained on."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..datasets._flat import FlatStructures
from ..elements import COVALENT_RADII, MAX_ATOMIC_NUMBER
from ..geometry import edge_vectors, find_neighbors

_LARGEST_SHARE = 0.25  # that whole molecules may take, if less was asked for
_CHUNK = 4096
_LONE_ATOM = 0  # marks what anchors an element's energy, and so stays in training


def hold_out(
    structures: FlatStructures, members: Tensor, share: float, seed: int
) -> tuple[Tensor, Tensor, str]:
    """The training members, the validation members, and the unit that was held out.

    That is the coarsest of formula, bond graph and single structure that can fill the share.
    """
    if not 0 < share < 1:
        raise ValueError(f"The validation share must be between 0 and 1, got {share}")
    wanted = max(round(share * len(members)), 1)
    room = max(wanted, int(_LARGEST_SHARE * len(members)))
    chunks = members.split(_CHUNK)
    elements = scipy.sparse.vstack([_elements(structures.collate(chunk)) for chunk in chunks])
    for unit, rounds in (("formula", 0), ("molecule", 3), ("structure", None)):
        keys = np.concatenate([_hashes(structures.collate(chunk), rounds) for chunk in chunks])
        unit = unit if keys.any() else "structure"  # as crystals are
        keys = np.where(keys == 0, members.numpy().astype(np.uint64), keys)
        held = _draw(keys, elements, wanted, room, seed)
        if 2 * held.sum() >= wanted:
            return members[~held], members[held], unit
    raise ValueError(f"{len(members)} structures are too few to validate on some")


def _draw(keys: np.ndarray, elements: Any, wanted: int, room: int, seed: int) -> np.ndarray:
    """Which structures to hold out. Those with one key go together, and every element stays."""
    _, firsts, groups, sizes = np.unique(keys, True, True, True)
    elements = elements[firsts]
    left = np.bincount(elements.indices, minlength=elements.shape[1])
    held, count = np.zeros(len(sizes), bool), 0
    for group in np.random.default_rng(seed).permutation(len(sizes)):
        has = elements.indices[elements.indptr[group] : elements.indptr[group + 1]]
        if count + sizes[group] <= room and _LONE_ATOM not in has and (left[has] > 1).all():
            held[group], count = True, count + sizes[group]
            left[has] -= 1
        if count >= wanted:
            break
    return held[groups]


def _is_periodic(batch: Data) -> np.ndarray:
    return batch.pbc.any(dim=1).numpy() if "pbc" in batch else np.zeros(batch.num_graphs, bool)


def _elements(batch: Data) -> Any:
    """A sparse table of which structure holds which element."""
    table = np.zeros((batch.num_graphs, MAX_ATOMIC_NUMBER + 1), bool)
    table[batch.batch.numpy(), batch.z.numpy()] = True
    table[:, _LONE_ATOM] = (np.bincount(batch.batch.numpy()) == 1) & ~_is_periodic(batch)
    return scipy.sparse.csr_array(table)


def _mix(values: np.ndarray) -> np.ndarray:
    for _ in range(2):
        values = (values ^ (values >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return values


def _hashes(batch: Data, rounds: int | None) -> np.ndarray:
    """A hash that looks ``rounds`` bonds far from each atom, or 0 for what stands alone."""
    z, graph = batch.z.numpy(), batch.batch.numpy()
    colours = _mix(z.astype(np.uint64))
    if rounds:
        reach = 1.3 * torch.from_numpy(COVALENT_RADII[z])
        pairs = find_neighbors(batch.pos, 2 * float(reach.max()), batch.batch).edge_index
        bonded = edge_vectors(batch.pos, pairs).norm(dim=1) < reach[pairs].sum(dim=0)
        senders, receivers = pairs[:, bonded].numpy()
        for _ in range(rounds):
            sums = _mix(colours)
            np.add.at(sums, receivers, colours[senders])
            colours = _mix(sums)
    keys = np.zeros(batch.num_graphs, np.uint64)
    np.add.at(keys, graph, colours)
    keys[_is_periodic(batch) | (rounds is None)] = 0
    return keys
