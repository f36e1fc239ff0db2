"""From what a file says of a structure to the numbers that a model learns."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..readers.labels import ENERGY_UNITS, UNIT, Classes, is_missing, to_numbers, unit_in
from ..readers.structures import Structure

UNIT_KEY = re.compile(r"(?:(.+?)s?[_ ])?units?")
_OTHER_LENGTHS = re.compile(r"(?i)bohr|gpa\b|kbar|(force|stress).*[\W_](a\.u|(?-i:au|AU)\b)")
_DERIVATIVES = {"forces": ("forces", "force"), "stress": ("stress", "virial", "virials")}
_VOIGT = np.array([0, 5, 4, 5, 1, 3, 4, 3, 2])


@dataclass
class Labels:
    """The keys that a user named, and what has been found under them so far."""

    energy: str | None
    forces: str | None
    stress: str | None
    targets: list[str]
    classes: dict[str, list[str]]  # the names of each key's classes, in order of appearance
    energy_unit: str | None
    found: dict[str, bool] = field(default_factory=dict)  # whether a key ever had a value
    used: dict[str, str] = field(default_factory=dict)  # each key that was read, and its first unit
    widths: dict[str, int] = field(default_factory=dict)  # the numbers in one value of each key
    per_atom: list[str] = field(default_factory=list)  # the targets with a value for each atom

    @property
    def keys(self) -> list[str]:
        return [*([] if self.energy is None else [self.energy]), *self.targets, *self.classes]

    @property
    def columns(self) -> list[str]:
        """The keys of ``y``."""
        return [key for key in self.keys if key not in self.per_atom]

    @property
    def width(self) -> int:
        """That of ``y``."""
        return sum(self.widths.get(key, 1) for key in self.columns)

    @property
    def atom_targets(self) -> dict[str, int]:
        """The keys of ``atom_y``, each with its number of columns."""
        return {key: self.widths[key] for key in self.targets if key in self.per_atom}

    @property
    def are_laid_out(self) -> bool:
        """Whether every target has shown its shape."""
        return all(key in self.widths for key in self.targets)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of ``AtomsDataset`` that read another file in the same way."""
        names = "energy", "forces", "stress", "targets", "classes", "energy_unit"
        return {name: getattr(self, name) for name in names}

    @cached_property
    def _numberings(self) -> dict[str, Classes]:
        return {key: Classes(names) for key, names in self.classes.items()}

    def extract(self, structure: Structure) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The numbers of the keys that have a value, and likewise of ``forces`` and ``stress``."""
        labels, atoms = structure.labels, len(structure.arrays["z"])
        for key, value in labels.items():
            self.found[key] = self.found.get(key) or not is_missing(value)
        if self.energy == "energy" and not self.used and not _match(labels, "energy"):
            self.energy = _match(labels, "REF_energy") or "energy"
        values = {key: self._read_key(structure, key) for key in self.keys}
        forces = self._read(labels, self._derivative(labels, "forces"), None, (3 * atoms,))
        known = {"forces": forces}
        if volume := abs(np.linalg.det(structure.arrays.get("cell", np.zeros((3, 3)))).item()):
            key = self._derivative(labels, "stress")
            stress = self._read(labels, key, None, (9, 6))
            stress = stress[_VOIGT] if len(stress) == 6 else stress
            known["stress"] = -stress / volume if "virial" in key.lower() else stress
        return _with_values(values), _with_values(known)

    def lay_out(self, values: dict[str, np.ndarray], atoms: int) -> dict[str, np.ndarray]:
        """One structure's ``y`` and ``atom_y``, with NaN for the keys that have no value."""

        def table(keys: Iterable[str], rows: int) -> np.ndarray:
            shapes = {key: (rows, self.widths.get(key, 1)) for key in keys}
            parts = [
                values[key].reshape(shape) if key in values else np.full(shape, np.nan)
                for key, shape in shapes.items()
            ]
            return np.concatenate([np.empty((rows, 0)), *parts], axis=1)

        return {"y": table(self.columns, 1), "atom_y": table(self.atom_targets, atoms)}

    def _read_key(self, structure: Structure, column: str) -> np.ndarray:
        key, atoms = _match(structure.labels, column), len(structure.arrays["z"])
        is_per_atom = key in structure.per_atom
        if is_per_atom and column not in self.targets:
            raise ValueError(f"'{key}' is a label for each atom: name it as a target")
        rows = atoms if is_per_atom else 1
        may_rotate = is_per_atom or self.keys == self.targets
        sizes = (rows, 3 * rows, 9 * rows) if may_rotate else (1,)
        numbers = self._read(structure.labels, key, column, sizes)
        if np.isnan(numbers).all():
            return numbers
        if column not in self.widths:
            self.widths[column] = len(numbers) // rows
            self.per_atom += [column] * is_per_atom
            if self.are_laid_out and self.width > len(self.columns) > 1:
                raise ValueError("A vector or a tensor must be the only label of whole structures")
        if is_per_atom != (column in self.per_atom):
            raise ValueError(f"'{key}' is a label for each atom in only some records")
        if len(numbers) != (expected := self.widths[column] * rows):
            raise ValueError(f"'{key}' has {len(numbers)} numbers, but others {expected}")
        return numbers

    def _derivative(self, labels: dict[str, Any], kind: str) -> str:
        """The key of forces or stress: as named, or the energy's sibling, or the plain one."""
        if self.energy is None or getattr(self, kind) is not None:
            return _match(labels, getattr(self, kind) or "")
        patterns = [self.energy.lower(), "energy"]
        patterns += [] if _match(labels, "REF_energy") else ["ref_energy"]
        for pattern in (each for each in patterns if "energy" in each):
            keys = [pattern.replace("energy", word) for word in _DERIVATIVES[kind]]
            # Once a sibling has been read, the plain key may be of another method.
            if any(_match(labels, key) or key in self.used for key in keys):
                return next(filter(None, (_match(labels, key) for key in keys)), "")
        return ""

    def _read(
        self, labels: dict[str, Any], key: str, column: str | None, sizes: tuple[int, ...]
    ) -> np.ndarray:
        """A column's numbers, or without one those of a derivative. One NaN if it is missing."""
        if isinstance(value := labels.get(key), ValueError):
            raise value
        if is_missing(value):
            return to_numbers(None)
        try:
            if column in self.classes:
                self.used[key.lower()], numbering = "", self._numberings[column]
                self.classes[column] = numbering.names
                return to_numbers(numbering.number(value))
            numbers = to_numbers(re.sub(UNIT, "", value) if isinstance(value, str) else value)
            if len(numbers) not in sizes:
                expected = " or ".join(map(str, sizes))
                raise ValueError(f"has {len(numbers)} numbers, where {expected} should be")
            return numbers * self._factor(labels, key, converts=column not in self.targets)
        except ValueError as error:
            raise ValueError(f"'{key}' {error}") from None

    def _factor(self, labels: dict[str, Any], key: str, converts: bool) -> float:
        """What turns a label into eV. A target keeps its unit, which must not change."""
        unit = _stated_unit(labels, key, converts)
        if converts:
            unit = unit or _stated_unit(labels, _match(labels, self.energy or ""), converts)
            if unit and self.energy_unit not in (None, unit):
                raise ValueError(f"is in {unit}, but its unit was given as {self.energy_unit}")
            unit = unit or self.energy_unit or ""
        first = self.used.setdefault(key.lower(), unit)
        if (first or "eV") != (unit or "eV") and not (converts and first and unit):
            raise ValueError(f"is in {unit or 'no unit'} here, but in {first or 'none'} before")
        return ENERGY_UNITS[unit or "eV"][0] if converts else 1

    def check_found(self, source: str, with_values: bool = True) -> None:
        shapeless = set(self.targets) - self.widths.keys()
        for key in filter(None, [*self.keys, self.forces, self.stress]):
            matches = [has for each, has in self.found.items() if each.lower() == key.lower()]
            if not matches:
                keys = ", ".join(self.found) or "none"
                raise ValueError(f"{source} has no label '{key}'. The keys found are: {keys}")
            if with_values and not (any(matches) and key not in shapeless):
                raise ValueError(f"{source} has no values for '{key}'")


def _with_values(labels: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {key: numbers for key, numbers in labels.items() if not np.isnan(numbers).all()}


def _match(labels: dict[str, Any], key: str) -> str:
    """The key as the record spells it, or ``""``."""
    matches = [key] if key in labels else [each for each in labels if each.lower() == key.lower()]
    if len(matches) > 1:
        raise ValueError(f"'{key}' could be any of {', '.join(matches)}")
    return "".join(matches)


def _stated_unit(labels: dict[str, Any], key: str, converts: bool) -> str:
    """From the value, from a key such as ``energy_unit`` or ``units``, or from the key itself."""
    texts = [labels[key]] if isinstance(labels.get(key), str) else []
    for name, value in labels.items():
        if (found := UNIT_KEY.fullmatch(name.lower())) and (found[1] or "") in key.lower():
            texts.append(text := "" if is_missing(value) else str(value))
            if converts and found[1] and text and not unit_in(text):
                raise ValueError(f"is in {text}, which is none of {', '.join(ENERGY_UNITS)}")
    if converts and _OTHER_LENGTHS.search(" ".join([key, *texts])):
        raise ValueError("is in a unit that is not converted. Give it with lengths in Å.")
    return next(filter(None, map(unit_in, [*texts, key])), "")
