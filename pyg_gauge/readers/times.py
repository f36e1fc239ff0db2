"""Which records of a series are a given number of steps apart."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

Array = np.ndarray

# The share by which steps may differ. Months have from 28 to 31 days.
_UNEVEN = 0.12


def read_times(dataset: Any, dim: str) -> Array:
    """Each record's time in any one unit, or NaN. Without a coordinate, records are steps."""
    along = [dataset[name] for name, each in dataset.variables.items() if each.dims == (dim,)]
    dated = [each for each in along if _holds_dates(each)]
    values = min(dated or [dataset[dim]], key=lambda each: each.name != dim).values
    if values.dtype.kind in "OUS":
        if hasattr(values[0], "calendar"):  # cftime's, which NumPy has no type for
            return np.array([(value - values[0]).total_seconds() for value in values])
        try:
            values = values.astype("datetime64[us]")
        except ValueError as error:
            raise ValueError(f"'{dim}' holds neither numbers nor dates: {error}") from error
    if values.dtype.kind in "mM":
        return np.where(np.isnat(values), np.nan, values.astype(np.int64))
    return values.astype(np.float64)


def _holds_dates(array: Any) -> bool:
    return (
        array.dtype.kind in "mM"
        or " since " in str(array.attrs.get("units"))
        or (array.dtype == object and hasattr(array.values[0], "calendar"))
    )


def usual_step(times: Array) -> float:
    """The most common interval, and the shortest of equally common ones; NaN if there is none."""
    gaps = np.sort(np.diff(np.unique(times[np.isfinite(times)])))
    if not len(gaps):
        return math.nan
    ends = np.searchsorted(gaps, gaps * (1 + _UNEVEN), "right")
    start = (ends - np.arange(len(gaps))).argmax()
    return float(gaps[start : ends[start]].mean())


def pairs_apart(times: Array, step: float, lead: int) -> Array:
    """``[pairs, 2]``: the places of each record and of the one ``lead`` steps later, if any."""
    places = np.arange(len(times))
    if lead == 0:
        return np.stack([places, places], axis=1)
    known, first = np.unique(times, return_index=True)  # with NaN last, which is near to nothing
    wanted = times + lead * step
    later = first[np.searchsorted((known[1:] + known[:-1]) / 2, wanted)]
    # Where times repeat, as in runs that were joined, a record goes with its own run.
    onward = (places + lead).clip(max=len(times) - 1)
    later = np.where(times[onward] == times[later], onward, later)
    tolerance = step * min(_UNEVEN * math.sqrt(lead), 0.4)
    return np.stack([places, later], axis=1)[np.abs(times[later] - wanted) <= tolerance]


def places_at(times: Array, step: float, leads: Iterable[int]) -> Array:
    """``[times, leads]``: the place of the record so many steps on or back, or -1 if it lacks."""
    columns = []
    for lead in leads:
        earlier, later = pairs_apart(times, step, abs(lead)).T
        columns.append(np.full(len(times), -1))
        columns[-1][earlier if lead >= 0 else later] = later if lead >= 0 else earlier
    return np.stack(columns, axis=1)


def spread_out(values: Array, most: int) -> Array:
    """Up to ``most`` of the values, one from each stretch of them.

    The choice within a stretch is fixed but irregular, or it could always land on one hour.
    """
    if len(values) <= most:
        return values
    bounds = np.arange(most + 1) * len(values) // most
    return values[np.random.default_rng(0).integers(bounds[:-1], bounds[1:])]
