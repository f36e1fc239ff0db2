"""ASE's ``Atoms``, and the formats that it reads for us."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from torch_geometric.data import Data

from ..elements import guess_element, symbol
from . import constraints
from .structures import GUESSED, PARTIAL, Entries, Structure
from .text import open_text


def from_ase(atoms: Any) -> Data:
    """``z`` and ``pos`` of ASE's ``Atoms``, and ``cell`` and ``pbc`` if it is periodic."""
    return Structure.of(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc).to_data()


def labelled(atoms: Any, *notes: str) -> Structure:
    from ase.calculators.calculator import compare_atoms
    from ase.io.extxyz import per_atom_properties

    if np.array_equal(atoms.arrays.get("type"), atoms.numbers):  # as ASE reads LAMMPS's files
        notes = *notes, "the numbers of atom types are taken for atomic numbers"
    labels, results = atoms.info | atoms.arrays, getattr(atoms.calc, "results", {})
    computed = getattr(atoms.calc, "atoms", None) or atoms
    if {"numbers", "positions", "cell"} & set(compare_atoms(computed, atoms, tol=1e-8)):
        stale = ValueError("Its calculator holds the results of other atoms. Give each its own.")
        results = dict.fromkeys(results.keys() - labels.keys(), stale)
    labels |= results | (fixed := constraints.as_labels(atoms))
    for nested in ("key_value_pairs", "data"):  # of a database row
        if isinstance(labels.get(nested), dict):
            labels |= labels.pop(nested)
    z, pos = labels.pop("numbers"), labels.pop("positions")
    per_atom = atoms.arrays.keys() | fixed.keys() | results.keys() & per_atom_properties
    return Structure.of(
        z, pos, atoms.cell.array, atoms.pbc, notes=list(notes), labels=labels, per_atom=per_atom
    )


def cif_entries(text: IO[str]) -> Entries:
    from ase.io.cif import parse_cif

    for block in parse_cif(text):
        if any(tag.startswith("_atom_site_") for tag in block):
            yield block.name, partial(_from_cif, block)


def _from_cif(block: Any) -> Structure:
    """ASE alone would take the commoner element of a shared site, and ``CL`` for carbon."""
    for share in np.ravel(block.get("_atom_site_occupancy", 1)):
        if share not in (".", "?") and float(share) < 0.99:
            raise ValueError(PARTIAL.format(share))
    types = [name.capitalize() for name in block.get("_atom_site_type_symbol", [])]
    symbols = [symbol(guess_element(name)) for name in types or block["_atom_site_label"]]
    block = type(block)(block.name, {**block, "_atom_site_type_symbol": symbols})
    atoms = block.get_atoms(fractional_occupancies=False)
    if set(symbols) != set(atoms.symbols):
        raise ValueError("Two elements share a site, each with full occupancy")
    return labelled(atoms) if types else labelled(atoms, GUESSED)


def format_of(path: Path) -> Any:
    """ASE's description of the file's format, or ``None``."""
    from ase.io.formats import UnknownFileTypeError, filetype, ioformats

    with suppress(UnknownFileTypeError):
        # ASE takes some relative names for the addresses of databases.
        return ioformats.get(filetype(str(path.resolve())))


def other_entries(path: Path, stream: IO[bytes]) -> Entries:
    import ase.db
    import ase.io

    if (kind := format_of(path)) is None:
        raise ValueError("Neither RDKit nor ASE knows the format")
    source: Any = open_text(stream) if kind.acceptsfd and not kind.isbinary else str(path.resolve())
    if kind.name == "db":  # whose keys ase.io drops
        rows = ase.db.connect(source, serial=True).select()
        images: Any = (row.toatoms(add_additional_information=True) for row in rows)
    else:
        images = ase.io.iread(source, ":", kind.name, parallel=False, do_not_split_by_at_sign=True)
    for atoms in images:
        yield "", partial(labelled, atoms, *[GUESSED] * (kind.name in ("gromacs", "gromos")))
