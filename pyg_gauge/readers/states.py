"""The total charge and the spin of a structure, wherever its file or ASE keeps them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .labels import is_missing, to_numbers

STATE_KEYS = {
    "charge": ("charge", "total_charge"),
    "spin": ("spin", "total_spin", "multiplicity", "spin_multiplicity"),
}
CHARGE_ROUNDING = 0.1  # partial charges rarely add up exactly


def charge_and_spin(source: Any, names: Sequence[str] = ("charge", "spin")) -> dict[str, int]:
    """The total charge and the spin multiplicity of ASE's ``Atoms`` or of a ``Record``.

    The charge is that of a key ``charge`` or ``total_charge``, of the formal charges, or of ASE's
    ``initial_charges``, and otherwise 0. The spin is that of a key ``spin``, ``total_spin``,
    ``multiplicity`` or ``spin_multiplicity``, and otherwise the lowest that the electrons allow.
    A value that is no whole number, or that contradicts another, raises a ``ValueError``.

    Args:
        source: The structure.
        names: Which of the two to read, such as a model's ``conditions``.
    """
    if hasattr(source, "get_atomic_numbers"):
        facts = source.numbers, source.pbc.any(), source.arrays | source.info
        stated = Statements(*facts, source.arrays.keys() - source.info.keys(), 0)
    else:
        facts = source.data.z.numpy(), "cell" in source.data, source.labels
        stated = Statements(*facts, source.per_atom, source.formal_charge)
    return {name: stated.value(name) for name in names}


class Statements:
    """All that one structure says of its charge and its spin."""

    def __init__(
        self,
        z: np.ndarray,
        periodic: bool,
        labels: Mapping[str, Any],
        per_atom: Collection[str],
        formal_charge: float,
    ) -> None:
        self._z, self._periodic = z, periodic
        self._found: dict[str, dict[str, Any]] = {name: {} for name in STATE_KEYS}
        for key, value in labels.items():
            for name, spellings in STATE_KEYS.items():
                if str(key).lower() in spellings and key not in per_atom and not is_missing(value):
                    self._found[name][f"'{key}'"] = value
        if formal_charge:
            self._found["charge"]["the sum of the formal charges"] = formal_charge
        # ASE fills these with zeros, which state nothing.
        if (
            "initial_charges" in per_atom
            and abs(np.sum(labels["initial_charges"])) > CHARGE_ROUNDING
        ):
            self._found["charge"]["the sum of 'initial_charges'"] = labels["initial_charges"].sum()

    def has(self, name: str) -> bool:
        return bool(self._found[name])

    def value(self, name: str) -> int:
        values = {origin: _whole(origin, value) for origin, value in self._found[name].items()}
        if len(set(values.values())) > 1:
            listed = ", but ".join(f"{origin} is {value}" for origin, value in values.items())
            raise ValueError(f"The {name} is ambiguous: {listed}")
        for origin, value in values.items():
            if name == "spin" and value < 1:
                raise ValueError(f"{origin} is {value}, but must be a multiplicity: 1 is a singlet")
            return value
        if name == "charge":
            return 0
        return 1 if self._periodic else 1 + (int(self._z.sum()) - self.value("charge")) % 2


def _whole(origin: str, value: Any) -> int:
    if isinstance(value, ValueError):
        raise value
    try:
        (number,) = to_numbers(value)
        is_whole = abs(number - round(number)) <= CHARGE_ROUNDING
    except ValueError:
        is_whole = False
    if not is_whole:
        raise ValueError(f"{origin} is {value}, which is no whole number")
    return round(number)
