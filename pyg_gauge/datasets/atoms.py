import dataclasses
import hashlib
import io
import json
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import xxhash
from torch_geometric.data import Data, Dataset
from torch_geometric.datasets import MD17
from tqdm import tqdm

from .._extras import require
from .._files import atomic_folder
from ._ase_files import labelled
from ._flat import FlatStructures
from ._labels import ENERGY_UNITS, Labels
from ._plausibility import check_entries
from ._structures import Entries, Structure
from .molecule_files import entries_of, is_table

_VERSION = 1  # of the files under the root, which are rebuilt when it changes
_ARRAYS = {
    "z": ("<i8", ()),
    "pos": ("<f8", (3,)),
    "forces": ("<f8", (3,)),
    "starts": ("<i8", ()),
    "y": ("<f8", ()),
    "cell": ("<f8", (3, 3)),
    "pbc": ("?", (3,)),
    "stress": ("<f8", (3, 3)),
}
_MISSING = {"cell": np.zeros(9), "pbc": np.zeros(3, bool), "stress": np.full(9, math.nan)}


class AtomsDataset(Dataset):
    """Your own labelled molecules or crystals.

    Each ``Data`` has ``z``, ``pos`` and ``y``, a row with the energy, the targets and the classes'
    numbers. It has ``forces``, ``stress``, ``cell`` and ``pbc`` if any structure does. Labels are
    float64, and NaN where they are missing. Keys match in any letter case.

    Args:
        source: A file that :func:`read_molecules` reads, or any number of ASE's ``Atoms`` or of
            ``Data``, such as PyG's ``MD17``.
        energy: The energy's key; ``"energy"`` unless there are ``targets`` or ``classes``.
        forces: The key of its forces; by default ``"forces"``, if present. ``""`` ignores them.
        stress: The same for stress, which has ASE's sign and is given as 6 or 9 numbers.
        targets: The keys of other numbers. A lone target may be a vector or a 3 x 3 tensor.
        classes: The keys of categories.
        energy_unit: ``"eV"``, ``"kcal/mol"``, ``"kJ/mol"`` or ``"hartree"``; by default eV, and
            kcal/mol for ``MD17``. Energy, forces and stress are converted to eV. Lengths are Å.
        root: Keep the arrays on disk under this folder, for sets larger than memory. A file is
            read again only if it has changed.
        transform: Applied to each structure when it is read.

    Attributes:
        skipped: Why each record that is not in the set was left out, with its position.
        notes: How many structures got each note, such as that RDKit built their geometry.
        fingerprint: A hash of all structures and labels.
    """

    def __init__(
        self,
        source: str | Path | Iterable[Any],
        energy: str | None = None,
        forces: str | None = None,
        stress: str | None = None,
        targets: str | Sequence[str] = (),
        classes: str | Sequence[str] | dict[str, list[str]] = (),
        energy_unit: str | None = None,
        root: str | Path | None = None,
        transform: Callable[[Data], Data] | None = None,
    ) -> None:
        require("ase")
        super().__init__(None, transform)
        energy_unit = energy_unit or ("kcal/mol" if isinstance(source, MD17) else "eV")
        labels = _name_labels(energy, forces, stress, targets, classes, energy_unit)
        source = Path(source) if isinstance(source, str) else source
        self.name = source.name if isinstance(source, Path) else type(source).__name__
        self._root, self._folder, self._buffers = root, None, {}
        if root is None:
            streams = {key: io.BytesIO() for key in _ARRAYS}
            summary = _write(source, self.name, labels, streams)
            self._buffers = {key: stream.getvalue() for key, stream in streams.items()}
        else:
            self._folder = _store(source, self.name, labels, Path(root).resolve())
            summary = json.loads((self._folder / "summary.json").read_text(encoding="utf-8"))
        self.labels = Labels(**summary["labels"])
        self.skipped: list[str] = summary["skipped"]
        self.notes: dict[str, int] = summary["notes"]
        self.fingerprint: str = summary["fingerprint"]
        self._present: list[str] = summary["present"]

    @property
    def remarks(self) -> list[str]:
        """What a user should know of how the source was read, a line each."""
        notes = [
            f"{self.name}, {count:,} of {self.len():,} structures: {note}"
            for note, count in self.notes.items()
        ]
        return notes + [f"Skipped {reason}" for reason in self.skipped]

    def read_alike(self, source: str | Path | Iterable[Any]) -> Self:
        """Another set, such as a test set, with the same keys, units and numbers of classes."""
        names = "energy", "forces", "stress", "targets", "classes", "energy_unit"
        options = {name: getattr(self.labels, name) for name in names}
        return type(self)(source, **options, root=self._root, transform=self.transform)

    @cached_property
    def flat(self) -> FlatStructures:
        """All structures, whatever subset this is. It collates far faster than a loader."""
        arrays = {}
        for key in self._present:
            dtype, shape = _ARRAYS[key]
            if self._folder is None:
                array = np.frombuffer(self._buffers[key], dtype)
            else:
                array = np.asarray(np.memmap(self._folder / key, dtype, "r"))
            arrays[key] = array.reshape(-1, *((self.labels.width or 1,) if key == "y" else shape))
        of_atoms: dict[str, np.ndarray] = {
            key: arrays.pop(key) for key in ("z", "pos", "forces") if key in arrays
        }
        return FlatStructures(of_atoms, arrays, arrays.pop("starts"))

    def __getstate__(self) -> dict[str, Any]:
        # A worker maps the files itself.
        return {key: value for key, value in vars(self).items() if key != "flat"}

    def len(self) -> int:
        return len(self.flat.starts) - 1

    def get(self, idx: int) -> Data:
        return self.flat.single(range(self.len())[idx])


def _name_labels(
    energy: str | None,
    forces: str | None,
    stress: str | None,
    targets: Any,
    classes: Any,
    unit: str,
) -> Labels:
    targets, classes = ([each] if isinstance(each, str) else each for each in (targets, classes))
    if energy is None and (named := [key for key in targets if key.lower() == "energy"]):
        energy, targets = named[0], [key for key in targets if key != named[0]]
    if energy is None and forces and len(targets) == 1:
        energy, targets = targets[0], []
    if energy is None and (forces or stress or not (targets or classes)):
        energy = "energy"
    units = {each.lower(): each for each in ENERGY_UNITS}
    if unit.lower() not in units:
        raise ValueError(f"The energy's unit must be one of {', '.join(ENERGY_UNITS)}, not {unit}")
    if energy is None and unit.lower() != "ev":
        raise ValueError(f"Only an energy is converted from {unit}: name its key as the energy")
    known = {key: list(classes[key]) if isinstance(classes, dict) else [] for key in classes}
    labels = Labels(energy, forces, stress, list(targets), known, units[unit.lower()])
    if len(set(labels.columns)) < len(labels.columns):
        raise ValueError(f"A key is named twice among {', '.join(labels.columns)}")
    return labels


def _store(source: Any, name: str, labels: Labels, root: Path) -> Path:
    """The folder of arrays for this source, which is built if it is not there."""
    key = xxhash.xxh3_128(repr((_VERSION, name, labels)).encode())
    if isinstance(source, Path):
        with source.open("rb") as stream:
            hashlib.file_digest(stream, lambda: key)
    else:
        key.update(os.urandom(16))  # there is no telling whether it has changed
    folder = root / f"atoms-{key.hexdigest()}"
    if not folder.exists():
        with atomic_folder(folder) as temporary, ExitStack() as stack:
            streams = {key: stack.enter_context((temporary / key).open("wb")) for key in _ARRAYS}
            summary = _write(source, name, labels, streams)
            (temporary / "summary.json").write_text(json.dumps(summary), encoding="utf-8")
    return folder


def _entries(source: Any) -> Entries:
    if isinstance(source, Path):
        return entries_of(source)
    return (("", partial(_from_object, each)) for each in source)


def _from_object(item: Any) -> Structure:
    """With copies of the labels, since a source may go on to change the object that it gave."""
    structure = _from_data(item) if isinstance(item, Data) else labelled(item)
    for key, value in structure.labels.items():
        if isinstance(value, torch.Tensor):
            structure.labels[key] = value.detach().to("cpu", copy=True)
        elif isinstance(value, np.ndarray | list):
            structure.labels[key] = value.copy()
    return structure


def _from_data(item: Data) -> Structure:
    labels = item.to_dict()
    if "z" not in labels or "pos" not in labels:
        raise ValueError("The data lacks 'z' or 'pos'")
    keys = labels.keys() & {"z", "pos", "cell", "pbc"}
    arrays = {key: torch.as_tensor(labels.pop(key)).numpy(force=True) for key in keys}
    return Structure.of(**arrays)._replace(labels=labels)


def _write(source: Any, name: str, labels: Labels, streams: dict[str, Any]) -> dict[str, Any]:
    """Append each labelled structure to the streams, and return all else that is to know."""
    skipped, present, total, digest = [], {"z", "pos", "y", "starts"}, 0, xxhash.xxh3_128()
    notes: Counter[str] = Counter()
    has_header = isinstance(source, Path) and is_table(source)

    def append(key: str, values: Any) -> None:
        content = np.asarray(values, _ARRAYS[key][0]).tobytes()
        streams[key].write(content)
        digest.update(content)

    append("starts", 0)
    readings = check_entries(_entries(source), name, strict=False)
    progress = tqdm(readings, f"Reading {name}", unit=" structures", delay=3)
    for position, (_, structure) in enumerate(progress, 1):
        place = f"{name}, record {position}"
        if isinstance(structure, str):
            skipped.append(f"{place}: {structure}")
            continue
        arrays, atoms = structure.arrays, len(structure.arrays["z"])
        try:
            known = labels.extract(structure.labels, atoms)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        if has_header and not total:  # which is all there is to find
            labels.check_found(name, with_values=False)
        if "stress" in known and not ("cell" in arrays and np.linalg.det(arrays["cell"])):
            del known["stress"]
        if not known:
            skipped.append(f"{place}: It has no label")
            continue
        total += atoms
        present.update(known, arrays)
        notes.update(structure.notes)
        values = (
            {"y": [math.nan] * len(labels.columns), "starts": total} | _MISSING | arrays | known
        )
        if "forces" not in values:
            values["forces"] = np.full(3 * atoms, math.nan)
        for key in _ARRAYS:
            append(key, values[key])
    if not total and not labels.found and not skipped[0].endswith("no label"):
        raise ValueError(f"No structure could be read. {skipped[0]}")
    labels.check_found(name)
    if not total:
        raise ValueError(f"No structure has a label. {skipped[0]}")
    return {
        "labels": dataclasses.asdict(labels),
        "skipped": skipped,
        "notes": dict(notes),
        "present": sorted(present),
        "fingerprint": digest.hexdigest(),
    }
