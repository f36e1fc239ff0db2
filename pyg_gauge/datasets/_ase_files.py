"""XYZ, and every other format that ASE reads."""

import io
import re
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Data

from ._structures import Entries, Structure


def from_ase(atoms: Any) -> Data:
    """``z`` and ``pos`` of ASE's ``Atoms``, and ``cell`` and ``pbc`` if it is periodic."""
    data = Data(z=torch.tensor(atoms.numbers), pos=torch.tensor(atoms.positions))
    if atoms.pbc.any():
        data.cell, data.pbc = torch.tensor(atoms.cell.array)[None], torch.tensor(atoms.pbc)[None]
    return data


def labelled(atoms: Any) -> Structure:
    if not len(atoms):
        raise ValueError("The structure has no atoms")
    labels = atoms.info | atoms.arrays | getattr(atoms.calc, "results", {})
    for nested in ("key_value_pairs", "data"):  # of a database row
        if isinstance(labels.get(nested), dict):
            labels |= labels.pop(nested)
    del labels["numbers"], labels["positions"]
    return Structure(from_ase(atoms), [], labels)


def xyz_entries(lines: Iterable[str]) -> Entries:
    # Split here: ASE stops without a word at a blank line between frames.
    def entry(frame: list[str]) -> Any:
        comment = "".join(frame[1:2])
        return "" if "=" in comment else comment, partial(_parse_xyz, frame)

    frame: list[str] = []
    for line in map(str.strip, lines):
        is_comment = len(frame) == 1 and frame[0].isdecimal()
        if frame and line.isdecimal() and not is_comment:
            yield entry(frame)
            frame = []
        if line or frame:
            frame.append(line)
    if frame:
        yield entry(frame)


def _in_usual_case(comment: str) -> str:
    """ASE takes the words of an extended header in one letter case only."""
    for key in ("Properties", "Lattice", "pbc"):
        comment = re.sub(rf"\b{key}\s*=\s*", f"{key}=", comment, flags=re.IGNORECASE)
    for column in ("species:S:1", "pos:R:3", "Z:I:1"):
        comment = re.sub(rf"\b{column}", column, comment, flags=re.IGNORECASE)
    return re.sub(r':[sril]:\d|(?<=pbc=)"[^"]*"', lambda found: found[0].upper(), comment)


def _parse_xyz(frame: list[str]) -> Structure:
    import ase.io
    from ase.data import chemical_symbols

    if not frame[0].isdecimal():
        raise ValueError(f"Expected the number of atoms, but found '{frame[0][:40]}'")
    comment, rows = "".join(frame[1:2]), [line.split() for line in frame[2:] if line]
    if len(rows) != int(frame[0]) or not rows:
        raise ValueError(f"The frame announces {frame[0]} atoms, but has {len(rows)} atom lines")
    extended = re.search(r"\b(Properties|Lattice)\s*=", comment, flags=re.IGNORECASE)
    header = _in_usual_case(comment) if extended else ""
    if "Properties" not in header or re.search(r"Properties=\W*species", header):
        for row in rows:
            if row[0].isdecimal() and 0 < int(row[0]) < len(chemical_symbols):
                row[0] = chemical_symbols[int(row[0])]
            if row[0].capitalize() not in chemical_symbols[1:]:
                raise ValueError(f"Unknown element '{row[0]}'")
    text = "\n".join([frame[0], header, *map(" ".join, rows), ""])
    try:
        structure = labelled(ase.io.read(io.StringIO(text), format="extxyz", parallel=False))
    except Exception as error:  # ASE raises many kinds
        raise ValueError(f"Cannot read the atoms: {error}") from error
    if not extended:
        pairs = re.findall(r'([\w-]+)\s*=\s*("[^"]*"|[^\s"]+)', comment)
        structure.labels.update((key, value.strip('"')) for key, value in pairs)
    return structure


def other_entries(path: Path) -> Entries:
    import ase.db
    import ase.io
    from ase.io.formats import filetype, get_compression, ioformats

    name = str(path.resolve())  # ASE takes some relative names for the addresses of databases
    try:
        kind = ioformats[filetype(name)]
    except (ase.io.formats.UnknownFileTypeError, KeyError) as error:
        raise ValueError(f"Neither RDKit nor ASE knows the format of {path}") from error
    is_text = not kind.isbinary or kind.name == "cif"  # whose reader takes both
    as_text = kind.acceptsfd and is_text and get_compression(name)[1] is None
    options = {"format": kind.name, "parallel": False, "do_not_split_by_at_sign": True}
    with (
        open(name, encoding="utf-8-sig", errors="replace")
        if as_text
        else nullcontext(name) as source
    ):
        try:
            if kind.name == "db":  # whose keys ase.io drops
                rows = ase.db.connect(name, serial=True).select()
                images = (row.toatoms(add_additional_information=True) for row in rows)
            else:
                images = ase.io.iread(source, ":", **options)  # type: ignore[arg-type, assignment]
            for atoms in images:
                yield "", partial(labelled, atoms)
        except Exception as error:
            raise ValueError(f"Cannot read {path} as {kind.description}: {error!r}") from error
