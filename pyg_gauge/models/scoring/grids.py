"""Scoring a gridded model on files."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ...readers.archive import Files
from ...readers.dates import DAY, Period
from ...readers.series import Series
from ...readers.times import spread_out
from ..gridded.climate import Climate
from ..gridded.diagnoser import Classes, Diagnoser
from ..gridded.errors import area_mean
from ..gridded.files import diagnosis, forecasts, open_gridded, shared_times, windows
from ..gridded.forecaster import Forecaster
from .grid_report import GridReport, GridScore, Maps

Array = np.ndarray

DEFAULT_STARTS = 64
_DEFAULT_DAYS, _FEWEST_DEFAULT_STEPS, _MOST_DEFAULT_STEPS = 5, 3, 24


def evaluate_grid(
    model: Any,
    files: Files,
    steps: int | None = None,
    dates: Period | None = None,
    starts: int = DEFAULT_STARTS,
    labels: Files | None = None,
) -> GridReport:
    """Score a model from ``train sphere`` on NetCDF files, as ``pyg-gauge evaluate`` does.

    Args:
        model: A :class:`Forecaster`, a :class:`Diagnoser`, or the folder of one.
        files: Names, patterns or folders.
        steps: How far to forecast; by default five days, in 3 to 24 steps.
        dates: The part of the files to use: a date such as ``"2017"``, or a first and a last.
        starts: The most forecasts or diagnoses to make, spread over the files.
        labels: The files of a diagnoser's targets, if they are apart.
    """
    model = open_gridded(model)
    if starts < 1 or (steps is not None and steps < 1):
        raise ValueError("'starts' and 'steps' must be positive")
    series = Series.like(model.inputs, files)
    times = series.times_in(dates)
    if isinstance(model, Forecaster):
        if labels:
            raise ValueError("A forecast is scored on its input files, and takes no labels")
        return _score_forecasts(model, series, times, steps, starts)
    if steps is not None:
        raise ValueError("This model gives fields for its inputs' times, and takes no steps")
    targets = Series.like(model.outputs, labels or files)
    return _score_diagnoses(model, series, targets, shared_times(series, times, targets), starts)


class _Comparisons:
    """Collects mean squares and correlations, on the cells that every rival and the truth have."""

    def __init__(self, climate: Climate) -> None:
        self.climate, self.shares = climate, climate.shares()
        self._found: dict[float, list[Tensor]] = {}

    def add(self, hours: float, truth: Tensor, phases: Array, *rivals: Tensor) -> None:
        """All are anomalies ``[1, cells, channels]``. Climatology joins the rivals, as the last."""
        usual = self.climate.usual(torch.from_numpy(phases))
        guesses, truth = torch.cat([*rivals, usual]) - usual, truth - usual
        unknown = (guesses.sum(dim=0) + truth).isnan()
        products = guesses - truth, guesses, truth.expand_as(guesses)
        means = [
            area_mean(each.masked_fill(unknown, torch.nan), self.shares)
            for each in (*(part.square() for part in products), guesses * truth)
        ]
        self._found.setdefault(hours, []).append(torch.stack(means).double().cpu())

    def scores(self, first: int = 0) -> Iterator[GridScore]:
        """Of the channels from ``first`` on, and of each whole vector."""
        channels, scalars = self.climate.layout.channels, self.climate.layout.counts[0]
        groups = [[k] for k in range(first, len(channels))]
        groups += [[k, k + 1] for k in range(scalars, len(channels), 2)]
        for group in groups:
            name = ",".join(channels[k].variable.name for k in group)
            (variable, level), scale = channels[group[0]], float(self.climate.scale[group[0]])
            for hours, found in self._found.items():
                error, guess, truth, product = torch.stack(found)[..., group].sum(-1).unbind(1)
                if not (cases := int((~error[:, 0].isnan()).sum())):
                    continue
                rmse = scale * error.nanmean(dim=0).sqrt()
                acc = (product / (guess * truth).sqrt()).nanmean(dim=0)
                for metric, unit, values in (("rmse", variable.units, rmse), ("acc", "", acc)):
                    ours, *others, usual = (None if v != v else v for v in values.tolist())
                    persistence = others[0] if others else None
                    yield GridScore(
                        name, level, hours, metric, unit, cases, ours, persistence, usual
                    )


def _score_forecasts(
    model: Forecaster, series: Series, times: Array, steps: int | None, starts: int
) -> GridReport:
    default = np.clip(_DEFAULT_DAYS * DAY / model.step, _FEWEST_DEFAULT_STEPS, _MOST_DEFAULT_STEPS)
    history, climate = model.history, model.outputs
    around = windows(series, times, model.step, history, steps or round(default))
    reach = (~np.isnan(around[:, history:])).cumprod(axis=1).sum(axis=1)
    if steps and reach.max() < steps:
        raise ValueError(
            f"There are too few consecutive times in {series.archive}: {steps} steps need "
            f"{history + steps}, and there are at most {history + reach.max()}"
        )
    # Every lead is scored on the same starts.
    around = spread_out(around[reach == reach.max(), : history + reach.max()], starts)
    comparisons, report = _Comparisons(climate), GridReport()
    for window in tqdm(around, "Forecasting", leave=False, disable=None):
        past, future = window[:history], window[history:]
        try:
            rollout = forecasts(model, series, past, len(future))
        except ValueError as error:
            report.failures.append(str(error))
            continue
        start = climate.anomalies(series.read(past[-1:]))
        truths = (each for _, block in series.blocks(future) for each in block)
        for count, (anomalies, truth) in enumerate(zip(rollout, truths, strict=True), 1):
            phases, hours = (
                series.calendar.phases(future[count - 1 : count]),
                count * model.step / 3600,
            )
            comparisons.add(hours, climate.anomalies(truth[None]), phases, anomalies, start)
        if report.maps is None:
            title = f"{series.calendar.text(future[-1])}, after {hours:g} hours"
            report.maps = _maps(climate, climate.values(anomalies[0]), truth, title)
    report.rows = list(comparisons.scores())
    report.remarks = _remarks(model, series, around[:, history - 1], "Forecasts")
    return report


def _score_diagnoses(
    model: Diagnoser, series: Series, targets: Series, times: Array, starts: int
) -> GridReport:
    climate, times = model.outputs, spread_out(times, starts)
    comparisons, report = _Comparisons(climate), GridReport()
    confusions = [
        torch.zeros(len(each.codes) + 1, len(each.codes)).double() for each in model.classes
    ]
    for time in tqdm(times, "Evaluating", leave=False, disable=None):
        try:
            values = diagnosis(model, series, time)
        except ValueError as error:
            report.failures.append(str(error))
            continue
        truth, phases = targets.read(time[None]), series.calendar.phases(time[None])
        comparisons.add(0.0, climate.anomalies(truth), phases, climate.anomalies(values))
        for k, (classes, confusion) in enumerate(zip(model.classes, confusions, strict=True)):
            expected = classes.numbers(torch.from_numpy(truth[0, :, k]))
            found = classes.numbers(values[0, :, k].cpu())
            known = (expected >= 0) & (found >= 0)
            areas = torch.from_numpy(climate.grid.areas)[known]
            confusion.index_put_((expected[known], found[known]), areas, accumulate=True)
        report.maps = report.maps or _maps(climate, values[0], truth[0], series.calendar.text(time))
    cases = len(times) - len(report.failures)
    for variable, *pair in zip(climate.layout.scalars, model.classes, confusions, strict=False):
        report.rows += _class_scores(variable.name, cases, *pair)  # type: ignore[arg-type]
    report.rows += comparisons.scores(len(model.classes))
    report.remarks = _remarks(model, series, times, "Diagnoses")
    return report


def _class_scores(name: str, cases: int, classes: Classes, areas: Tensor) -> Iterator[GridScore]:
    """``areas`` has a row for each true class, and a last one for those that the model lacks."""
    if not areas.any():
        return
    right = areas.diagonal()
    overlaps = 100 * right / (areas.sum(dim=0) + areas[:-1].sum(dim=1) - right)
    figures = [
        (name, "accuracy", 100 * right.sum() / areas.sum()),
        (name, "iou", overlaps.nanmean()),
    ]
    figures += [
        (f"{name}={n}", "iou", each) for n, each in zip(classes.names, overlaps, strict=True)
    ]
    for label, metric, value in figures:
        if not value.isnan():
            yield GridScore(label, None, 0.0, metric, "%", cases, float(value), None, None)


def _maps(climate: Climate, predicted: Tensor, truth: Array, title: str) -> Maps:
    """Of the first vector, or else of the first scalar."""
    scalars, vectors = climate.layout.counts
    chosen = [scalars, scalars + 1] if vectors else [0]
    channels = [climate.layout.channels[k] for k in chosen]
    label = f"{', '.join(map(str, channels))} ({channels[0].variable.units})".removesuffix(" ()")
    values = predicted[:, chosen].numpy(force=True), truth[:, chosen]
    return Maps(climate.grid, title, label, *values)


def _remarks(model: Any, series: Series, times: Array, kind: str) -> Sequence[str]:
    cycles = " and of the ".join(model.outputs.cycles)
    period = getattr(model, "info", {}).get("trained_on", "the training times")
    return [
        f"{kind} from {len(times):,} times, {series.calendar.span(times)}, weighted by area.",
        f"Climatology is each cell's mean over {period}"
        + (f", with a cycle of the {cycles}." if cycles else "."),
    ]
