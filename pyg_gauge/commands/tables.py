"""Predictions as CSV, with the prediction in the last column."""

import csv
import itertools
import math
import sys
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, TextIO

from ..elements import symbol
from ..models import MeshClassifier, MeshUNet
from ..models.atomistic import AtomisticModel
from ..models.committee import LARGEST_FORCE_SPREAD, largest_force_spread, members_of
from ..models.inference import Inference, Outputs
from ..models.predict import describe_failure, predict
from ..models.quantities import Quantity, quantities_of, why_no_potential
from .mesh_rows import mesh_rows
from .output import as_text

# A row's cells, and the error behind it if there is one.
_Rows = Iterator[tuple[list[Any], str | None]]


def column_names(quantity: Quantity, ending: str = "") -> list[str]:
    """One for each number of the quantity, or one for its class."""
    axes = map("".join, itertools.product("xyz", repeat=quantity.axes))
    return [quantity.name + (f"_{each}" if each else "") + ending for each in axes]


def value_cells(quantity: Quantity, value: Any, mean_error: float | None) -> list[Any]:
    """They are empty for a value of ``None``."""
    if value is None:
        return [""] * 3**quantity.axes
    if quantity.classes:
        return [quantity.classes[value.argmax()]]
    return [_rounded(number, mean_error) for number in value.tolist()]


def spread_cells(quantity: Quantity, value: Any, spread: Any) -> list[Any]:
    """For classes, the spread is that of the chosen one's probability."""
    if quantity.classes:
        return [_rounded(float(spread[value.argmax()]))]
    return value_cells(quantity, spread, None)


def _rounded(value: float, mean_error: float | None = None) -> Any:
    if mean_error:  # down to the error's first digit
        return Decimal(f"{value:.{max(-math.floor(math.log10(mean_error)), 0)}f}")
    # Six decimals, or six digits of a small value.
    return round(value, 6) if abs(value) >= 0.1 else float(f"{value:.6g}")


def _titles(quantities: list[Quantity], ending: str = "") -> list[str]:
    return [
        f"{name} ({quantity.unit})" if quantity.unit else name
        for quantity in quantities
        for name in column_names(quantity, ending)
    ]


def _molecule_rows(model: Any, sources: Iterable[str], for_generated: Any) -> _Rows:
    """A row for each structure, or for each atom if the model has labels for those."""
    first, *others = members_of(model)
    quantities = quantities_of(first)
    per_atom, with_forces = quantities[-1].per_atom, bool(others) and not why_no_potential(first)
    # What is predicted for the whole structure stays last.
    order = sorted(range(len(quantities)), key=lambda number: not quantities[number].per_atom)
    shown = [quantities[number] for number in order]
    titles = ["atom", "element"] * per_atom + [f"{LARGEST_FORCE_SPREAD} (eV/Å)"] * with_forces
    titles += _titles(shown, "_std") * bool(others) + _titles(shown)
    yield ["input", "record", "name", "note", *titles], None

    def cells(found: Outputs, atom: int, mean_error: float | None) -> Iterator[Any]:
        def own(arrays: list[Any]) -> list[Any]:
            return [arrays[n][atom] if quantities[n].per_atom else arrays[n] for n in order]

        values = own(found.values)
        if found.spreads is not None:
            for each in zip(shown, values, own(found.spreads), strict=True):
                yield from spread_cells(*each)
        for quantity, value in zip(shown, values, strict=True):
            yield from value_cells(quantity, value, mean_error)

    predictions = predict(model, sources, for_generated, Inference(with_forces))
    for source, record, found, mean_error in predictions:
        problem = record.error if found is None else found.refusal
        error = problem and describe_failure(source, record, problem)
        note = f"error: {problem}" if problem else "; ".join(record.notes)
        start = [source, record.position, record.name, note]
        if found is None or record.data is None:
            yield [*start, *[""] * len(titles)], error
            continue
        of_forces = [_rounded(largest_force_spread(found.results))] if with_forces else []
        for atom, z in enumerate(record.data.z[: None if per_atom else 1].tolist()):
            row = [
                *start,
                *[atom, symbol(z)] * per_atom,
                *of_forces,
                *cells(found, atom, mean_error),
            ]
            yield row, None if atom else error


def write_predictions(
    model: Any, sources: Iterable[str], stream: TextIO, for_generated: Any = None
) -> int:
    """Write CSV to ``stream``, and return the number of failures. Each keeps a row, empty."""
    if isinstance(members_of(model)[0], AtomisticModel):
        rows = _molecule_rows(model, sources, for_generated)
    elif isinstance(model, MeshClassifier | MeshUNet):
        rows = mesh_rows(model, sources)
    else:
        raise ValueError(f"{type(model).__name__} reads no files. Call it from Python.")
    writer, failures = csv.writer(stream, lineterminator="\n"), 0
    for cells, error in rows:
        writer.writerow(map(as_text, cells))
        if error is not None:
            failures += 1
            print(error, file=sys.stderr)
    return failures
