"""Molecules as users bring them: SMILES, tables of them, and the files of RDKit and ASE."""

import bz2
import gzip
import lzma
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from torch_geometric.data import Data

from .._extras import require
from . import ase_files, pdb, rdkit_files, tables, xyz
from .plausibility import check_entries
from .structures import Entries, Structure
from .text import open_text

_READERS: dict[str, Any] = {
    **dict.fromkeys([".sdf", ".sd", ".mol"], rdkit_files.sdf_entries),
    **dict.fromkeys([".smi", ".smiles"], rdkit_files.smiles_entries),
    **dict.fromkeys([".pdb", ".ent"], pdb.pdb_entries),
    **dict.fromkeys([".csv", ".tsv", ".txt"], tables.text_entries),
    **dict.fromkeys([".xyz", ".extxyz"], xyz.xyz_entries),
    ".xlsx": tables.workbook_entries,
    ".mol2": rdkit_files.mol2_entries,
    ".cif": ase_files.cif_entries,
}
_COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class Record(NamedTuple):
    """One molecule of an input: its ``data``, or the ``error`` that says why there is none."""

    position: int  # counted from 1
    name: str
    data: Data | None = None
    notes: tuple[str, ...] = ()
    error: str | None = None
    labels: Mapping[str, Any] = MappingProxyType({})  # all else that the file says of it
    per_atom: Collection[str] = ()  # the labels that have a row for each atom
    box: Any = None  # the file's cell, if none of its axes is periodic
    formal_charge: float = 0  # the sum over the atoms, in a format that has them


def read_molecules(source: str | Path, strict: bool = True) -> Iterator[Record]:
    """Read a SMILES string or a file, one molecule at a time.

    A record's ``data`` has ``z`` and ``pos`` in Å, and ``cell`` and ``pbc`` if it is periodic.
    Where bonds are known, missing hydrogens and 3D coordinates are built, and ``notes`` say so. A
    molecule that cannot be read keeps its place, as a record with an ``error``.

    Args:
        source: A file that RDKit or ASE reads, a table with a column of SMILES, or a SMILES.
        strict: Refuse a structure that seems to lack hydrogens or to have the wrong units.
            Otherwise that is a note, as suits dimers, radicals and clusters.
    """
    readings = check_entries(entries_of(source), str(source), strict)
    return (_record(position, name, found) for position, (name, found) in enumerate(readings, 1))


def _record(position: int, name: str, found: Structure | str) -> Record:
    if isinstance(found, str):
        return Record(position, name, error=found)
    others = found.labels, found.per_atom, found.box, found.charge
    return Record(position, name, found.to_data(), tuple(found.notes), None, *others)


def _reader(path: Path) -> Any:
    suffix = (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()
    # Programs write their logs to .txt, as spreadsheets do their tables.
    return None if suffix == ".txt" and ase_files.format_of(path) else _READERS.get(suffix)


def is_table(path: Path) -> bool:
    return _reader(path) in (tables.text_entries, tables.workbook_entries)


def entries_of(source: str | Path) -> Entries:
    require("rdkit", "ase")
    path = Path(source)
    if isinstance(source, Path) or _reader(path) or (len(source) < 255 and path.is_file()):
        return _file_entries(path)
    return iter([(source, partial(rdkit_files.from_smiles, source))])


def _file_entries(path: Path) -> Entries:
    reader = _reader(path)
    with _COMPRESSED.get(path.suffix.lower(), open)(path, "rb") as stream:
        try:
            if reader is None:
                yield from ase_files.other_entries(path, stream)
            else:
                yield from reader(stream if path.suffix.lower() == ".xlsx" else open_text(stream))
        except Exception as error:  # the libraries raise many kinds
            raise ValueError(f"Cannot read {path}: {str(error) or 'It is damaged'}") from error
