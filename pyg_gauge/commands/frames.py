"""Records as frames of extended XYZ, in which only predictions have ASE's names for results."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, TextIO

import numpy as np

from .._extras import require

require("ase")

from ase import Atoms  # noqa: E402
from ase.calculators.calculator import all_properties  # noqa: E402
from ase.calculators.singlepoint import SinglePointCalculator  # noqa: E402
from ase.io.extxyz import write_xyz  # noqa: E402

from ..datasets import Record  # noqa: E402
from ..datasets._labels import UNIT_KEY  # noqa: E402
from ..models.committee import LARGEST_FORCE_SPREAD, largest_force_spread, spread_keys  # noqa: E402
from ..readers.constraints import MOVE_MASK, as_constraints  # noqa: E402

_OF_THE_FORMAT = "lattice", "cell", "pbc", "properties"
_OF_A_COMMAND = "error", "note", "converged", "steps"
_TAKEN = {
    *all_properties,
    "virial",
    *_OF_THE_FORMAT,
    *_OF_A_COMMAND,
    *spread_keys("energy", "forces", "stress"),
    LARGEST_FORCE_SPREAD,
}


def to_atoms(record: Record) -> Atoms:
    """With the record's own keys and columns. One that could not be read has no atoms."""
    atoms = Atoms()
    if (data := record.data) is not None:
        atoms = Atoms(data.z.numpy(), data.pos.numpy(), cell=record.box)
        if "cell" in data:
            atoms.cell, atoms.pbc = data.cell[0].numpy(), data.pbc[0].numpy()
    for key, value in record.labels.items():
        if isinstance(value, ValueError):  # a label that has no one value
            continue
        if key not in record.per_atom:
            atoms.info[key] = value
        elif key == MOVE_MASK:
            atoms.set_constraint(as_constraints(value))
        else:
            column = np.asarray(value)
            atoms.new_array(key, column if column.ndim == 1 else column.reshape(len(atoms), -1))
    if record.name:
        atoms.info.setdefault("name", record.name)
    return atoms


def write_frame(
    stream: TextIO,
    atoms: Atoms,
    results: Mapping[str, Any],
    keys: Mapping[str, Any],
    columns: Mapping[str, np.ndarray] = MappingProxyType({}),
) -> None:
    """Write ``atoms``, with a calculator's ``results``, the ``keys`` that are set, and ``columns``.

    Whatever the input said under such a name gets the prefix ``input_``.
    """
    frame, taken = atoms.copy(), _TAKEN | {key.lower() for key in (*keys, *columns)}
    for labels in (frame.info, frame.arrays):
        for key in list(labels):
            unit_of = UNIT_KEY.fullmatch(key.lower())
            # A key such as energy_unit would pass for the unit of the predictions.
            if key.lower() in taken or (unit_of and any((unit_of[1] or "") in n for n in taken)):
                labels[_unused(f"input_{key}", labels)] = labels.pop(key)
    pairs = ((_escaped(key), _escaped(value)) for key, value in (frame.info | dict(keys)).items())
    frame.info = {key: value for key, value in pairs if key is not None and value is not None}
    frame.arrays |= columns
    if "forces_std" in results:
        _add_spread(frame, results)
    of_ase = {name: value for name, value in results.items() if name in all_properties}
    frame.calc = SinglePointCalculator(frame, **of_ase)
    write_xyz(stream, frame)


def _add_spread(frame: Atoms, results: Mapping[str, Any]) -> None:
    frame.info |= {
        key: results[key] for key in ("energy_comm", "energy_std", "stress_std") if key in results
    }
    frame.info[LARGEST_FORCE_SPREAD] = largest_force_spread(results)
    frame.new_array("forces_std", results["forces_std"])


def _escaped(value: Any) -> Any:
    """ASE would write line breaks, backslashes and empty text in ways that it cannot read."""
    if not isinstance(value, str):
        return value
    return " ".join(value.split()).replace("\\", "\\\\") or None


def _unused(key: str, labels: Mapping[str, Any]) -> str:
    while key in labels:
        key = f"input_{key}"
    return key
