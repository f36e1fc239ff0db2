"""One variable of one NetCDF file: its grid, its times and its levels."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._extras import require
from ..geometry.cf import around, find_coordinates, find_grid, known_values
from ..geometry.earth_grid import EarthGrid
from .dates import Calendar, read_dates
from .variables import Variable, same_units

Array = np.ndarray

_LEVEL_NAMES = "level", "lev", "plev", "pressure_level", "isobaricinhpa", "pressure"
# Members of an ensemble, versions of a reanalysis, and the leads of forecasts
_NO_LEVELS = r"number|member(_id)?|realization|ens(emble)?|expver|step|.*time.*|lead.*"


def open_netcdf(path: Path) -> Any:
    require("xarray", "netCDF4")
    import xarray

    try:
        dataset = xarray.open_dataset(
            path.absolute(),  # which netCDF cannot take for a URL
            engine="netcdf4",
            cache=False,
            decode_times=False,
            decode_timedelta=False,
        )
    except OSError as error:
        raise ValueError(f"{path} cannot be read as NetCDF: {error.strerror or error}") from None
    # The library reads zeros past the end of a classic file. Those of HDF5 check their length.
    sizes = (v.size * v.encoding.get("dtype", v.dtype).itemsize for v in dataset.variables.values())
    with path.open("rb") as file:
        if file.read(3) == b"CDF" and path.stat().st_size < sum(sizes):
            raise ValueError(f"{path} is cut short: it is smaller than the variables that it lists")
    return dataset


def _kept_attrs(array: Any, *more: str) -> dict[str, str]:
    names = "units", "standard_name", "long_name", *more
    return {name: str(array.attrs[name]) for name in names if name in array.attrs}


def units_to_a_level(attrs: dict[str, Any]) -> float:
    """How many of a vertical coordinate's units make one of ours."""
    return 100.0 if attrs.get("units") and same_units(str(attrs["units"]), "Pa") else 1.0


def _is_pressure(axis: Any) -> bool:
    units = str(axis.attrs.get("units", ""))
    stated = bool(units) and any(same_units(units, each) for each in ("Pa", "hPa"))
    return stated or str(axis.name).lower() in _LEVEL_NAMES


class Stored:
    """Reads nothing but coordinates until it is asked to. Without a date, ``times`` is ``None``."""

    def __init__(self, path: Path, dataset: Any, name: str) -> None:
        self.path, self.name, self._array = path, name, dataset[name]
        self._near = around(dataset, name)
        try:
            self._grid_dims = find_grid(self._near)[1]
            others = [dim for dim in self._array.dims if dim not in self._grid_dims]
            time = self._find_time(others)
            self._time_dim = time.dims[0] if time is not None and time.ndim else None
            self.times: Array | None = None
            self.calendar = Calendar("standard")
            if time is not None:
                self.times, self.calendar = read_dates(time)
            self._spare_dims = [dim for dim in others if dim != self._time_dim]
            vertical = self._find_vertical(self._spare_dims)
        except ValueError as error:
            raise ValueError(f"{self}: {error}") from None
        self._level_dim = vertical.dims[0] if vertical is not None and vertical.ndim else None
        self.variable = Variable(name, _kept_attrs(self._array))
        if vertical is not None:
            levels = np.atleast_1d(vertical.values) / units_to_a_level(vertical.attrs)
            self.variable = self.variable._replace(
                levels=[float(f"{level:.6g}") for level in levels],
                vertical=str(vertical.name),
                vertical_attrs=_kept_attrs(vertical, "positive", "axis"),
            )

    def __str__(self) -> str:
        return f"'{self.name}' in {self.path}"

    @property
    def attrs(self) -> dict[str, Any]:
        return self._array.attrs

    def grid(self) -> EarthGrid:
        return find_grid(self._near)[0]

    def coordinates(self) -> tuple[Any, Any]:
        return find_coordinates(self._near)

    def _find_time(self, dims: Sequence[str]) -> Any:
        """The valid time. A forecast's file also holds the time that it began at."""
        dated = [
            self._near[name]
            for name, each in self._near.variables.items()
            if each.ndim <= 1
            and set(each.dims) <= set(dims)
            and " since " in str(each.attrs.get("units"))
        ]

        def rank(axis: Any) -> tuple[bool, ...]:
            is_valid_time = axis.attrs.get("standard_name") == "time"
            return axis.size > 1, is_valid_time, axis.name in dims, axis.ndim > 0

        timelike = [d for d in dims if "time" in str(d).lower() and self._array.sizes[d] > 1]
        time = max(dated, key=rank, default=None)
        if timelike and (time is None or not time.ndim):
            raise ValueError(
                f"'{timelike[0]}' holds no dates. Give it units such as 'hours since 2000-01-01'."
            )
        return time

    def _find_vertical(self, dims: Sequence[str]) -> Any:
        several = [dim for dim in dims if self._array.sizes[dim] > 1]
        if len(several) > 1 or any(re.fullmatch(_NO_LEVELS, str(dim).lower()) for dim in several):
            raise ValueError(
                f"Beside the grid, only time and one kind of level may vary, but {several} do. "
                "Select one member, version or lead."
            )
        if several:
            if (axis := self._near[several[0]]).dtype.kind not in "iuf":
                raise ValueError(f"The levels in '{axis.name}' are no numbers")
            return axis
        single = [each for each in self._array.coords.values() if set(each.dims) <= set(dims)]
        return next(filter(_is_pressure, single), None)

    def read(self, records: Array, levels: Sequence[int]) -> Array:
        """``[records, levels, cells]``, with NaN where a value is missing."""
        chosen: dict[str | None, Any] = dict.fromkeys(self._spare_dims, 0)
        chosen |= {self._time_dim: records, self._level_dim: list(levels)}
        chosen.pop(None, None)
        leading = [dim for dim in (self._time_dim, self._level_dim) if dim is not None]
        try:
            part = self._array.isel(chosen)
            values = known_values(part)
        except (OSError, RuntimeError) as error:  # netCDF's, for damaged data
            raise ValueError(f"{self} cannot be read: {error}") from None
        values = values.transpose(part.get_axis_num((*leading, *self._grid_dims)))
        return values.reshape(len(records), len(levels), -1)
