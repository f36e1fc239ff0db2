"""A gridded model's results for files."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...readers.archive import Files
from ...readers.dates import Period, duration
from ...readers.series import Series
from ...readers.times import places_at, usual_step
from ..evaluator import open_model
from .base import GriddedModel
from .diagnoser import Diagnoser
from .forecaster import Forecaster
from .frames import Frames

Array = np.ndarray

# In standard deviations. No weather comes near it, though rain has long tails.
_DIVERGED = 1e4


def open_gridded(model: Any, *loading: Any) -> Forecaster | Diagnoser:
    if not isinstance(model := open_model(model, *loading), Forecaster | Diagnoser):
        raise ValueError(f"NetCDF is for one model from 'train sphere', not {type(model).__name__}")
    return model


def windows(series: Series, times: Array, step: float, history: int, ahead: int) -> Array:
    """``[starts, history + ahead]``: the times around each start, with NaN for lacking ones.

    A start has all of its history, and the next time too if any is wanted.
    """
    places = places_at(times, step, range(1 - history, ahead + 1))
    needed = history + bool(ahead)
    places = places[(places[:, :needed] >= 0).all(axis=1)]
    if not len(places):
        found = f"{len(times)}, mostly {duration(usual_step(times))} apart"
        raise ValueError(
            f"There are too few consecutive times in {series.archive}: the model needs {needed} "
            f"that are {duration(step)} apart, and finds {found if len(times) > 1 else len(times)}"
        )
    return np.where(places >= 0, times[places], np.nan)


def shared_times(inputs: Series, times: Array, targets: Series) -> Array:
    """Those of the inputs' ``times`` that have targets."""
    if inputs.calendar.year != targets.calendar.year:
        raise ValueError(f"{inputs.first} and {targets.first} have different calendars")
    if not len(shared := np.intersect1d(times, targets.times)):
        raise ValueError(
            f"The inputs, from {inputs.calendar.span(times)}, share no time with the targets in "
            f"{targets.archive}, from {targets.calendar.span(targets.times)}"
        )
    return shared


def usable_states(model: GriddedModel, series: Series, times: Array) -> Tensor:
    """The lifted states at these times."""
    states = model.lift(model.inputs.anomalies(series.read(times)))
    for time, state in zip(times, states, strict=True):
        if (channel := model.unusable_channel(state)) is not None:
            raise ValueError(
                f"'{series.layout.channels[channel]}' has missing values at "
                f"{series.calendar.text(time)} in {series.archive}, more than the model has "
                "learned to do without"
            )
    return states


def forecasts(model: Forecaster, series: Series, past: Array, steps: int) -> Iterator[Tensor]:
    """The anomalies ``[1, cells, channels]`` after each step on from the times ``past``."""
    return _checked_steps(model, series, past, usable_states(model, series, past), steps)


@torch.no_grad()
def _checked_steps(
    model: Forecaster, series: Series, past: Array, states: Tensor, steps: int
) -> Iterator[Tensor]:
    known = ~states[-1, : model.cells].isnan()
    rollout = model.rollout(states.split(1), past[-1:], series.calendar)
    for count, anomalies in enumerate(itertools.islice(rollout, steps), 1):
        if not ((anomalies[0].abs() < _DIVERGED) | ~known).all():
            raise FloatingPointError(
                f"The forecast from {series.calendar.text(past[-1])} diverged in step {count}. "
                "Check the values' units, train for longer, or ask for fewer steps."
            )
        yield anomalies


@torch.no_grad()
def diagnosis(model: Diagnoser, series: Series, time: float) -> Tensor:
    times = np.array([time])
    phases = torch.from_numpy(series.calendar.phases(times))
    return model.diagnose(usable_states(model, series, times), phases)


def predicted_frames(
    model: Forecaster | Diagnoser, files: Files, steps: int | None, dates: Period | None
) -> Iterator[Any]:
    """An undecoded ``xarray.Dataset`` for each time, so that none need be held in memory."""
    series = Series.like(model.inputs, files)
    calendar, times = series.calendar, series.times
    chosen = series.times_in(dates)
    if isinstance(model, Diagnoser):
        if steps is not None:
            raise ValueError("This model gives fields for its inputs' times, and takes no steps")
        frames = Frames(model, series)
        yield from (frames.at(time, diagnosis(model, series, time)[0]) for time in chosen)
        return
    if steps is not None and steps < 1:
        raise ValueError(f"The number of steps must be positive, got {steps}")
    start = chosen[-1]
    if dates is None and (last := series.incomplete.max(initial=start)) > start:
        raise ValueError(
            f"{series.archive} lacks '{series.lacking_at(last)}' at its last time, "
            f"{calendar.text(last)}. Name an earlier date to start from."
        )
    past = windows(series, times[times <= start], model.step, model.history, 0)[-1]
    if past[-1] != start:
        raise ValueError(
            f"There are too few consecutive times in {series.archive}: the model needs "
            f"{model.history} that are {duration(model.step)} apart, up to {calendar.text(start)}"
        )
    frames = Frames(model, series, start)
    for count, anomalies in enumerate(forecasts(model, series, past, steps or 1), 1):
        time = model.valid_time(start, count, calendar)
        yield frames.at(time, model.outputs.values(anomalies[0]))


def predict_grid(
    model: Any, files: Files, steps: int | None = None, dates: Period | None = None
) -> Any:
    """Run a model from ``train sphere`` on NetCDF files, as ``pyg-gauge predict`` does.

    Args:
        model: A :class:`Forecaster`, a :class:`Diagnoser`, or the folder of one.
        files: Names, patterns or folders.
        steps: How far to forecast; one step by default.
        dates: A date such as ``"2017-03-25T06"``, or a first and a last. A forecast starts from
            the last time in them, by default the files' last. A diagnoser gives all of them.

    Returns:
        An ``xarray.Dataset`` in the files' own grid and units, with the valid times as ``time``.
    """
    frames = list(predicted_frames(open_gridded(model), files, steps, dates))
    import xarray

    joined = xarray.concat(frames, "time", "all", "minimal", "override", join="override")
    return xarray.decode_cf(joined, decode_timedelta=True)
