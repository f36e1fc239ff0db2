"""Molecules as users bring them: SMILES, SDF, PDB and XYZ."""

import io
import itertools
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from .._extras import require
from . import _structures


class Record(NamedTuple):
    """One molecule of an input: its ``data``, or the ``error`` that says why there is none."""

    position: int  # counted from 1
    name: str
    data: Data | None = None
    notes: tuple[str, ...] = ()
    error: str | None = None


# A name, and a function that parses the molecule or raises ValueError.
_Entries = Iterator[tuple[str, Callable[[], tuple[Data, list[str]]]]]


def read_molecules(source: str | Path) -> Iterator[Record]:
    """Read a SMILES string, or a file of ``.sdf``, ``.mol``, ``.pdb``, ``.xyz`` or ``.smi``.

    A record's ``data`` has ``z`` and ``pos`` in Å, and ``cell`` and ``pbc`` if it is periodic.
    Where bonds are known, missing hydrogens and 3D coordinates are built, and ``notes`` say so. A
    molecule that cannot be read keeps its place, as a record with an ``error``.
    """
    require("rdkit", "ase")
    path = Path(source)
    reader = _READERS.get(path.suffix.lower())
    if reader is not None:
        entries = reader(path.read_text(encoding="utf-8-sig", errors="replace"))
    elif isinstance(source, Path) or (len(source) < 255 and path.is_file()):
        raise ValueError(f"Cannot read {source}: the known endings are {', '.join(_READERS)}")
    else:
        entries = iter([(source, partial(_structures.from_smiles, source))])
    position = 0
    for position, (name, parse) in enumerate(entries, 1):
        try:
            data, notes = parse()
            yield Record(position, name, data, (*notes, *_structures.check_geometry(data)))
        except ValueError as error:
            yield Record(position, name, error=str(error))
    if position == 0:
        raise ValueError(f"{source} holds no molecules")


def _smiles_entries(text: str) -> _Entries:
    for number, line in enumerate(filter(None, map(str.strip, text.splitlines()))):
        smiles, *name = line.split(maxsplit=1)
        if not (line.startswith("#") or (number == 0 and smiles.lower() == "smiles")):
            yield name[0] if name else smiles, partial(_structures.from_smiles, smiles)


def _sdf_entries(text: str) -> _Entries:
    # Split here: RDKit's supplier swallows the record after a truncated one.
    for block in re.split(r"^\$\$\$\$.*\n?", text, flags=re.MULTILINE):
        if block.strip():
            lines = block.split("\n")
            counts = (n for n, line in enumerate(lines) if re.search(r"V[23]000\s*$", line))
            lines = lines[max(next(counts, 3) - 3, 0) :]  # blank lines between records
            yield lines[0].strip(), partial(_structures.from_mol_block, "\n".join(lines))


def _pdb_entries(text: str) -> _Entries:
    for block in re.split(r"^ENDMDL.*", text.upper(), flags=re.MULTILINE):
        if re.search(r"^(ATOM|HETATM)", block, flags=re.MULTILINE):
            yield "", partial(_structures.from_pdb_block, block)


def _xyz_entries(text: str) -> _Entries:
    # Split here: ASE stops without a word at a blank line between frames.
    lines = text.split("\n")
    start = 0
    while start < len(lines):
        if not lines[start].strip():
            start += 1
            continue
        stop = start + 1 + lines[start].strip().isdecimal()
        while stop < len(lines) and not lines[stop].strip().isdecimal():
            stop += 1
        frame = [line.strip() for line in lines[start:stop]]
        comment = "".join(frame[1:2])
        yield "" if "=" in comment else comment, partial(_parse_xyz, frame)
        start = stop


def _parse_xyz(frame: list[str]) -> tuple[Data, list[str]]:
    import ase.io
    from ase.data import chemical_symbols

    if not frame[0].isdecimal():
        raise ValueError(f"Expected the number of atoms, but found '{frame[0][:40]}'")
    comment, rows = "".join(frame[1:2]), [line.split() for line in frame[2:] if line]
    if len(rows) != int(frame[0]) or not rows:
        raise ValueError(f"The frame announces {frame[0]} atoms, but has {len(rows)} atom lines")
    extended = re.search(r"\b(Properties|Lattice)\s*=", comment, flags=re.IGNORECASE)
    for key in ("Properties", "Lattice", "pbc"):
        comment = re.sub(rf"\b{key}(?=\s*=)", key, comment, flags=re.IGNORECASE)
    if "Properties" not in comment or re.search(r"Properties=\W*species", comment):
        for row in rows:
            if row[0].isdecimal() and 0 < int(row[0]) < len(chemical_symbols):
                row[0] = chemical_symbols[int(row[0])]
            if row[0].capitalize() not in chemical_symbols[1:]:
                raise ValueError(f"Unknown element '{row[0]}'")
    text = "\n".join(itertools.chain([frame[0], comment if extended else ""], map(" ".join, rows)))
    try:
        atoms: Any = ase.io.read(io.StringIO(text + "\n"), format="extxyz")
    except Exception as error:  # ASE raises many kinds
        raise ValueError(f"Cannot read the atoms: {error}") from error
    data = Data(z=torch.tensor(atoms.numbers), pos=torch.tensor(atoms.positions))
    if atoms.pbc.any():
        data.cell, data.pbc = (
            torch.tensor(np.array(atoms.cell))[None],
            torch.tensor(atoms.pbc)[None],
        )
    return data, []


_READERS = {
    ".sdf": _sdf_entries,
    ".mol": _sdf_entries,
    ".pdb": _pdb_entries,
    ".xyz": _xyz_entries,
    ".extxyz": _xyz_entries,
    ".smi": _smiles_entries,
}
