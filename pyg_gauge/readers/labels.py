"""What a raw label means, be it of a molecule, a mesh or a vertex.

A raw label is a file's text, a number, or an array or tensor of numbers.
"""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import constants

_FAILED_FORMULAS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
_MISSING = {"", "nan", "-nan", "na", "n/a", "<na>", "null", *_FAILED_FORMULAS}
# Each unit's size in eV, and how files spell it. Au is gold.
ENERGY_UNITS = {
    "eV": (1.0, "ev"),
    "meV": (1e-3, "mev"),
    "kcal/mol": (1000 * constants.calorie / (constants.N_A * constants.e), "kcal(?:.?mole?)?"),
    "kJ/mol": (1000 / (constants.N_A * constants.e), "kj(?:.?mole?)?"),
    "hartree": (constants.value("Hartree energy in eV"), r"hartrees?|ha|e_?h|a\.u\.?|(?-i:au|AU)"),
    "Ry": (constants.value("Rydberg constant times hc in eV"), "ry|rydbergs?"),
}
_SPELLINGS = "|".join(spelling for _, spelling in ENERGY_UNITS.values())
UNIT = rf"[(\[]?(?i:(?<![a-z])(?:{_SPELLINGS})(?![a-z]))[)\]]?"  # a pattern for any of them


def is_missing(value: Any) -> bool:
    """Whether a label is ``None``, NaN, empty, or a word such as ``NA`` or ``null``."""
    if isinstance(value, str):
        return value.strip().lower() in _MISSING
    return value is None or (isinstance(value, float | np.floating) and math.isnan(value))


def unit_in(text: str) -> str | None:
    """The key in ``ENERGY_UNITS`` of the unit that a text such as ``E (kcal/mol)`` names."""
    word = "".join(re.findall(UNIT, text)[-1:]).strip("()[]").lower()
    return next((name for name, unit in ENERGY_UNITS.items() if re.fullmatch(unit[1], word)), None)


def to_numbers(value: Any) -> np.ndarray:
    """A label's numbers as a flat float64 array; one NaN if it is missing.

    Spaces separate the numbers in text. Words and infinities raise a ``ValueError``, whose message
    goes on from the label's name, as in ``f"'{key}' {error}"``.
    """
    if is_missing(value):
        return np.full(1, math.nan)
    try:
        words = value.replace("−", "-").split() if isinstance(value, str) else value
        numbers = np.asarray(words, float).ravel()
    except (TypeError, ValueError):
        raise ValueError(
            f"is '{value}', which is no number. Decimals need a point, and words need "
            "classification."
        ) from None
    if np.isinf(numbers).any():
        raise ValueError("is infinite")
    return numbers


def class_name(value: Any) -> str | None:
    """A class's name, or ``None`` if it is missing. ``1``, ``1.00`` and ``1e0`` are all ``"1"``.

    A number that is not whole is no class, and raises a ``ValueError`` as in :func:`to_numbers`.
    """
    text = " ".join(str(value.item() if hasattr(value, "item") else value).split())
    text = unicodedata.normalize("NFC", text)  # macOS stores accents apart
    if value is None or is_missing(text):
        return None
    try:
        number = float(text)
    except ValueError:
        return text
    if "_" in text or math.isinf(number):  # Python takes 1_2 and "infinity" for numbers
        return text
    if not number.is_integer():
        raise ValueError(f"is {text}, a real number and no class")
    return str(int(text) if text.isdecimal() else int(number))


class Classes:
    """Numbers classes in order of appearance. Names match in any letter case.

    Attributes:
        names: The name of each number, in the spelling that came first.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = list(names)
        self._numbers = {name.casefold(): number for number, name in enumerate(self.names)}

    def number(self, value: Any) -> int | None:
        """The number of a raw label's class, which is added if it is new; ``None`` if missing."""
        if (name := class_name(value)) is None:
            return None
        if name.casefold() not in self._numbers:
            self._numbers[name.casefold()] = len(self.names)
            self.names.append(name)
        return self._numbers[name.casefold()]
