"""XYZ and extended XYZ.

ASE parses columns and values. Frames and keys are cut here, since ASE stops at a blank line,
keeps the last of two equal keys, and knows no units.
"""

import io
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from ..elements import atomic_number, guess_element
from . import constraints
from .labels import UNIT
from .structures import GUESSED, Entries, Structure, gather

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_VALUE = rf"{_QUOTED}|{{[^}}]*}}|\[[^=]*\]|[^\s;]*"
_PAIR = re.compile(
    rf'({_QUOTED}|\b\w[^\s="]{{0,99}})\s*=(?:\s+(?!\S+=))?({_VALUE})(\s+{UNIT}(?!\s*=))?'
)
_COLON_PAIR = re.compile(rf"\b(\w+):\s*([-+]?[\d.][^\s,;]*)(\s+{UNIT})?")
_FRAME_KEYS = "properties", "lattice", "cell", "pbc"
_ATOM = re.compile(r"\w+(\s+[-+]?[\d.]+\S*){3}")


def xyz_entries(lines: Iterable[str]) -> Entries:
    frame: list[str] = []
    for line in map(str.strip, lines):
        is_comment = len(frame) == 1 and frame[0].isdecimal()
        if line.isdecimal() and frame and not is_comment:
            yield _entry(*frame)
            frame = []
        if line or is_comment:
            frame.append(line)
    if frame:
        yield _entry(*frame)


def _entry(count: str, comment: str = "", *rows: str) -> Any:
    return "" if "=" in comment else comment, partial(_parse, count, comment, rows)


def _parse(count: str, comment: str, lines: tuple[str, ...]) -> Structure:
    if not count.isdecimal():
        raise ValueError(f"Expected the number of atoms, but found '{count[:40]}'")
    vectors = [line.split()[1:] for line in lines if line.upper().startswith("VEC")]
    rows = [line for line in lines if not line.upper().startswith("VEC")]
    # QM9's files go on with frequencies and identifiers.
    rows = rows[: int(count)] + list(filter(_ATOM.match, rows[int(count) :]))
    if len(rows) != int(count) or not rows:
        raise ValueError(f"The frame announces {count} atoms, but has {len(rows)} atom lines")
    header = _header(comment)
    if repeated := [header[key] for key in _FRAME_KEYS if isinstance(header.get(key), ValueError)]:
        raise repeated[0]
    columns = _columns(rows, header.pop("properties", "species:S:1:pos:R:3"))
    names = [str(name) for name in columns.pop("element")]
    z, pos, notes = list(map(atomic_number, names)), columns.pop("positions"), []
    if None in z:
        z, notes = list(map(guess_element, names)), [GUESSED]
    fields = {"notes": notes, "per_atom": columns.keys() - header.keys()}
    return Structure.of(z, pos, *_cell(header, vectors), labels=columns | header, **fields)


def _header(comment: str) -> dict[str, Any]:
    """The comment's keys. Those that describe the frame itself are in lower case."""
    from ase.io.extxyz import key_val_str_to_dict

    pairs = []
    for key, text, unit in _PAIR.findall(comment) or _COLON_PAIR.findall(comment):
        if key.lower() == "energy" and "xtb:" in comment.lower():
            unit = " hartree"
        flat = f"[{re.sub(r'[][]', ' ', text)}]" if text.startswith("[") else text
        value = key_val_str_to_dict(f"value={flat}")["value"]
        if key in ("stress", "virial") and np.size(value) == 9:  # which come column by column
            value = np.reshape(value, (3, 3)).T
        key = key.lower() if key.lower() in _FRAME_KEYS else key
        words = text.strip("\"'")
        pairs.append((key.strip("\"'"), words + unit if unit or not words else value))
    return gather(pairs)


def _cell(header: dict[str, Any], vectors: list[list[str]]) -> tuple[np.ndarray, list[bool]]:
    """The cell and its periodic axes, which are taken out of the header."""
    key = "cell" if "lattice" not in header and np.size(header.get("cell", 0)) > 1 else "lattice"
    cell = np.array(header.pop(key, vectors), float).ravel()
    pbc = [axis < len(cell) / 3 for axis in range(3)]
    if "pbc" in header:
        flags = re.findall(r"\b[tf01]", str(header.pop("pbc")).lower())
        pbc = [flag in "t1" for flag in flags]
    if len(pbc) not in (1, 3) or (any(pbc) and len(cell) != 3 * (len(vectors) or 3)):
        raise ValueError("A cell needs nine numbers as 'Lattice', and three of T or F as 'pbc'")
    return np.r_[cell, np.zeros(9)][:9], pbc


def _columns(rows: list[str], properties: str) -> dict[str, np.ndarray]:
    from ase.io.extxyz import read_xyz

    # Under another name, ASE leaves the elements as they are written.
    layout = re.sub(r"(?i)\b(species:S|Z:I):", "element:S:", properties, count=1)
    layout = re.sub(r"(?i)\bpos(itions)?:R:", "pos:R:", layout)
    layout = re.sub(r":[risl]:\d", lambda found: found[0].upper(), layout)
    if not {"element", "pos"} <= set(layout.split(":")):
        raise ValueError("'Properties' must name the columns 'species' and 'pos'")
    shortest = min(map(str.split, rows), key=len)
    if len(shortest) < sum(map(int, layout.split(":")[2::3])):
        raise ValueError(f"The line '{' '.join(shortest)}' has too few columns for {properties}")
    text = "\n".join([str(len(rows)), "comment", *rows]).replace("*^", "e")  # QM9's exponent
    atoms = next(read_xyz(io.StringIO(text), properties_parser=lambda _: {"Properties": layout}))
    del atoms.arrays["numbers"]
    return atoms.arrays | getattr(atoms.calc, "results", {}) | constraints.as_labels(atoms)
