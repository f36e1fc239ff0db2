"""XYZ and extended XYZ.

ASE reads the header's labels. Its reader of whole files stops without a word at a blank line
between frames, takes one letter case only, and spends most of its time on building ``Atoms``.
"""

import re
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..elements import MAX_ATOMIC_NUMBER, symbol
from ._structures import Entries, Structure

_NUMBERS = {
    spelling: z
    for z in range(1, MAX_ATOMIC_NUMBER + 1)
    for spelling in (symbol(z), symbol(z).lower(), symbol(z).upper(), str(z))
}
_EXTENDED = re.compile(r"\b(Properties|Lattice)\s*=", flags=re.IGNORECASE)
_QUOTED = r"""'[^']*'|\"(?:\\.|[^"\\])*\""""
# The first branch passes over other keys' values.
_SPECIAL = re.compile(
    rf"=\s*(?:{_QUOTED})|(?<!\S)(properties|lattice|pbc)\s*=\s*({_QUOTED}|{{.*?}}|\[[^=]*\]|\S+)",
    flags=re.IGNORECASE,
)
_BRACKETS = str.maketrans(dict.fromkeys("\"'{}[],", " "))
_PAIR = re.compile(r'([\w-]+)\s*=\s*("[^"]*"|[^\s"]+)')
_TYPES = {"R": float, "I": int, "S": object}
_TRUTHS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}


def xyz_entries(lines: Iterable[str]) -> Entries:
    def entry(frame: list[str]) -> Any:
        comment = "".join(frame[1:2])
        return "" if "=" in comment else comment, partial(_parse, frame)

    frame: list[str] = []
    for line in map(str.strip, lines):
        if line.isdecimal() and frame and not (len(frame) == 1 and frame[0].isdecimal()):
            yield entry(frame)
            frame = []
        if line or frame:
            frame.append(line)
    if frame:
        yield entry(frame)


def _parse(frame: list[str]) -> Structure:
    if not frame[0].isdecimal():
        raise ValueError(f"Expected the number of atoms, but found '{frame[0][:40]}'")
    rows = [line.split() for line in frame[2:] if line]
    if len(rows) != int(frame[0]) or not rows:
        raise ValueError(f"The frame announces {frame[0]} atoms, but has {len(rows)} atom lines")
    labels, special = _header(frame[1])
    columns = _columns(rows, "".join(special.get("properties", ["species:S:1:pos:R:3"])))
    names = columns.pop("numbers", columns.pop("symbols", None))
    if names is None or "positions" not in columns:
        raise ValueError("'Properties' must name the columns 'species' and 'pos'")
    try:
        z = [_NUMBERS[str(name)] for name in names.tolist()]
    except KeyError as error:
        raise ValueError(f"Unknown element {error}") from None
    cell = np.array(special.get("lattice", [0] * 9), float)
    pbc = _flags(special["pbc"]) if "pbc" in special else ["lattice" in special]
    if len(pbc) not in (1, 3):
        raise ValueError("'pbc' must hold three of T or F")
    if cell.size != 9:
        raise ValueError("'Lattice' must hold nine numbers")
    return Structure.of(z, columns.pop("positions"), cell, pbc)._replace(labels=columns | labels)


def _header(comment: str) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The labels, and the words that describe the frame itself, under keys in lower case."""
    if not _EXTENDED.search(comment):
        return {key: value.strip('"') for key, value in _PAIR.findall(comment)}, {}
    from ase.io.extxyz import key_val_str_to_dict

    special = {}

    def take(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        special[found[1].lower()] = found[2].translate(_BRACKETS).split()
        return ""

    rest = _SPECIAL.sub(take, comment).strip()
    return key_val_str_to_dict(rest) if rest else {}, special


def _flags(words: Iterable[str]) -> list[bool]:
    try:
        return [_TRUTHS[word.lower()] for word in words]
    except KeyError as error:
        raise ValueError(f"Expected T or F, but found {error}") from None


@lru_cache(16)
def _layout(properties: str) -> list[tuple[str, str, int]]:
    """The name that ASE gives each property, its type, and its number of columns."""
    if not re.fullmatch(r"([^:]+:[RISL]:[1-9]\d*:)+", f"{properties}:", flags=re.IGNORECASE):
        raise ValueError(f"Cannot read Properties={properties}")
    renamed = {"species": "symbols", "pos": "positions", "z": "numbers", "charge": "charges"}
    fields = properties.split(":")
    return [
        (renamed.get(name.lower(), name), kind.upper(), int(count))
        for name, kind, count in zip(fields[::3], fields[1::3], fields[2::3], strict=True)
    ]


def _columns(rows: list[list[str]], properties: str) -> dict[str, np.ndarray]:
    cells, start, found = list(zip(*rows, strict=False)), 0, {}  # which drops extra columns
    for name, kind, count in _layout(properties):
        if start + count > len(cells):
            raise ValueError(f"An atom's line has {len(cells)} columns, too few for '{name}'")
        part = cells[start : start + count]
        array = np.array(list(map(_flags, part))) if kind == "L" else np.array(part, _TYPES[kind])
        found[name], start = array[0] if count == 1 else array.T, start + count
    return found
