"""The statistics that a gridded model stores, from a sample of its training times."""

import numpy as np
import torch
from torch import Tensor

from ..geometry.earth_grid import EarthGrid
from ..models.gridded.climate import Climate, harmonics, per_field
from ..models.gridded.diagnoser import Classes
from ..models.gridded.errors import area_mean
from ..readers.archive import Archive
from ..readers.dates import DAY, Calendar
from ..readers.series import Series
from ..readers.times import spread_out, usual_step
from ..readers.variables import Layout

Array = np.ndarray

_SAMPLED_BYTES, _FEWEST_SAMPLED, _MOST_SAMPLED = 2 << 30, 128, 1024
_FEWEST_FOR_A_CYCLE = 24
_MOST_CLASSES = 256


def sample_of(series: Series, times: Array) -> Array:
    affordable = _SAMPLED_BYTES // (4 * series.grid.size * series.width)
    return spread_out(times, int(np.clip(affordable, _FEWEST_SAMPLED, _MOST_SAMPLED)))


def covered_cycles(times: Array, calendar: Calendar) -> list[str]:
    """Those that the times go through. Of any other, a model would have to guess the rest."""
    if len(times) < _FEWEST_FOR_A_CYCLE:
        return []
    has_days = usual_step(times) < 0.9 * DAY
    seasons = np.unique((calendar.phases(times)[:, 1] * 8 / (2 * np.pi)).astype(int))
    return ["day"] * bool(has_days) + ["year"] * (len(seasons) == 8)


class Means:
    """Each cell's mean, and which channels have missing values."""

    def __init__(self, series: Series, times: Array) -> None:
        self.series, self.sample = series, sample_of(series, times)
        total, count = torch.zeros(2, series.grid.size, series.width, dtype=torch.float64)
        for _, block in series.blocks(self.sample):
            values = torch.from_numpy(block)
            total += values.nansum(dim=0, dtype=torch.float64)
            count += (~values.isnan()).sum(dim=0)
        self.ever_known = count > 0
        if not (is_known := self.ever_known.any(dim=0)).all():
            channel = series.layout.channels[int(is_known.int().argmin())]
            raise ValueError(f"'{channel}' has no value at the training times in {series.archive}")
        self.mean = torch.where(self.ever_known, total / count, total.sum(0) / count.sum(0))
        self.gaps = (count < len(self.sample)).any(dim=0).nonzero()[:, 0].tolist()

    def fill(self, climate: Climate) -> None:
        """Give ``climate`` its grid and all its statistics."""
        series = self.series
        climate.place_on(series.grid)
        climate.mean.copy_(self.mean)
        climate.ever_known.copy_(self.ever_known)
        # In units of its own size, a trace gas does not underflow when it is squared.
        size = per_field(self.mean.square().amax(dim=0), series.layout).sqrt()
        climate.scale.copy_(size.where(size > 0, 1))
        phases = torch.from_numpy(series.calendar.phases(self.sample))
        fit = torch.linalg.pinv(harmonics(phases, climate.cycles), rtol=1e-3).float()
        squares, shares, done = [], climate.shares(), 0
        for times, block in series.blocks(self.sample):
            anomalies = climate.anomalies(block)
            squares.append(area_mean(anomalies.square(), shares))
            weights = fit[: len(climate.seasons), done : done + len(times)].to(anomalies)
            climate.seasons.flatten(1).addmm_(weights, anomalies.nan_to_num().flatten(1))
            done += len(times)
        spread = per_field(torch.cat(squares).nanmean(dim=0), series.layout).sqrt()
        spread = spread.clamp(min=1e-5)  # a constant's is only rounding
        climate.scale *= spread
        climate.seasons /= spread


def usual_change(climate: Climate, series: Series, pairs: Array) -> Tensor:
    """The root mean square of each channel's change between the times of ``[pairs, 2]``."""
    squares, shares = [], climate.shares()
    for times, earlier in series.blocks(pairs[:, 0]):
        later = series.read(pairs[np.isin(pairs[:, 0], times), 1])
        change = climate.anomalies(later) - climate.anomalies(earlier)
        squares.append(area_mean(change.square(), shares))
    mean = torch.cat(squares).nanmean(dim=0).nan_to_num(1.0)
    return per_field(mean, series.layout).sqrt().clamp(min=1e-3)


def read_static(archive: Archive, grids: list[EarthGrid]) -> dict[str, tuple[EarthGrid, Tensor]]:
    """Each map that does not change with time, with the one of ``grids`` that it lies on."""
    found = {}
    for name in archive.gridded_names():
        for stored in archive.pieces(name):
            if stored.times is not None and len(stored.times) > 1:
                continue
            own = stored.grid()
            matches = [(g, places) for g in grids if (places := g.places_in(own)) is not None]
            if not matches:
                raise ValueError(
                    f"The grid of the static {stored} differs from the data's: it has {own}, not "
                    f"{grids[0]}"
                )
            (grid, places), channels = matches[0], stored.variable.channels
            values = stored.read(np.zeros(1, int), range(len(channels)))[0][:, places]
            for channel, each in zip(channels, torch.from_numpy(values).float(), strict=True):
                found[str(channel)] = grid, each[:, None]
    if not found:
        raise ValueError(f"{archive} holds no static field, which is a map without time")
    return found


def find_classes(archive: Archive, name: str, times: Array) -> Classes:
    """Those that CF's flags declare, or else all that occur at these times."""
    variable, attrs = archive.variable(name), archive.pieces(name)[0].attrs
    if len(variable.levels) > 1:
        raise ValueError(f"The labels '{name}' have several levels. Give them one.")
    declared = attrs.get("flag_values", ())
    declared = declared.replace(",", " ").split() if isinstance(declared, str) else declared
    codes = np.atleast_1d(declared).astype(float)
    names = str(attrs.get("flag_meanings", "")).split()
    if not len(codes):
        for _, values in Series(archive, Layout([variable])).blocks(times):
            codes = np.union1d(codes, values[~np.isnan(values)])
            if len(codes) > _MOST_CLASSES:
                break
    if not 2 <= len(codes) <= _MOST_CLASSES or (codes % 1).any():
        raise ValueError(
            f"'{name}' must hold from 2 to {_MOST_CLASSES} different whole numbers to be "
            f"classified, but holds {', '.join(f'{code:g}' for code in codes[:4]) or 'none'}"
            + ", ..."
            * (len(codes) > 4)
        )
    whole = codes.astype(int).tolist()
    return Classes(whole, names if len(names) == len(whole) else list(map(str, whole)))
