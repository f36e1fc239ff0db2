"""Chosen variables of an archive as arrays on one grid, read only when they are asked for."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from ..geometry.earth_grid import EarthGrid
from .archive import Archive, Files, find_files
from .dates import Period
from .netcdf import Stored
from .variables import Channel, Layout, Variable, same_units

Array = np.ndarray

_BYTES_AT_ONCE = 32 << 20


class _Piece(NamedTuple):
    """What one file adds: the places of its levels, and their channels."""

    stored: Stored
    times: Array
    levels: list[int]
    channels: list[int]
    cells: Array | slice

    def read(self, records: Array) -> Array:
        return self.stored.read(records, self.levels)[..., self.cells]


def same_weather(first: Array, second: Array) -> bool:
    """Whether two arrays differ by no more than packing explains."""
    known = ~np.isnan(first) & ~np.isnan(second)
    if not known.any():
        return bool(np.isnan(first).all() and np.isnan(second).all())
    first, second = first[known], second[known]
    return bool(np.abs(first - second).max() <= 1e-4 * np.ptp(first) + 1e-6 * np.abs(first).max())


class Series:
    """``times`` are those at which the files have every channel, in order.

    Args:
        archive: The files.
        layout: The channels, whose units the files must have.
        grid: A model's grid, which the files must have, in any order. By default the first file's.
    """

    def __init__(self, archive: Archive, layout: Layout, grid: EarthGrid | None = None) -> None:
        self.archive, self.layout, self.width = archive, layout, len(layout.channels)
        self.first = archive.pieces(layout.variables[0].name)[0]
        self.grid, self.calendar = grid or self.first.grid(), self.first.calendar
        self._owner = f"that of {self.first}" if grid is None else "the model's"
        self._orders: dict[int, Array | slice] = {}
        self._pieces = [piece for each in layout.variables for piece in self._find_pieces(each)]
        self._compared: set[tuple[int, int]] = set()
        self._of_channels = [self._times_of(channel) for channel in range(self.width)]
        self.times: Array = functools.reduce(np.intersect1d, self._of_channels)
        #: The times at which only some channels are there
        self.incomplete = np.setdiff1d(np.concatenate(self._of_channels), self.times)
        if not len(self.times):
            names = ", ".join(each.name for each in layout.variables)
            raise ValueError(f"There is no time at which {archive} has all of {names}")

    @classmethod
    def like(cls, other: Any, files: Files) -> Self:
        """The files, read with the ``layout`` and the ``grid`` of a series or a climate."""
        return cls(Archive(find_files(files)), other.layout, other.grid)

    def times_in(self, dates: Period | None) -> Array:
        return self.times[self.calendar.within(self.times, dates)] if dates else self.times

    def _find_pieces(self, variable: Variable) -> Iterator[_Piece]:
        channels = {
            each.level: number
            for number, each in enumerate(self.layout.channels)
            if each.variable.name == variable.name
        }
        lacking = set(channels)
        for stored in self.archive.pieces(variable.name):
            own: list[float | None] = list(stored.variable.levels) or [None]
            # A file need not say which level it holds, if there is only one.
            if len(own) == len(channels) == 1 and None in (*own, *channels):
                own = list(channels)
            if places := [place for place, level in enumerate(own) if level in channels]:
                times = self._checked_times(stored, variable)
                numbers = [channels[own[place]] for place in places]
                yield _Piece(stored, times, places, numbers, self._cells(stored))
                lacking -= set(own)
        if None in lacking:
            raise ValueError(
                f"'{variable.name}' has levels in {self.archive}, but should have none"
            )
        if lacking:
            levels = ", ".join(f"{level:g}" for level in variable.levels if level in lacking)
            raise ValueError(f"'{variable.name}' lacks the level {levels} in {self.archive}")

    def _checked_times(self, stored: Stored, variable: Variable) -> Array:
        if not same_units(stored.variable.units, variable.units):
            raise ValueError(f"{stored} is in {stored.variable.units}, not in {variable.units}")
        if stored.times is None:
            raise ValueError(f"{stored} has no time. It can be a static field.")
        if stored.calendar.year != self.calendar.year:
            raise ValueError(
                f"{stored} has the calendar {stored.calendar.name}, and {self.first} has "
                f"{self.calendar.name}"
            )
        return stored.times

    def _cells(self, stored: Stored) -> Array | slice:
        if (places := self.grid.places_in(grid := stored.grid())) is None:
            raise ValueError(
                f"The grid of {stored} differs from {self._owner}: it has {grid}, not {self.grid}"
            )
        is_in_order = (np.diff(places) == 1).all()
        # Thousands of files may share one order.
        return self._orders.setdefault(
            hash(places.tobytes()), slice(None) if is_in_order else places
        )

    def _times_of(self, channel: int) -> Array:
        """Refuse a time that comes twice with other values, as from two runs of a model."""
        numbers = [n for n, piece in enumerate(self._pieces) if channel in piece.channels]
        lengths = [len(self._pieces[n].times) for n in numbers]
        times = np.concatenate([self._pieces[n].times for n in numbers])
        owners, records = np.repeat(numbers, lengths), np.concatenate(list(map(np.arange, lengths)))
        order = np.argsort(times, kind="stable")
        for place in np.flatnonzero(np.diff(times[order]) == 0)[::-1]:
            both = order[place : place + 2]
            if (pair := tuple(owners[both])) in self._compared:
                continue
            self._compared.add(pair)
            first, second = (self._pieces[n] for n in pair)
            values = (
                piece.read(record[None])[0, piece.channels.index(channel)]
                for piece, record in zip((first, second), records[both], strict=True)
            )
            if not same_weather(*values):
                raise ValueError(
                    f"{first.stored} and in {second.stored.path} has two different fields for "
                    f"{self.calendar.text(times[both[0]])}. Give the files of one run."
                )
        return np.unique(times[np.isfinite(times)])

    def lacking_at(self, time: float) -> Channel:
        """A channel that the files lack at one of the ``incomplete`` times."""
        pairs = zip(self.layout.channels, self._of_channels, strict=True)
        return next(channel for channel, times in pairs if time not in times)

    def read(self, times: Array) -> Array:
        """``[times, cells, channels]`` in float32, with NaN for all that the files lack."""
        out = np.full((len(times), self.width, self.grid.size), np.nan, np.float32)
        wanted, rows = np.unique(times, return_inverse=True)
        if len(wanted) < len(times):
            return self.read(wanted)[rows]
        for piece in self._pieces:
            _, records, rows = np.intersect1d(piece.times, times, return_indices=True)
            if len(records):
                out[rows[:, None], piece.channels] = piece.read(records)
        return out.transpose(0, 2, 1)

    @property
    def block(self) -> int:
        """The number of times that are best read together."""
        return max(_BYTES_AT_ONCE // (4 * self.grid.size * self.width), 1)

    def blocks(self, times: Array) -> Iterator[tuple[Array, Array]]:
        """Some of the times and their values, until all are read."""
        for start in range(0, len(times), self.block):
            yield (some := times[start : start + self.block]), self.read(some)
