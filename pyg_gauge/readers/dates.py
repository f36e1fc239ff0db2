"""Dates in any of CF's calendars, as seconds since the start of 1970 in that calendar."""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray
# One date, or a first and a last. "2017" and "2017-03" stand for the whole year and month.
Period = str | Sequence[str]

DAY = 86_400
EPOCH = "seconds since 1970-01-01 00:00:00"
_MONTH = 30.44 * DAY
_YEAR_DAYS = {"noleap": 365.0, "all_leap": 366.0, "360_day": 360.0, "julian": 365.25}
_DATE = re.compile(r"(\d{1,4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::00)?)?Z?)?)?)?")


class Calendar(NamedTuple):
    name: str

    @property
    def year(self) -> float:
        """Its mean length, in seconds."""
        return DAY * _YEAR_DAYS.get(self.name, 365.2425)

    def dates(self, times: Any) -> Any:
        import cftime

        return cftime.num2date(times, EPOCH, self.name)

    def text(self, time: float) -> str:
        return self.dates(time).strftime("%Y-%m-%d %H:%M")

    def span(self, times: Array) -> str:
        return f"{self.text(times.min())} to {self.text(times.max())}"

    def phases(self, times: Array) -> Array:
        """``[..., 2]``: how far each time is into its day and into its year, in radians."""
        return 2 * np.pi * (np.asarray(times)[..., None] / [DAY, self.year] % 1)

    def months_in(self, intervals: Array) -> int:
        """The whole months that intervals of about one length span, or else 0."""
        months = round(intervals.mean() / _MONTH)
        is_near = np.abs(intervals - months * self.year / 12).max() <= 3 * DAY
        # A fixed number of days, such as four weeks, is no month.
        follows_months = np.ptp(intervals) > 0 or self.name == "360_day" or months % 12 == 0
        return months if is_near and follows_months else 0

    def add_months(self, time: float, months: int) -> float:
        """It keeps a place at a month's middle or on its last day."""
        date = self.dates(time)
        start, length = self._month(date, 0)
        later, later_length = self._month(date, months)
        if 2 * (time - start) == length:
            return later + later_length / 2
        if time - start >= length - DAY:  # its last day
            return later + later_length - (start + length - time)
        return later + min(time - start, later_length - DAY + time % DAY)

    def _month(self, date: Any, ahead: int) -> tuple[float, float]:
        """When the month so far ahead begins, and its length."""
        import cftime

        years, month = divmod(date.month - 1 + ahead, 12)
        first = cftime.datetime(date.year + years, month + 1, 1, calendar=self.name)
        return float(cftime.date2num(first, EPOCH)), first.daysinmonth * DAY

    def within(self, times: Array, period: Period) -> Array:
        """Which times are in the period, with both of its ends. An empty one is refused."""
        ends = list(period) if isinstance(period, list | tuple) else [period]
        if len(ends) not in (1, 2):
            raise ValueError(f"Give one date, or a first and a last, not {ends}")
        first, last = _parts(str(ends[0])), _parts(str(ends[-1]))
        dates = [(d.year, d.month, d.day, d.hour, d.minute) for d in self.dates(times)]
        found = np.array([first <= d[: len(first)] and d[: len(last)] <= last for d in dates])
        if not found.any():
            raise ValueError(
                f"No time lies in {' to '.join(map(str, ends))}. The files go from "
                f"{self.span(times)}."
            )
        return found


def _parts(text: str) -> tuple[int, ...]:
    match = _DATE.fullmatch(text.strip())
    parts = tuple(int(each) for each in match.groups() if each) if match else ()
    limits = (0, 9999), (1, 12), (1, 31), (0, 23), (0, 59)
    if not parts or any(
        not low <= n <= high for n, (low, high) in zip(parts, limits, strict=False)
    ):
        raise ValueError(
            f"Write a date as 2017, 2017-03, 2017-03-25 or 2017-03-25T06, not {text!r}"
        )
    return parts


def read_dates(axis: Any) -> tuple[Array, Calendar]:
    """The times of an undecoded CF coordinate, to the minute, since floats store them inexactly."""
    import cftime

    units, values = str(axis.attrs["units"]).strip(), np.atleast_1d(axis.values).astype(float)
    calendar = str(axis.attrs.get("calendar", "standard")).lower()
    if units.startswith("nanoseconds"):  # xarray's, which cftime does not know
        units, values = units.replace("nano", "micro", 1), values / 1000
    try:
        origin, one = cftime.num2date([0, 1], units, "360_day" if calendar == "360" else calendar)
    except ValueError as error:
        raise ValueError(f"'{axis.name}', in '{units}', cannot be read as dates: {error}") from None
    seconds = cftime.date2num(origin, EPOCH) + values * ((one - origin) / timedelta(seconds=1))
    return 60 * np.round(seconds / 60), Calendar(origin.calendar)


def duration(seconds: float) -> str:
    return f"{seconds / 3600:.4g} hours" if seconds <= 2 * DAY else f"{seconds / DAY:.4g} days"
