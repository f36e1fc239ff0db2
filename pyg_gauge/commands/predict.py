"""``pyg-gauge predict``."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from torch_geometric.data import Data

from ..kernels import usable_device
from ..models.atomistic import AtomisticModel
from ..models.evaluator import Configuration, Evaluator, why_no_potential
from ..models.predict import outputs, predict
from ..models.saved import load_for_generated, load_model, load_pretrained
from .output import XYZ_SUFFIXES, open_output, report
from .tables import cells_of, columns_of, write_predictions


def run(
    name: str | None, head: str | None, device: str, inputs: Sequence[str], output: Path | None
) -> int:
    """Return the number of failures."""
    if output is None:
        model, twin = _load(name, head, device)
        return write_predictions(model, inputs, sys.stdout, twin)
    with open_output(output, (".csv", *XYZ_SUFFIXES), [*inputs, name or ""]) as stream:
        model, twin = _load(name, head, device)
        write = write_predictions if output.suffix.lower() == ".csv" else _write_frames
        return write(model, inputs, stream, twin)


def _load(name: str | None, head: str | None, device: str) -> tuple[Any, Any]:
    """The model, and its twin for generated geometries if it has one."""
    target = usable_device(device)
    if name is None and head is not None:
        raise ValueError("--head chooses within the file that --model names")
    if name is None:
        model, twin = load_pretrained(), load_pretrained("qm9-U0-rdkit")
    else:
        model, twin = load_model(name, head), load_for_generated(name)
    return model.to(target), twin and twin.to(target)


def _write_frames(model: Any, inputs: Sequence[str], stream: TextIO, twin: Any) -> int:
    from .frames import to_atoms, write_frame

    if not isinstance(model, AtomisticModel):
        raise ValueError(f"Extended XYZ is for models of atoms, not {type(model).__name__}")
    evaluator = None if why_no_potential(model) else Evaluator(model)
    columns, failures = columns_of(model), 0

    def evaluate(net: Any, molecules: list[Data]) -> list[Any]:
        """Each structure's outputs, and its results for a calculator."""
        if evaluator is None:
            return [(each, {}) for each in outputs(net, molecules)]
        structures = list(map(Configuration.of_data, molecules))
        found = evaluator(structures)
        values = outputs(net, molecules) if columns[1:] else [each.energy for each in found]
        return [(v, f.results(s)) for v, f, s in zip(values, found, structures, strict=True)]

    for source, record, value, mean_error in predict(model, inputs, twin, evaluate):
        keys, results = {"error": record.error, "note": "; ".join(record.notes)}, {}
        if value is None:
            failures += 1
            report(source, record, record.error or "")
        else:
            cells, results = cells_of(columns, value[0], mean_error), value[1]
            named = [(_key(column), cell) for column, cell in zip(columns, cells, strict=True)]
            keys |= {key: _plain(cell) for key, cell in named[bool(results) :]}
        write_frame(stream, to_atoms(record), results, keys)
    return failures


def _key(column: dict[str, Any]) -> str:
    """ASE would read a target such as ``dipole`` or ``stress`` as its own result of that name."""
    from ase.calculators.calculator import all_properties

    name = column["target"]
    is_energy = name == "energy" and column.get("unit") == "eV"
    return f"predicted_{name}" if name in all_properties and not is_energy else name


def _plain(cell: Any) -> Any:
    return cell if isinstance(cell, str) else np.float64(cell)
