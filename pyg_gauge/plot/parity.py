"""Predictions against labels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from ..models.scoring.report import NO_GROUP, OTHER_CLASS, Label, Report, Sample, divide, score_of

_PANELS_IN_A_ROW, _PANEL_INCHES = 3, 4.2
_MOST_COLOURS, _MOST_POINTS = 10, 100_000
_MOST_CLASSES_NAMED, _MOST_CLASSES_COUNTED = 40, 12


@rc_context({"text.parse_math": False})  # a user's names are no formulas
def plot_parity(report: Report) -> Figure:
    """A panel for each label of :func:`~pyg_gauge.models.evaluate`'s report.

    Numbers are coloured by file, or within one file by group. Classes get a confusion matrix.
    """
    if not (panels := list(report.main_comparisons())):
        raise ValueError("The report has nothing to plot")
    rows = math.ceil(len(panels) / _PANELS_IN_A_ROW)
    columns = math.ceil(len(panels) / rows)
    size = columns * _PANEL_INCHES, rows * _PANEL_INCHES
    figure = Figure(figsize=size, dpi=130, layout="constrained")
    series = "source" if len(divide(report.samples, "source")) > 1 else "group"
    names = list(divide(report.samples, series))
    for number, (label, samples) in enumerate(panels, 1):
        axes, score = figure.add_subplot(rows, columns, number), score_of(label, samples)
        if label.classes:
            _draw_confusion(axes, label, samples)
            figures = f"accuracy {score.accuracy:.1f}%"
        else:
            parts = divide(samples, series) if len(names) <= _MOST_COLOURS else {names[0]: samples}
            _draw_parity(axes, label, parts, names)
            figures = f"MAE {score.mae:.4g}, RMSE {score.rmse:.4g} {score.unit}"
        axes.set_title(f"{label.name}\n{figures}", fontsize="medium")
    return figure


def _joined(label: Label, samples: Sequence[Sample]) -> np.ndarray:
    """All labels in one row, and all predictions in another."""
    return np.concatenate([each.comparisons[label][:2] for each in samples], axis=1)


def _draw_parity(axes: Any, label: Label, parts: dict[Any, list[Sample]], names: list[Any]) -> None:
    points = {name: _joined(label, samples) for name, samples in parts.items()}
    count = sum(each.shape[1] for each in points.values())
    dots = [
        axes.scatter(
            *_thinned(each, _MOST_POINTS / count),
            s=np.clip(300 / count**0.5, 3, 20),
            color=f"C{names.index(name)}",
            alpha=0.6,
            linewidths=0,
            rasterized=True,
        )
        for name, each in points.items()
    ]
    limits = np.r_[axes.get_xlim(), axes.get_ylim()]
    limits, unit = (limits.min(), limits.max()), f" ({label.unit})" if label.unit else ""
    axes.plot(limits, limits, color="0.4", linewidth=0.7, zorder=0)
    axes.set(xlim=limits, ylim=limits, xlabel=f"Label{unit}", ylabel=f"Prediction{unit}")
    axes.set_aspect("equal")
    axes.ticklabel_format(useOffset=False)
    axes.locator_params(nbins=5)
    if len(dots) > 1:
        titles = [name or NO_GROUP for name in points]
        legend = axes.legend(dots, titles, loc="upper left", fontsize="small")
        for handle in legend.legend_handles:
            handle.set_sizes([20])


def _thinned(points: np.ndarray, share: float) -> np.ndarray:
    """About this share of them, of which half are those farthest from the diagonal."""
    if share >= 1:
        return points
    by_error = points[:, np.argsort(-abs(points[1] - points[0]))]
    worst = math.ceil(share / 2 * points.shape[1])
    return np.hstack([by_error[:, :worst], by_error[:, worst :: math.ceil(2 / share)]])


def _draw_confusion(axes: Any, label: Label, samples: Sequence[Sample]) -> None:
    expected, predicted = _joined(label, samples)
    rows = [*label.classes, *[OTHER_CLASS] * int(expected.min() < 0)]
    counts = np.zeros((len(rows), len(label.classes)), int)
    np.add.at(counts, (expected, predicted), 1)  # -1 is the last row
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="Prediction", ylabel="Label")
    if len(rows) <= _MOST_CLASSES_NAMED:
        font = {"fontsize": min(10, 180 / len(rows))}
        axes.set_xticks(range(len(label.classes)), label.classes, rotation=90, **font)
        axes.set_yticks(range(len(rows)), rows, **font)
    for (row, column), count in (
        np.ndenumerate(counts) if len(rows) <= _MOST_CLASSES_COUNTED else ()
    ):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, count, ha="center", va="center", color=colour, fontsize="small")
