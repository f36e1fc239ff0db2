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
from ..readers.ase_files import labelled
from ..readers.labels import ENERGY_UNITS, unit_in
from ..readers.molecules import entries_of, is_table
from ..readers.plausibility import charge_in_note, check_entries
from ..readers.states import STATE_KEYS
from ..readers.structures import Entries, Structure
from ._annotations import Annotations
from ._flat import FlatStructures
from ._labels import UNIT_KEY, Labels

_VERSION = 3  # of the files under the root, which are rebuilt when it changes
_ARRAYS = {
    "z": ("<i8", ()),
    "pos": ("<f8", (3,)),
    "forces": ("<f8", (3,)),
    "atom_y": ("<f8", ()),
    "starts": ("<i8", ()),
    "y": ("<f8", ()),
    "cell": ("<f8", (3, 3)),
    "pbc": ("?", (3,)),
    "stress": ("<f8", (3, 3)),
}
# These are no part of the fingerprint, which stored runs hold.
_ANNOTATIONS = {
    "charge": ("<f8", ()),
    "spin": ("<f8", ()),
    "weights": ("<f8", ()),
    "config_type": ("<i4", ()),
}
_STORED = _ARRAYS | _ANNOTATIONS
_MISSING = {"cell": [0] * 9, "pbc": [False] * 3, "stress": [math.nan] * 9}
_VECTORS_AND_TENSORS = (3,), (9,), (3, 3)  # in a Data, whatever its number of atoms


class AtomsDataset(Dataset):
    """Your own labelled molecules or crystals.

    Each ``Data`` has ``z``, ``pos`` and ``y``, a row with the energy, the targets and the classes'
    numbers. It has ``forces``, ``stress``, ``cell``, ``pbc``, ``charge`` and ``spin`` if any
    structure does. Labels are float64, and NaN where they are missing. Keys match in any letter
    case. Targets that are labels for each atom are not in ``y``, but side by side in ``atom_y``.

    Args:
        source: A file that :func:`read_molecules` reads, or any number of ASE's ``Atoms`` or of
            ``Data``, such as PyG's ``MD17``.
        energy: The energy's key. Unless there are ``targets`` or ``classes``, the default is
            ``"energy"``, or ``"REF_energy"`` in a file without that.
        forces: The key of its forces. By default it is the energy's sibling, such as
            ``"REF_forces"``, or else ``"forces"``, if present. ``""`` ignores them.
        stress: The same for stress, which has ASE's sign and is given as 6 or 9 numbers. A key
            with ``virial`` in it is read as one: the stress is minus the virial over the volume.
        targets: The keys of other numbers, which keep their unit. A label for each atom, or the
            only label of whole structures, may be a vector or a 3 x 3 tensor.
        classes: The keys of categories.
        energy_unit: ``"eV"``, ``"meV"``, ``"kcal/mol"``, ``"kJ/mol"``, ``"hartree"`` or ``"Ry"``.
            By default it is what the file states, or else eV, and kcal/mol for ``MD17``. Energy,
            forces and stress are converted to eV. Lengths are Å.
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
        energy_unit = energy_unit or ("kcal/mol" if isinstance(source, MD17) else None)
        labels = _name_labels(energy, forces, stress, targets, classes, energy_unit)
        source = Path(source) if isinstance(source, str) else source
        self.name = source.name if isinstance(source, Path) else type(source).__name__
        self._root, self._folder, self._buffers = root, None, {}
        if root is None:
            streams = {key: io.BytesIO() for key in _STORED}
            summary = _write(source, self.name, labels, streams)
            self._buffers = {key: stream.getvalue() for key, stream in streams.items()}
        else:
            self._folder = _store(source, self.name, labels, Path(root).resolve())
            summary = json.loads((self._folder / "summary.json").read_text(encoding="utf-8"))
        self.labels = Labels(**summary["labels"])
        self.annotations = Annotations(**summary["annotations"])
        self.skipped: list[str] = summary["skipped"]
        self.notes: dict[str, int] = summary["notes"]
        self.fingerprint: str = summary["fingerprint"]
        self._present: list[str] = summary["present"]

    @property
    def remarks(self) -> list[str]:
        """What a user should know of how the source was read, a line each."""
        return self.remarks_for(())

    def remarks_for(self, inputs: Sequence[str]) -> list[str]:
        """The same, where some of ``"charge"``, ``"spin"`` and ``"config_type"`` are put to use."""
        notes = [
            f"{self.name}, {count:,} of {self.len():,} structures: {note}"
            for note, count in self.notes.items()
            if not ("charge" in inputs and charge_in_note(note))
        ]
        keys = [key for name in inputs for key in STATE_KEYS.get(name, [name])]
        found, used = self.labels.found, dict.fromkeys(keys, "") | self.labels.used
        if (unit := used.get((self.labels.energy or "").lower())) and unit != "eV":
            notes.append(f"{self.name}: '{self.labels.energy}' converted from {unit} to eV")
        unused = [key for key in found if found[key] and key.lower() not in used]
        if unused := [key for key in unused if not UNIT_KEY.fullmatch(key.lower())]:
            notes.append(f"{self.name}: labels left unused: {', '.join(unused)}")
        return notes + [f"Skipped {reason}" for reason in self.skipped]

    def read_alike(self, source: str | Path | Iterable[Any]) -> Self:
        """Another set, such as a test set, with the same keys, units and numbers of classes."""
        return type(self)(source, **self.labels.options, root=self._root, transform=self.transform)

    def array(self, key: str) -> np.ndarray:
        """The rows of all structures or atoms, whatever subset this is.

        Beside the keys of a ``Data`` there are ``"config_type"``, numbered as in ``annotations``,
        and ``"weights"``, with a column for each label's key, for the forces and for the stress.
        """
        dtype, shape = _STORED[key]
        if key == "y" and not self.labels.width:
            return np.empty((len(self.array("starts")) - 1, 0))
        if self._folder is None:
            array = np.frombuffer(self._buffers[key], dtype)
        else:
            array = np.asarray(np.memmap(self._folder / key, dtype, "r"))
        widths = {
            "y": self.labels.width,
            "atom_y": sum(self.labels.atom_targets.values()),
            "weights": len(self.labels.keys) + 2,
        }
        return array.reshape(-1, *([widths[key]] if key in widths else shape))

    @cached_property
    def flat(self) -> FlatStructures:
        """All structures, whatever subset this is. It collates far faster than a loader."""
        arrays = {key: self.array(key) for key in self._present}
        of_atoms: dict[str, np.ndarray] = {
            key: arrays.pop(key) for key in ("z", "pos", "forces", "atom_y") if key in arrays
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
    unit: str | None,
) -> Labels:
    targets, classes = ([each] if isinstance(each, str) else each for each in (targets, classes))
    named = [key for key in targets if key.lower() == "energy"]
    if energy is None and named and (forces or stress or unit):  # which only an energy has
        energy, targets = named[0], [key for key in targets if key != named[0]]
    if energy is None and forces and len(targets) == 1:
        energy, targets = targets[0], []
    if energy is None and (forces or stress or not (targets or classes)):
        energy = "energy"
    if unit and not unit_in(unit):
        raise ValueError(f"The energy's unit must be one of {', '.join(ENERGY_UNITS)}, not {unit}")
    if energy is None and unit and unit_in(unit) != "eV":
        raise ValueError(f"Only an energy is converted from {unit}: name its key as the energy")
    known = {key: list(classes[key]) if isinstance(classes, dict) else [] for key in classes}
    labels = Labels(energy, forces, stress, list(targets), known, unit_in(unit or ""))
    if len(set(labels.keys)) < len(labels.keys):
        raise ValueError(f"A key is named twice among {', '.join(labels.keys)}")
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
            streams = {key: stack.enter_context((temporary / key).open("wb")) for key in _STORED}
            summary = _write(source, name, labels, streams)
            (temporary / "summary.json").write_text(json.dumps(summary), encoding="utf-8")
    return folder


def _entries(source: Any) -> Entries:
    if isinstance(source, Path):
        return entries_of(source)
    return (("", partial(_from_data if isinstance(x, Data) else labelled, x)) for x in source)


def _from_data(item: Data) -> Structure:
    labels = {
        key: value.numpy(force=True) if isinstance(value, torch.Tensor) else value
        for key, value in item.to_dict().items()
    }
    if "z" not in labels or "pos" not in labels:
        raise ValueError("The data lacks 'z' or 'pos'")
    arrays = {key: labels.pop(key) for key in labels.keys() & {"z", "pos", "cell", "pbc"}}
    shapes = {key: getattr(value, "shape", ()) for key, value in labels.items()}
    per_atom = [
        key
        for key, shape in shapes.items()
        if shape[:1] == (len(arrays["z"]),) != (1,) and shape not in _VECTORS_AND_TENSORS
    ]
    return Structure.of(**arrays, labels=labels, per_atom=per_atom)


class _Writer:
    """Appends structures to the streams. They wait until every target has shown its shape."""

    def __init__(self, labels: Labels, streams: dict[str, Any]) -> None:
        self.labels, self.streams, self.digest = labels, streams, xxhash.xxh3_128()
        self.present, self.atoms = {"z", "pos", "y", "starts"}, 0
        self._waiting: list[tuple[dict[str, Any], dict[str, np.ndarray]]] = []
        self._append("starts", 0)

    def add(self, arrays: dict[str, Any], values: dict[str, np.ndarray]) -> None:
        """``values`` are those of the labels' keys, and ``arrays`` all else."""
        self.atoms += len(arrays["z"])
        self.present.update(arrays.keys() - _ANNOTATIONS.keys())
        self._waiting.append((arrays | {"starts": self.atoms}, values))
        if self.labels.are_laid_out:
            for each in self._waiting:
                self._write(*each)
            self._waiting.clear()

    def _write(self, arrays: dict[str, Any], values: dict[str, np.ndarray]) -> None:
        atoms = len(arrays["z"])
        row = _MISSING | {"forces": np.full(3 * atoms, math.nan)} | arrays
        row |= self.labels.lay_out(values, atoms)
        for key in _STORED:
            self._append(key, row[key])

    def _append(self, key: str, values: Any) -> None:
        content = np.asarray(values, _STORED[key][0]).tobytes()
        self.streams[key].write(content)
        if key in _ARRAYS:
            self.digest.update(content)


def _write(source: Any, name: str, labels: Labels, streams: dict[str, Any]) -> dict[str, Any]:
    """Append each labelled structure to the streams, and return all else that is to know."""
    skipped, writer, annotations = [], _Writer(labels, streams), Annotations()
    notes: Counter[str] = Counter()
    has_header = isinstance(source, Path) and is_table(source)
    readings = check_entries(_entries(source), name, strict=False)
    progress = tqdm(readings, f"Reading {name}", unit=" structures", delay=3)
    for position, (_, structure) in enumerate(progress, 1):
        place = f"{name}, record {position}"
        if isinstance(structure, str):
            skipped.append(f"{place}: {structure}")
            continue
        try:
            values, derivatives = labels.extract(structure)
            is_labelled = bool(values or derivatives)
            beside = annotations.extract(structure, labels, place) if is_labelled else {}
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        if has_header and not writer.atoms:  # which is all there is to find
            labels.check_found(name, with_values=False)
        if not is_labelled:
            skipped.append(f"{place}: It has no label")
            continue
        notes.update(structure.notes)
        writer.add(structure.arrays | derivatives | beside, values)
    if not writer.atoms and not labels.found and not skipped[0].endswith("no label"):
        raise ValueError(f"No structure could be read. {skipped[0]}")
    labels.check_found(name)
    if not writer.atoms:
        raise ValueError(f"No structure has a label. {skipped[0]}")
    optional = [*STATE_KEYS.keys() & annotations.stated, *["atom_y"] * bool(labels.per_atom)]
    return {
        "labels": dataclasses.asdict(labels),
        "annotations": dataclasses.asdict(annotations),
        "skipped": skipped,
        "notes": dict(notes),
        "present": sorted([*writer.present, *optional]),
        "fingerprint": writer.digest.hexdigest(),
    }
