"""What a record says beside its labels: its charge and spin, its weights, and its kind."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..readers.labels import is_missing, to_numbers
from ..readers.states import STATE_KEYS, Statements
from ..readers.structures import Structure
from ._labels import Labels


@dataclass
class Annotations:
    """What the records have said so far."""

    stated: list[str] = field(default_factory=list)  # of "charge", "spin" and "weights"
    problems: dict[str, str] = field(default_factory=dict)  # the first unusable charge and spin
    config_types: dict[str, int] = field(default_factory=dict)  # numbered in order of appearance

    def extract(self, structure: Structure, labels: Labels, place: str) -> dict[str, Any]:
        """A ``charge`` and a ``spin``, NaN if unusable, a ``config_type`` and the ``weights``."""
        found = {
            key.lower(): value
            for key, value in structure.labels.items()
            if key.lower().startswith("config_") and not is_missing(value)
        }
        kind = str(found.get("config_type", "Default"))
        return self._state(structure, labels, place) | {
            "config_type": self.config_types.setdefault(kind, len(self.config_types)),
            "weights": self._weights(found, labels),
        }

    def _note(self, name: str) -> None:
        if name not in self.stated:
            self.stated.append(name)

    def _state(self, structure: Structure, labels: Labels, place: str) -> dict[str, float]:
        arrays, others = structure.arrays, (structure.per_atom, structure.charge)
        statements = Statements(arrays["z"], "cell" in arrays, structure.labels, *others)
        state = dict.fromkeys(STATE_KEYS, math.nan)
        for name in STATE_KEYS:
            if statements.has(name):
                self._note(name)
            try:
                state[name] = statements.value(name)
            except ValueError as error:  # which matters only if the model is to see it
                self.problems.setdefault(name, f"{place}: {error}")
        return state

    def _weights(self, found: dict[str, Any], labels: Labels) -> list[float]:
        """One for each of the labels' keys, then for the forces and for the stress."""
        names = [["energy" if key == labels.energy else key.lower()] for key in labels.keys]
        names += [["forces"], ["stress", "virials"]]
        if not any(key.endswith("_weight") for key in found):
            return [1.0] * len(names)

        def weight(keys: list[str]) -> float:
            if not (keys := [key for key in keys if key in found]):
                return 1.0
            labels.used.update(dict.fromkeys(keys, ""))
            self._note("weights")
            # MACE writes 0 for whichever of stress and virials a record lacks.
            return max(_weight(key, found[key]) for key in keys)

        whole = weight(["config_weight"])
        return [whole * weight([f"config_{name}_weight" for name in each]) for each in names]


def _weight(key: str, value: Any) -> float:
    if isinstance(value, ValueError):
        raise value
    try:
        numbers = to_numbers(value)
    except ValueError:
        numbers = np.empty(0)
    if len(numbers) != 1 or not numbers[0] >= 0:
        raise ValueError(f"'{key}' is {value}, where a weight of zero or more should be")
    return float(numbers[0])
