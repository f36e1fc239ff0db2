"""Predictions as CSV, with the prediction in the last column."""

import csv
import itertools
import math
import sys
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, TextIO

import numpy as np

from .mesh import MeshClassifier, MeshUNet
from .mesh_predictions import mesh_rows
from .molecule_net import MoleculeNet
from .predict import predict

# A row's cells, and the error behind it if there is one.
_Rows = Iterator[tuple[list[Any], str | None]]


def _molecule_rows(model: Any, sources: Iterable[str], for_generated: Any) -> _Rows:
    info = getattr(model, "info", {})
    if isinstance(model.readout, str):
        axes = {"vector": 1, "tensor": 2}.get(model.readout, 0)
        name = info.get("target", "prediction")
        suffixes = map("".join, itertools.product("xyz", repeat=axes))
        targets = [info | {"target": f"{name}_{each}" if axes else name} for each in suffixes]
    else:
        unnamed = [{"target": f"prediction_{n}"} for n in range(len(model.readouts))]
        targets = info.get("targets", unnamed)
    titles = [each["target"] + (f" ({each['unit']})" if "unit" in each else "") for each in targets]
    yield ["input", "record", "name", "note", *titles], None
    for source, record, value, mean_error in predict(model, sources, for_generated):
        start = [source, record.position, record.name]
        if value is None:
            name = f" ({record.name})" if record.name not in ("", source) else ""
            error = f"{source}, record {record.position}{name}: {record.error}"
            yield [*start, f"error: {record.error}", *[""] * len(titles)], error
        else:
            outputs = iter(np.ravel(value).tolist())
            cells = [_cell(target, outputs, mean_error) for target in targets]
            yield [*start, "; ".join(record.notes), *cells], None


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
    if not isinstance(model, MoleculeNet | MeshClassifier | MeshUNet):
        raise ValueError(f"{type(model).__name__} reads no files. Call it from Python.")
    if isinstance(model, MoleculeNet):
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
