"""From what a file says of a structure to the numbers that a model learns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import constants

ENERGY_UNITS = {
    "eV": 1.0,
    "kcal/mol": 1000 * constants.calorie / (constants.N_A * constants.e),
    "kJ/mol": 1000 / (constants.N_A * constants.e),
    "hartree": constants.value("Hartree energy in eV"),
}
_MISSING = ("", "nan", "na", "n/a", "#n/a", "null")
_DEFAULT_KEYS = {"forces": ("forces", "force"), "stress": ("stress",)}
_VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])


@dataclass
class Labels:
    """The keys that a user named, and what has been found under them so far."""

    energy: str | None
    forces: str | None
    stress: str | None
    targets: list[str]
    classes: dict[str, list[str]]  # the names of each key's classes, in order of appearance
    energy_unit: str
    found: dict[str, bool] = field(default_factory=dict)  # whether a key ever had a value
    width: int | None = None  # of y

    @property
    def columns(self) -> list[str]:
        return [*[self.energy] * (self.energy is not None), *self.targets, *self.classes]  # type: ignore[list-item]

    def extract(self, labels: Mapping[str, Any], atoms: int) -> dict[str, np.ndarray]:
        """Those of ``y``, ``forces`` and ``stress`` that have a value. Gaps in them are NaN."""
        for key, value in labels.items():
            self.found[key] = self.found.get(key) or not _is_missing(value)
        factor, columns, known = ENERGY_UNITS[self.energy_unit], self.columns, {}
        row: list[float] = []
        for key in columns:
            value = _look_up(labels, key)
            if key in self.classes:
                row.append(self._class_number(key, value))
                continue
            sizes: tuple[int, ...] = (1,) if len(columns) > 1 or key == self.energy else (1, 3, 9)
            numbers = _numbers(key, value, sizes)
            unit = factor if key == self.energy else 1
            row += [math.nan] if numbers is None else [unit * each for each in numbers.tolist()]
        if not all(map(math.isnan, row)):
            self.width, known["y"] = self.width or len(row), np.array(row)
            if len(row) != self.width:
                raise ValueError(f"The label has {len(row)} numbers, but others have {self.width}")
        for kind, sizes in (("forces", (3 * atoms,)), ("stress", (9, 6))):
            key = self._derivative_key(kind, labels)
            if key and (numbers := _numbers(key, _look_up(labels, key), sizes)) is not None:
                is_voigt = kind == "stress" and len(numbers) == 6
                known[kind] = factor * (numbers[_VOIGT] if is_voigt else numbers)
        return known

    def _derivative_key(self, kind: str, labels: Mapping[str, Any]) -> str:
        if self.energy is None or getattr(self, kind) is not None:
            return getattr(self, kind) or ""
        return next((key for key in _DEFAULT_KEYS[kind] if _look_up(labels, key) is not None), "")

    def _class_number(self, key: str, value: Any) -> float:
        if _is_missing(value):
            return math.nan
        name = str(value if isinstance(value, str) else np.asarray(value).item()).strip()
        name = name.removesuffix(".0") if name[:-2].lstrip("-").isdecimal() else name
        known = [each.casefold() for each in self.classes[key]]
        if name.casefold() in known:
            return known.index(name.casefold())
        self.classes[key].append(name)
        return len(known)

    def check_found(self, source: str, with_values: bool = True) -> None:
        for key in filter(None, [*self.columns, self.forces, self.stress]):
            matches = [has for each, has in self.found.items() if each.lower() == key.lower()]
            if not matches:
                keys = ", ".join(self.found) or "none"
                raise ValueError(f"{source} has no label '{key}'. The keys found are: {keys}")
            if with_values and not any(matches):
                raise ValueError(f"{source} has no values for '{key}'")


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _MISSING
    return value is None or (isinstance(value, float) and math.isnan(value))


def _look_up(labels: Mapping[str, Any], key: str) -> Any:
    if key in labels:
        return labels[key]
    matches = [each for each in labels if each.lower() == key.lower()]
    if len(matches) > 1:
        raise ValueError(f"'{key}' could be any of {', '.join(matches)}")
    return labels[matches[0]] if matches else None


def _numbers(key: str, value: Any, sizes: tuple[int, ...]) -> np.ndarray | None:
    if _is_missing(value):
        return None
    try:
        numbers = np.asarray(value.split() if isinstance(value, str) else value, float).ravel()
    except (TypeError, ValueError):
        raise ValueError(
            f"'{key}' is '{value}', which is no number. Decimals need a point, and words need "
            "classification."
        ) from None
    if len(numbers) not in sizes:
        expected = " or ".join(map(str, sizes))
        raise ValueError(f"'{key}' has {len(numbers)} numbers, where {expected} should be")
    if math.isfinite(numbers @ numbers):
        return numbers
    if np.isinf(numbers).any():
        raise ValueError(f"'{key}' is infinite")
    return None if np.isnan(numbers).all() else numbers
