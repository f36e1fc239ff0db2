"""A gridded model's scores, by variable and lead."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ...geometry.earth_grid import EarthGrid
from .text import table

# A terminal shows the first and the last lead, and these between them.
_SHOWN_HOURS = 24, 72, 120, 168, 240, 336


class GridScore(NamedTuple):
    """One figure for the model and its two baselines. One that does not apply is ``None``."""

    variable: str  # "u,v" is a whole vector, and "label=name" one class
    level: float | None
    hours: float  # the lead
    metric: str  # rmse, acc, accuracy or iou
    unit: str
    cases: int
    model: float | None
    persistence: float | None
    climatology: float | None

    @property
    def field(self) -> str:
        return self.variable + ("" if self.level is None else f"@{self.level:g}")


class Maps(NamedTuple):
    """One scalar or vector of one prediction, ``[cells, 1 or 2]``."""

    grid: EarthGrid
    title: str
    label: str
    predicted: np.ndarray
    expected: np.ndarray


@dataclass
class GridReport:
    """What :func:`evaluate_grid` found. Times that could not be used are in ``failures``."""

    rows: list[GridScore] = field(default_factory=list)
    remarks: Sequence[str] = ()
    failures: list[str] = field(default_factory=list)
    maps: Maps | None = None

    def scores(self) -> list[GridScore]:
        return self.rows

    def as_dict(self) -> dict[str, Any]:
        scores = [each._asdict() for each in self.rows]
        return {"scores": scores, "remarks": list(self.remarks), "failures": self.failures}

    def as_text(self) -> str:
        leads = sorted({each.hours for each in self.rows})
        shown = {*leads[:1], *leads[-1:], *(leads if len(leads) < 5 else _SHOWN_HOURS)}
        parts = ["\n".join(self.remarks)]
        for metric, scores in groupby(sorted(self.rows, key=_order), lambda each: each.metric):
            rows = [
                each._asdict() | {"variable": each.field, "hours": f"{each.hours:g}" * any(leads)}
                for each in scores
                if each.hours in shown
            ]
            columns = "variable", "hours", "model", "persistence", "climatology", "unit"
            parts.append(table(_TITLES[metric], rows, columns))
        if self.failures:
            parts.append(f"Failures, which these figures leave out: {len(self.failures):,}")
        return "\n\n".join(parts)


_TITLES = {
    "accuracy": "Accuracy",
    "iou": "Intersection over union",
    "rmse": "Root mean square error",
    "acc": "Anomaly correlation",
}


def _order(score: GridScore) -> int:
    return list(_TITLES).index(score.metric)
