"""Cutting the files that RDKit reads into their records."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from functools import partial

from ._rdkit_molecules import from_mol2_block, from_pdb_block, from_sdf_record, from_smiles
from ._structures import Entries, Structure


def smiles_entries(lines: Iterable[str]) -> Entries:
    for number, line in enumerate(filter(None, map(str.strip, lines))):
        smiles, *name = line.split(maxsplit=1)
        if not (line.startswith("#") or (number == 0 and smiles.lower() == "smiles")):
            yield name[0] if name else smiles, partial(from_smiles, smiles)


def table_entries(lines: Iterable[str]) -> Entries:
    """A header, and then a row for each molecule. Every column becomes a label."""
    lines = itertools.dropwhile(lambda line: not line.strip() or line.startswith("sep="), lines)
    first = next(lines, "")
    delimiter = max(",;\t", key=re.sub(r'"[^"]*"', "", first).count)
    reader = csv.reader(
        itertools.chain([first], lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows = ([cell.strip() for cell in row] for row in reader)
    try:
        header = next(rows, [])
        column = _smiles_column(header)
        if twice := [key for key in header if key and header.count(key) > 1]:
            raise ValueError(f"Two columns are named '{twice[0]}'")
        names = [n for n, key in enumerate(header) if key.lower() in ("name", "id")] + [column]
        for row in filter(any, rows):
            row += [""] * (len(header) - len(row))
            yield row[names[0]], partial(_parse_row, header, row, column)
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} is not valid CSV: {error}") from error


def _smiles_column(header: list[str]) -> int:
    found = [n for n, key in enumerate(header) if key.lower() == "smiles"]
    found = found or [n for n, key in enumerate(header) if "smiles" in key.lower()]
    if len(found) != 1:
        raise ValueError(f"Name one column 'smiles'. The columns are: {', '.join(header)}")
    return found[0]


def _parse_row(header: list[str], row: list[str], column: int) -> Structure:
    if any(row[len(header) :]):
        raise ValueError(f"The row has {len(row)} cells, but the header has {len(header)}")
    labels = {key: cell for key, cell in zip(header, row, strict=False) if key}
    return from_smiles(row[column])._replace(labels=labels)


def _blocks(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    for is_separator, block in itertools.groupby(lines, lambda line: line.startswith(separator)):
        if not is_separator and any(map(str.strip, kept := list(block))):
            yield kept


def sdf_entries(lines: Iterable[str]) -> Entries:
    # Split here: RDKit's supplier swallows the record after a truncated one.
    for block in _blocks(lines, "$$$$"):
        counts = (n for n, line in enumerate(block) if re.search(r"V[23]000\s*$", line))
        block = block[max(next(counts, 3) - 3, 0) :]  # blank lines between records
        yield block[0].strip(), partial(from_sdf_record, "".join(block))


def mol2_entries(lines: Iterable[str]) -> Entries:
    start = "@<TRIPOS>MOLECULE"
    for block in _blocks(itertools.dropwhile(lambda line: start not in line, lines), start):
        text = "".join([start, "\n", *block, "\n"])
        yield block[0].strip(), partial(from_mol2_block, text)


def pdb_entries(lines: Iterable[str]) -> Entries:
    for block in _blocks(map(str.upper, lines), "ENDMDL"):
        if any(line.startswith(("ATOM", "HETATM")) for line in block):
            yield "", partial(from_pdb_block, "".join(block))
