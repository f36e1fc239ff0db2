"""ASE's ``Atoms``, and the formats that it reads for us."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from torch_geometric.data import Data

from ._structures import Entries, Structure


def from_ase(atoms: Any) -> Data:
    """``z`` and ``pos`` of ASE's ``Atoms``, and ``cell`` and ``pbc`` if it is periodic."""
    return _unlabelled(atoms).to_data()


def _unlabelled(atoms: Any) -> Structure:
    return Structure.of(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)


def labelled(atoms: Any) -> Structure:
    labels = atoms.info | atoms.arrays | getattr(atoms.calc, "results", {})
    for nested in ("key_value_pairs", "data"):  # of a database row
        if isinstance(labels.get(nested), dict):
            labels |= labels.pop(nested)
    del labels["numbers"], labels["positions"]
    return _unlabelled(atoms)._replace(labels=labels)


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
