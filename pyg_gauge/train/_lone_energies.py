"""The energies of lone atoms, from a training set or from the user."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..datasets import AtomsDataset
from ..elements import symbol
from ..geometry import find_neighbors
from ..models._lone_atoms import by_symbol
from ..readers.labels import ENERGY_UNITS
from ._portions import Portion

E0s = Mapping[Any, float] | str | Path | Iterable[Any]
_SAME_ENERGY = 1e-3  # eV
_PAIR = re.compile(r"""["']?(\w+)["']?\s*[:=]\s*([-+.\deE]+)[\s,;]*""")


class Lone(NamedTuple):
    energies: dict[str, float]  # by symbol, in eV
    members: Tensor  # the training set's neutral lone atoms of these elements
    remarks: list[str]


def lone_energies(whole: Portion, cutoff: float, e0s: E0s | None) -> Lone:
    """Those that the user gave, and for other elements those of the training set's lone atoms."""
    train = whole.dataset
    if train.labels.energy is None:
        if e0s is not None:
            raise ValueError("Reference energies need an energy among the labels")
        return Lone({}, whole.members[:0], [])
    found = _lone_atoms(whole, cutoff)
    if sum(map(len, found.values())) == len(whole.members):  # there would be nothing to learn
        found = {}
    energies, remarks = _agreed(found, train.name)
    origin = f"the lone atoms in {train.name}"
    elements = list(map(symbol, whole.survey.elements)) if energies or e0s is not None else []
    if e0s is not None:
        given = _given(e0s, train, cutoff)
        if missing := [name for name in elements if name not in given | energies]:
            raise ValueError(f"The reference energies lack {', '.join(missing)}")
        remarks += [
            f"The lone {name} in {train.name} has {energy:.4f} eV, but the given energy is used."
            for name, energy in energies.items()
            if abs(given.get(name, energy) - energy) > _SAME_ENERGY
        ]
        energies, origin = energies | given, "the given values"
    energies = {name: energies[name] for name in elements if name in energies}
    if energies:
        listed = ", ".join(f"{name} {energy:.4f}" for name, energy in energies.items())
        remarks.append(f"Reference energies from {origin}, in eV: {listed}")
    members = [member for name in energies for member in found.get(name, ())]
    return Lone(energies, torch.tensor(members, dtype=torch.long), remarks)


def _lone_atoms(portion: Portion, cutoff: float) -> dict[str, dict[int, float]]:
    """By element, the energy of each member that is one neutral atom, far from its images."""
    members, starts = portion.members.numpy(), portion.structures.starts
    charges, weights = (portion.dataset.array(key) for key in ("charge", "weights"))
    found: dict[str, dict[int, float]] = defaultdict(dict)
    for member in members[(np.diff(starts)[members] == 1) & (charges[members] == 0)].tolist():
        atom = portion.structures.collate(torch.tensor([member]))
        edges, _ = find_neighbors(atom.pos, cutoff, None, atom.get("cell"), atom.get("pbc"))
        energy = float(atom.y[0, 0])
        is_missing = math.isnan(energy) or energy == weights[member, 0] == 0
        if not edges.numel() and not is_missing:
            found[symbol(int(atom.z))][member] = energy
    return found


def _agreed(found: dict[str, dict[int, float]], source: str) -> tuple[dict[str, float], list[str]]:
    energies, remarks = {}, []
    for name, of_members in found.items():
        least, most = min(of_members.values()), max(of_members.values())
        if most - least <= _SAME_ENERGY:
            energies[name] = least
        else:
            remarks.append(
                f"{source} has lone {name} atoms from {least:.4f} to {most:.4f} eV, so none of "
                "them gives a reference energy."
            )
    return energies, remarks


def _given(e0s: Any, train: AtomsDataset, cutoff: float) -> dict[str, float]:
    if isinstance(e0s, str) and _PAIR.sub("", e0s).strip("{} ") == "":
        e0s = {name: float(number) for name, number in _PAIR.findall(e0s)}
    elif isinstance(e0s, str | Path) and Path(e0s).suffix == ".json":
        e0s = json.loads(Path(e0s).read_text(encoding="utf-8-sig"))
    labels = train.labels
    if isinstance(e0s, Mapping):
        unit = ENERGY_UNITS[labels.used.get(str(labels.energy).lower()) or "eV"][0]
        energies = {name: energy * unit for name, energy in by_symbol(e0s).items()}
        if not all(map(math.isfinite, energies.values())):
            raise ValueError("The reference energies must be finite")
        return energies
    if isinstance(e0s, str) and not Path(e0s).is_file():
        raise ValueError(f"'{e0s}' is neither a file of lone atoms, nor values such as H=-13.6")
    atoms = AtomsDataset(e0s, labels.energy, "", "", energy_unit=labels.energy_unit)
    energies, problems = _agreed(_lone_atoms(Portion.of(atoms), cutoff), atoms.name)
    if problems:
        raise ValueError(problems[0])
    if not energies:
        raise ValueError(f"{atoms.name} has no neutral atom without neighbours within {cutoff:g} Å")
    return energies
