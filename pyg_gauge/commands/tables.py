"""Predictions as CSV, with the prediction in the last column."""

import csv
import itertools
import math
import sys
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, TextIO

import numpy as np

from ..models import MeshClassifier, MeshUNet
from ..models.atomistic import AtomisticModel
from ..models.predict import predict
from .mesh_rows import mesh_rows
from .output import describe_failure

# A row's cells, and the error behind it if there is one.
_Rows = Iterator[tuple[list[Any], str | None]]


def columns_of(model: Any) -> list[dict[str, Any]]:
    """Each prediction's name as ``target``, and its ``unit`` or ``classes`` if it has them."""
    info, readout = getattr(model, "info", {}), getattr(model, "readout", None)
    if isinstance(readout, list):
        return info.get("targets", [{"target": f"prediction_{n}"} for n in range(len(readout))])
    axes = 2 if readout == "tensor" else int(readout == "vector")
    name = info.get("target", "prediction")
    suffixes = map("".join, itertools.product("xyz", repeat=axes))
    return [info | {"target": f"{name}_{each}" if axes else name} for each in suffixes]


def cells_of(columns: list[dict[str, Any]], value: Any, mean_error: float | None) -> list[Any]:
    outputs = iter(np.ravel(value).tolist())
    return [_cell(column, outputs, mean_error) for column in columns]


def _molecule_rows(model: Any, sources: Iterable[str], for_generated: Any) -> _Rows:
    columns = columns_of(model)
    titles = [each["target"] + (f" ({each['unit']})" if "unit" in each else "") for each in columns]
    yield ["input", "record", "name", "note", *titles], None
    for source, record, value, mean_error in predict(model, sources, for_generated):
        start = [source, record.position, record.name]
        if value is None:
            error = describe_failure(source, record, record.error)
            yield [*start, f"error: {record.error}", *[""] * len(titles)], error
        else:
            yield [*start, "; ".join(record.notes), *cells_of(columns, value, mean_error)], None


def _cell(target: dict[str, Any], outputs: Iterator[float], mean_error: float | None) -> Any:
    if "classes" in target:
        return target["classes"][np.argmax([next(outputs) for _ in target["classes"]])]
    value = next(outputs)
    if mean_error:  # down to the error's first digit
        return Decimal(f"{value:.{max(-math.floor(math.log10(mean_error)), 0)}f}")
    # Six decimals, or six digits of a small value.
    return round(value, 6) if abs(value) >= 0.1 else float(f"{value:.6g}")


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a cell as a formula. A whole number is none."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky and not cell.removeprefix("-").isdecimal() else cell


def write_predictions(
    model: Any, sources: Iterable[str], stream: TextIO, for_generated: Any = None
) -> int:
    """Write CSV to ``stream``, and return the number of failures. Each keeps a row, empty."""
    if not isinstance(model, AtomisticModel | MeshClassifier | MeshUNet):
        raise ValueError(f"{type(model).__name__} reads no files. Call it from Python.")
    if isinstance(model, AtomisticModel):
        rows = _molecule_rows(model, sources, for_generated)
    else:
        rows = mesh_rows(model, sources)
    writer, failures = csv.writer(stream, lineterminator="\n"), 0
    for cells, error in rows:
        writer.writerow(map(_as_text, cells))
        if error is not None:
            failures += 1
            print(error, file=sys.stderr)
    return failures
