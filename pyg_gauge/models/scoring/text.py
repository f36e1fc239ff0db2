"""A report as tables for a terminal."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

_Row = dict[str, Any]
_TITLES = {"mae": "MAE", "rmse": "RMSE"}
_SCORE_COLUMNS = "label", "group", "records", "missing", "mae", "rmse", "accuracy", "spread", "unit"
_MISS_COLUMNS = "file", "record", "name", "group", "error", "unit", "expected", "predicted"


def report_text(report: dict[str, Any]) -> str:
    """From ``Report.as_dict``."""
    parts = ["\n".join(report["remarks"])]
    for file, scores in groupby(report["scores"], lambda score: score["file"]):
        parts.append(table(file or "All files", list(_by_label(list(scores))), _SCORE_COLUMNS))
    has_several_files = report["scores"] and report["scores"][-1]["file"] is None
    columns = _MISS_COLUMNS if has_several_files else _MISS_COLUMNS[1:]
    for label, misses in report["worst"].items():
        if misses:
            rows = [miss | _values(miss) for miss in misses]
            parts.append(table(f"Worst records: {label}", rows, columns))
    if failures := len(report["failures"]):
        parts.append(f"Failures, which these figures leave out: {failures:,}")
    return "\n\n".join(filter(None, parts))


def _by_label(scores: list[_Row]) -> Iterator[_Row]:
    """Each label's row for the whole file, and then those of its groups."""
    groups = {score["group"] for score in scores} - {None}
    for whole in (score for score in scores if score["group"] is None):
        if len(groups) < 2:
            yield whole | {"group": min(groups, default=None)}
            continue
        yield whole | {"group": "all"}
        for score in scores:
            if score["group"] and score["label"] == whole["label"]:
                yield score | {"label": None}


def _values(miss: _Row) -> _Row:
    """A total energy needs more digits than an error, and one wrong class needs no error."""
    pair = {key: miss[key] for key in ("expected", "predicted")}
    if isinstance(miss["expected"], float):
        return {key: _Number(f"{value:.8g}") for key, value in pair.items()}
    return {"error": None, "unit": None} if isinstance(miss["expected"], str) else {}


class _Number(str):
    """Text that is aligned as numbers are."""


def table(heading: str, rows: list[_Row], keys: tuple[str, ...]) -> str:
    """Columns that would say nothing are left out."""
    columns = []
    for key in keys:
        values = [row[key] for row in rows]
        if all(each in (None, "") for each in values) or (key == "missing" and not any(values)):
            continue
        cells = [_TITLES.get(key, key), *map(_cell, values)]
        is_numeric = any(isinstance(each, int | float | _Number) for each in values)
        align, width = str.rjust if is_numeric else str.ljust, max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    lines = ("  ".join(["", *cells]).rstrip() for cells in zip(*columns, strict=True))
    return "\n".join([heading, *lines])


def _cell(value: Any) -> str:
    if isinstance(value, float):
        if value and not 1e-4 <= abs(value) < 1e9:
            return f"{value:.3e}"
        digits = np.format_float_positional(value, 4, unique=False, fractional=False)
        return f"{value:.0f}" if abs(value) >= 1000 else digits
    text = "" if value is None else str(value)
    return "".join(letter if letter.isprintable() else " " for letter in text)
