"""``pyg-gauge predict``."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ..models.atomistic import AtomisticModel
from ..models.committee import members_of
from ..models.evaluator import open_model
from ..models.gridded.base import GriddedModel
from ..models.inference import Inference, Outputs
from ..models.predict import predict, twin_for_generated
from ..models.quantities import Quantity, quantities_of, why_no_potential
from ..models.saved import load_pretrained
from ..readers.archive import NETCDF_SUFFIXES
from .arguments import refuse_for_other_models
from .grids import write_netcdf
from .output import XYZ_SUFFIXES, check_output, open_output, report
from .tables import column_names, spread_cells, value_cells, write_predictions

_TEXT_SUFFIXES = ".csv", *XYZ_SUFFIXES


def run(
    names: list[str],
    head: str | None,
    device: str,
    inputs: Sequence[str],
    output: Path | None,
    steps: int | None = None,
    dates: Sequence[str] | None = None,
) -> int:
    """Return the number of failures. Several ``names`` are a committee."""
    if output is not None:  # before a large model is loaded
        check_output(output, (*_TEXT_SUFFIXES, *NETCDF_SUFFIXES), [*inputs, *names])
    model, twin = _load(names, head, device)
    if isinstance(model, GriddedModel):
        write_netcdf(model, inputs, output, steps, dates)
        return 0
    refuse_for_other_models({"steps": steps, "dates": dates})
    if output is None:
        return write_predictions(model, inputs, sys.stdout, twin)
    with open_output(output, _TEXT_SUFFIXES, [*inputs, *names]) as stream:
        write = write_predictions if output.suffix.lower() == ".csv" else _write_frames
        return write(model, inputs, stream, twin)


def _load(names: list[str], head: str | None, device: str) -> tuple[Any, Any]:
    """The model, and its twin for generated geometries if it has one."""
    if names:
        return (model := open_model(names, head, device)), twin_for_generated(names, model)
    if head is not None:
        raise ValueError("--head chooses within the file that --model names")
    model, twin = (load_pretrained(name) for name in ("qm9-U0", "qm9-U0-rdkit"))
    return open_model(model, device=device), open_model(twin, device=device)


def _write_frames(model: Any, inputs: Sequence[str], stream: TextIO, twin: Any) -> int:
    from .frames import to_atoms, write_frame

    if not isinstance(first := members_of(model)[0], AtomisticModel):
        raise ValueError(f"Extended XYZ is for models of atoms, not {type(model).__name__}")
    quantities, failures = quantities_of(first), 0
    inference = Inference(forces=why_no_potential(first) is None)
    for source, record, found, mean_error in predict(model, inputs, twin, inference):
        error = record.error if found is None else found.refusal
        if error is not None:
            failures += 1
            report(source, record, error)
        keys, atoms = {"error": error, "note": "; ".join(record.notes)}, to_atoms(record)
        if found is None:
            write_frame(stream, atoms, {}, keys)
        else:
            keys |= _keys(quantities, found, mean_error)
            write_frame(stream, atoms, found.results, keys, _columns(quantities, found))
    return failures


def _keys(quantities: list[Quantity], found: Outputs, mean_error: float | None) -> dict[str, Any]:
    """The predictions for the whole structure, but for a potential's energy, which is a result."""
    keys: dict[str, Any] = {}
    for number in range(bool(found.results), len(quantities)):
        if (quantity := quantities[number]).per_atom:
            continue
        names, value = (
            [_key(name, quantity) for name in column_names(quantity)],
            found.values[number],
        )
        keys |= zip(names, value_cells(quantity, value, mean_error), strict=True)
        if found.spreads is not None:
            cells = spread_cells(quantity, value, found.spreads[number])
            keys |= zip(column_names(quantity, "_std"), cells, strict=True)
    return {key: _plain(cell) for key, cell in keys.items()}


def _columns(quantities: list[Quantity], found: Outputs) -> dict[str, np.ndarray]:
    """The predictions for each atom."""
    return {
        quantity.result_name + ending: each if quantity.axes else each[:, 0]
        for ending, arrays in (("", found.values), ("_std", found.spreads or ()))
        for quantity, each in zip(quantities, arrays, strict=False)
        if quantity.per_atom
    }


def _key(name: str, quantity: Quantity) -> str:
    """ASE would read a target such as ``dipole`` or ``stress`` as its own result of that name."""
    from ase.calculators.calculator import all_properties

    is_energy = name == "energy" and quantity.is_energy
    return f"predicted_{name}" if name in all_properties and not is_energy else name


def _plain(cell: Any) -> Any:
    return cell if isinstance(cell, str) else np.float64(cell)
