"""Holding out whole molecules, so that no conformer of one is trained on."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..datasets._flat import FlatStructures
from ..elements import MAX_ATOMIC_NUMBER
from ..geometry import edge_vectors, find_neighbors

_LARGEST_SHARE = 0.25  # that whole molecules may take, if less was asked for
_CHUNK = 4096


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
    for unit, rounds in (("formula", 0), ("molecule", 3), ("structure", None)):
        parts = [_describe(structures.collate(chunk), rounds) for chunk in members.split(_CHUNK)]
        keys, contents = (np.concatenate(column) for column in zip(*parts, strict=True))
        unit = unit if keys.any() else "structure"  # as crystals are
        keys = np.where(keys == 0, members.numpy().astype(np.uint64), keys)
        held = _draw(keys, contents, wanted, room, seed)
        if 2 * held.sum() >= wanted:
            return members[~held], members[held], unit
    raise ValueError(f"{len(members)} structures are too few to validate on some")


def _draw(keys: np.ndarray, contents: np.ndarray, wanted: int, room: int, seed: int) -> np.ndarray:
    _, firsts, groups, sizes = np.unique(keys, True, True, True)
    left = sum(np.unpackbits(chunk, axis=1).sum(0, int) for chunk in _chunks(contents[firsts]))
    held, count = np.zeros(len(sizes), bool), 0
    for group in np.random.default_rng(seed).permutation(len(sizes)):
        has = np.unpackbits(contents[firsts[group]]).astype(bool)
        # Training keeps every element, and the lone atoms that anchor their energies.
        if count + sizes[group] <= room and not has[0] and (left[has] > 1).all():  # type: ignore[index]
            held[group], count, left = True, count + sizes[group], left - has
        if count >= wanted:
            break
    return held[groups]


def _chunks(array: np.ndarray) -> list[np.ndarray]:
    return np.split(array, range(_CHUNK, len(array), _CHUNK))


def _mix(values: np.ndarray) -> np.ndarray:
    for _ in range(2):
        values = (values ^ (values >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return values


def _describe(batch: Data, rounds: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Each structure's hash, and bits for its elements. Bit 0 marks a lone atom.

    The hash looks ``rounds`` bonds far from each atom. It is 0 for what stands alone.
    """
    from ase.data import covalent_radii

    z, graph = batch.z.numpy(), batch.batch.numpy()
    periodic = batch.pbc.any(dim=1).numpy() if "pbc" in batch else np.zeros(batch.num_graphs, bool)
    contents = np.zeros((batch.num_graphs, MAX_ATOMIC_NUMBER + 1), bool)
    contents[graph, z] = True
    contents[:, 0] = (np.bincount(graph) == 1) & ~periodic
    colours = _mix(z.astype(np.uint64))
    if rounds:
        reach = 1.3 * torch.from_numpy(covalent_radii[z])
        pairs = find_neighbors(batch.pos, 2 * float(reach.max()), batch.batch).edge_index
        bonded = edge_vectors(batch.pos, pairs).norm(dim=1) < reach[pairs].sum(dim=0)
        senders, receivers = pairs[:, bonded].numpy()
        for _ in range(rounds):
            sums = _mix(colours)
            np.add.at(sums, receivers, colours[senders])
            colours = _mix(sums)
    keys = np.zeros(batch.num_graphs, np.uint64)
    np.add.at(keys, graph, colours)
    keys[periodic | (rounds is None)] = 0
    return keys, np.packbits(contents, axis=1)
