"""PDB files. ASE parses an atom's line; its reader of files, like RDKit's, loses atoms or cells."""

import itertools
import re
from collections.abc import Iterable
from functools import partial

import numpy as np

from ..elements import atomic_number, guess_element
from .structures import GUESSED, PARTIAL, Entries, Structure


def pdb_entries(lines: Iterable[str]) -> Entries:
    rows: list[str] = []
    crystal, has_frames = "", False
    for line in map(str.upper, lines):
        if line.startswith(("ATOM", "HETATM")):
            rows.append(line.rstrip())
        elif re.match(r"(END|ENDMDL|MODEL)\b", line):
            if rows:
                yield "", partial(_parse, rows, crystal, [])
            rows, has_frames = [], True
        elif line.startswith("CRYST1"):  # which holds until the next one
            crystal = line
    if rows:
        yield "", partial(_parse, rows, crystal, ["may be cut short: it has no END"] * has_frames)


def _parse(rows: list[str], crystal: str, notes: list[str]) -> Structure:
    from ase.io.proteindatabank import read_atom_line

    z, pos, charge = [], [], 0
    first_locations: dict[str, str] = {}  # of each residue
    for row in rows:
        if len(row) < 54:
            raise ValueError(f"A line is cut short, or not in PDB's columns: '{row}'")
        # Large files number their atoms and residues in ways that ASE refuses.
        atom = read_atom_line(f"HETATM{row[6:22]}    {row[26:]}")
        element, name, location, residue, place, occupancy, *_ = atom
        if location != " " and first_locations.setdefault(row[21:27], location) != location:
            notes.append("atoms at a residue's second or later location left out")
            continue
        if location == " " and 0 < (occupancy or 1) < 0.99:
            raise ValueError(PARTIAL.format(occupancy))
        if (number := atomic_number(element) if element.isalpha() else None) is None:
            # By the standard, only a short name in the first column has an element of two letters.
            number = guess_element(name, residue, organic=len(name) == 4 or not row[12].isalpha())
            notes.append(GUESSED)
        z.append(number)
        pos.append(place)
        charge += int(row[79] + row[78]) if re.match(r"\d[+-]", row[78:]) else 0
    cell, words = _cell(crystal, np.array(pos))
    notes = list(dict.fromkeys(notes + words))
    return Structure.of(z, pos, cell, notes=notes, charge=charge, may_lack_hydrogens=True)


def _cell(crystal: str, pos: np.ndarray) -> tuple[np.ndarray | None, list[str]]:
    """The cell of a CRYST1 line, and notes on it."""
    from ase.geometry import cellpar_to_cell

    spans = itertools.pairwise([6, 15, 24, 33, 40, 47, 54])
    parameters = [float(crystal[start:end]) for start, end in spans if crystal]
    if max(parameters[:3], default=0) <= 1:  # a cube of 1 Å stands for no cell
        return None, []
    if (group := crystal[55:66].strip()) not in ("", "P1", "P 1"):
        return None, [f"read without its cell and the copies that space group {group} makes"]
    cell = cellpar_to_cell(parameters)
    is_wider = np.ptp(pos @ np.linalg.inv(cell), axis=0).max() > 1
    return cell, ["periodic, in a cell that is smaller than it"] if is_wider else []
