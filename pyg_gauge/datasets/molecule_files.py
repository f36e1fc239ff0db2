"""Molecules as users bring them: SMILES, tables of them, and the files of RDKit and ASE."""

import bz2
import gzip
import lzma
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from torch_geometric.data import Data

from .._extras import require
from . import _ase_files, _rdkit_files, _xyz_files
from ._plausibility import check_entries
from ._rdkit_molecules import from_smiles
from ._structures import Entries

_READERS = {
    **dict.fromkeys([".sdf", ".sd", ".mol"], _rdkit_files.sdf_entries),
    **dict.fromkeys([".pdb", ".ent"], _rdkit_files.pdb_entries),
    **dict.fromkeys([".smi", ".smiles"], _rdkit_files.smiles_entries),
    **dict.fromkeys([".csv", ".tsv"], _rdkit_files.table_entries),
    **dict.fromkeys([".xyz", ".extxyz"], _xyz_files.xyz_entries),
    ".mol2": _rdkit_files.mol2_entries,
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


def read_molecules(source: str | Path, strict: bool = True) -> Iterator[Record]:
    """Read a SMILES string or a file, one molecule at a time.

    A record's ``data`` has ``z`` and ``pos`` in Å, and ``cell`` and ``pbc`` if it is periodic.
    Where bonds are known, missing hydrogens and 3D coordinates are built, and ``notes`` say so. A
    molecule that cannot be read keeps its place, as a record with an ``error``.

    Args:
        source: A file that RDKit or ASE reads, a CSV file with a column of SMILES, or a SMILES.
        strict: Refuse a structure that seems to lack hydrogens or to have the wrong units.
            Otherwise that is a note, as suits dimers, radicals and clusters.
    """
    readings = check_entries(entries_of(source), str(source), strict)
    return (
        Record(position, name, error=found)
        if isinstance(found, str)
        else Record(position, name, found.to_data(), tuple(found.notes), labels=found.labels)
        for position, (name, found) in enumerate(readings, 1)
    )


def _reader(path: Path) -> Any:
    plain = path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path
    return _READERS.get(plain.suffix.lower())


def is_table(path: Path) -> bool:
    return _reader(path) is _rdkit_files.table_entries


def entries_of(source: str | Path) -> Entries:
    require("rdkit", "ase")
    path = Path(source)
    if (reader := _reader(path)) is not None:
        return _text_entries(path, reader)
    if isinstance(source, Path) or (len(source) < 255 and path.is_file()):
        return _ase_files.other_entries(path)
    return iter([(source, partial(from_smiles, source))])


def _text_entries(path: Path, reader: Any) -> Entries:
    opener = _COMPRESSED.get(path.suffix.lower(), open)
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as lines:
        try:
            yield from reader(_checked(lines, path))
        except (EOFError, lzma.LZMAError) as error:
            raise ValueError(f"{path} is damaged: {error}") from error


def _checked(lines: Iterator[str], path: Path) -> Iterator[str]:
    for line in lines:
        if "\0" in line:
            raise ValueError(f"{path} is UTF-16 or binary. Save it as UTF-8.")
        yield line
