"""Which times of which files train, validate and test a gridded model."""

from typing import NamedTuple

import numpy as np

from ..readers.archive import Files
from ..readers.dates import Period
from ..readers.series import Series, same_weather

Array = np.ndarray

_VALID_SHARE = 0.1


class Part(NamedTuple):
    series: Series
    times: Array


class Choice(NamedTuple):
    """The user's word on one part. Without files of its own, it comes from the main ones."""

    files: Files | None
    dates: Period | None


def choose_parts(main: Series, choices: dict[str, Choice]) -> dict[str, Part]:
    """The chosen parts, without the weather of "test" in "valid", nor of either in "train"."""
    parts: dict[str, Part] = {}
    for name in ("test", "valid", "train"):
        files, dates = choices[name]
        if not files and not dates and name != "train":
            continue
        series = Series.like(main, files) if files else main
        times = series.times_in(dates)
        for other_name, other in parts.items():
            shared = np.intersect1d(times, other.times)
            # Another run of a model may well have the same dates.
            if len(shared) and same_weather(
                series.read(shared[-1:]), other.series.read(shared[-1:])
            ):
                times = np.setdiff1d(times, shared)
            if not len(times):
                raise ValueError(
                    f"All times for '{name}' in {series.archive} are also chosen for "
                    f"'{other_name}'. Give each its own files or dates."
                )
        parts[name] = Part(series, times)
    return parts


def hold_out_the_end(part: Part, samples: Array) -> tuple[Part, Part]:
    """Training and validation, from the times ``[samples, k]`` whose last are the labels'."""
    if len(samples) < 2:
        raise ValueError(
            f"There are too few consecutive times in {part.series.archive}: training and "
            f"validation together need {samples.shape[1] + 1}"
        )
    first = samples[-max(round(_VALID_SHARE * len(samples)), 1)]
    earlier, later = part.times[part.times < first[-1]], part.times[part.times >= first[0]]
    return Part(part.series, earlier), Part(part.series, later)
