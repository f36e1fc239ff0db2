"""Whether structures are what their files meant: in Å, and with their hydrogens."""

from collections.abc import Iterator

import numpy as np
import torch

from ..elements import MAX_ATOMIC_NUMBER, symbol
from ..geometry import edge_vectors, find_neighbors
from ._structures import Entries, Structure

# What a strict reader refuses, as a lenient one notes it.
DOUBTS = {
    "close": "has atoms closer than 0.6 Å",
    "unbonded": "has no bonds",
    "unsaturated": "seems to lack hydrogens",
}
_REFUSALS = {
    "unbonded": "No two atoms are close enough to be bonded. Are the units Å?",
    "unsaturated": "Hydrogens are missing, and this format has no bond orders to add them from. "
    "Add them, or give an SDF file or SMILES.",
}
_TOO_CLOSE, _LONGEST_BOND = 0.6, 2.4
_LEAST_VALENCE = np.zeros(MAX_ATOMIC_NUMBER + 1)
_LEAST_VALENCE[[6, 7, 8]] = 3.3, 2.4, 1.3
_ATOMS_AT_ONCE = 4096

# A name, and its structure or the reason why there is none.
Reading = tuple[str, Structure | str]


def check_entries(entries: Entries, source: str, strict: bool) -> Iterator[Reading]:
    """Parse and check each entry. They go in growing batches, so that the first comes at once."""
    waiting: list[Reading] = []
    atoms = limit = 0
    try:
        for name, parse in entries:
            try:
                waiting.append((name, structure := parse()))
                atoms += len(structure.arrays["z"])
            except (ValueError, OverflowError) as error:
                waiting.append((name, str(error)))
            if atoms >= limit:
                full, waiting, atoms, limit = waiting, [], 0, min(2 * atoms + 1, _ATOMS_AT_ONCE)
                yield from _check_batch(full, strict)
    except (ValueError, OSError):  # what came before the damage still counts
        yield from _check_batch(waiting, strict)
        raise
    yield from _check_batch(waiting, strict)
    if not limit:
        raise ValueError(f"{source} holds no molecules")


def _check_batch(readings: list[Reading], strict: bool) -> list[Reading]:
    structures = [each for _, each in readings if not isinstance(each, str)]
    try:
        verdicts = iter(_judge(structures, strict) if structures else [])
    except ValueError as error:
        if len(readings) == 1:
            return [(readings[0][0], str(error))]
        half = len(readings) // 2
        return _check_batch(readings[:half], strict) + _check_batch(readings[half:], strict)
    return [(name, each if isinstance(each, str) else next(verdicts)) for name, each in readings]


def _judge(structures: list[Structure], strict: bool) -> list[Structure | str]:
    """Each structure with notes added, or its refusal. An impossible one raises for all."""
    arrays = [each.arrays for each in structures]
    sizes = np.array([len(each["z"]) for each in arrays])
    z, graph = np.concatenate([each["z"] for each in arrays]), np.arange(len(sizes)).repeat(sizes)
    if not sizes.all():
        raise ValueError("The structure has no atoms")
    if len(unknown := z[(z < 1) | (z > MAX_ATOMIC_NUMBER)]):
        raise ValueError(f"Unknown element {symbol(unknown[0])}")
    periodic = np.array(["cell" in each for each in arrays])
    ends, lengths = _pairs(arrays, graph, _TOO_CLOSE if periodic.all() else _LONGEST_BOND)
    shortest = np.full(len(sizes), np.inf)
    np.minimum.at(shortest, graph[ends[1]], lengths)
    unbonded, unsaturated = _bonding(z, graph, ends, lengths, shortest)
    flags = [shortest < _TOO_CLOSE, periodic, unbonded, unsaturated, np.bincount(graph, z) % 2 > 0]
    kinds = np.select(flags, ["close", "", "unbonded", "unsaturated", "odd"], "").tolist()

    def refusal(number: int) -> str:
        if kinds[number] != "close":
            return _REFUSALS[kinds[number]]
        edge = ((graph[ends[1]] == number) & (lengths == shortest[number])).argmax()
        a, b = sorted(ends[:, edge] - sizes[:number].sum())
        return f"Atoms {a} and {b} are {lengths[edge]:.2f} Å apart. Are the units Å?"

    verdicts: list[Structure | str] = list(structures)
    for number, kind in enumerate(kinds):
        if strict and kind in DOUBTS:
            verdicts[number] = refusal(number)
        elif kind:
            note = DOUBTS.get(kind, "has an odd number of electrons if it is neutral")
            structures[number].notes.append(note)
    return verdicts


def _pairs(
    arrays: list[dict[str, np.ndarray]], graph: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    def joined(key: str, default: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.concatenate([each.get(key, default) for each in arrays]))

    pos, cell, pbc = joined("pos", np.zeros(0)), None, None
    if any("cell" in each for each in arrays):
        cell, pbc = joined("cell", np.zeros((1, 3, 3))), joined("pbc", np.zeros((1, 3), bool))
    batch = torch.from_numpy(graph) if len(arrays) > 1 else None
    edge_index, shift = find_neighbors(pos, reach, batch, cell, pbc)
    return edge_index.numpy(), edge_vectors(pos, edge_index, shift, cell, batch).norm(dim=1).numpy()


def _bonding(
    z: np.ndarray, graph: np.ndarray, ends: np.ndarray, lengths: np.ndarray, shortest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which structures have no bond at all, and which seem to lack their hydrogens."""
    from ase.data import covalent_radii

    def count(atoms: np.ndarray) -> np.ndarray:
        return np.bincount(graph[atoms], minlength=len(shortest))

    # Pauling's bond order, from how much shorter a bond is than a single one.
    (sender, receiver), single = z[ends], covalent_radii[z[ends]].sum(axis=0)
    orders = np.exp((single - lengths) / 0.3) * (lengths < single + 0.45)
    valence, sizes = np.bincount(ends[1], orders, len(z)), np.bincount(graph)
    lacking = (valence < _LEAST_VALENCE[z]) & ((z == 6) | (count(z == 1) == 0)[graph])
    carbon_hydrogens = count(ends[1, (sender == 1) & (receiver == 6) & (orders > 0)])
    is_monoxide = (sizes == 2) & (count(z == 6) == 1) & (count(z == 8) == 1) & (shortest < 1.17)
    unsaturated = (count(lacking) > 0) & (carbon_hydrogens == 0) & ~is_monoxide
    return (sizes > 1) & (count(valence > 0) == 0), unsaturated
