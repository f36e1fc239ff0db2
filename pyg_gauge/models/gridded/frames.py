"""A model's results for one time, described by the CF conventions."""

import re
from typing import Any

import numpy as np
from torch import Tensor

from ... import __version__
from ...geometry.cf import plain_coordinates
from ...readers.dates import EPOCH
from ...readers.netcdf import units_to_a_level
from ...readers.series import Series
from ...readers.variables import Variable
from .diagnoser import Classes, Diagnoser
from .forecaster import Forecaster

_NO_LABEL = np.iinfo(np.int32).min


class Frames:
    """Lays out results as the files of ``series`` are, in the order of their rows and levels."""

    def __init__(
        self, model: Forecaster | Diagnoser, series: Series, start: float | None = None
    ) -> None:
        import xarray

        self._start, layout, grid = start, model.outputs.layout, model.outputs.grid
        self._dated = {"units": EPOCH, "calendar": series.calendar.name}
        self._shape, self._cells = grid.shape, series.first.grid().places_in(grid)
        self._coords: dict[str, Any] = plain_coordinates(grid)
        if self._cells is not None:
            self._coords = {
                str(axis.name): xarray.Variable(axis.dims, axis.values, _own_attrs(axis, plain))
                for axis, plain in zip(
                    series.first.coordinates(), self._coords.values(), strict=True
                )
            }
        self._dims = tuple(dict.fromkeys(d for axis in self._coords.values() for d in axis.dims))
        labels = model.classes if isinstance(model, Diagnoser) else []
        self._classes = {v.name: each for v, each in zip(layout.scalars, labels, strict=False)}
        self._channels = {(c.variable.name, c.level): n for n, c in enumerate(layout.channels)}
        self._variables = layout.variables
        if isinstance(model, Forecaster):
            self._variables = [_as_in_files(each, series) for each in layout.variables]
        self._level_dims = {each.name: self._add_levels(each) for each in self._variables}

    def _add_levels(self, variable: Variable) -> tuple[str, ...]:
        """Return the dimension. Variables with other levels cannot share one."""
        import xarray

        if not variable.levels:
            return ()
        values = np.multiply(variable.levels, units_to_a_level(variable.vertical_attrs))
        values = values.astype(np.int32) if (values % 1 == 0).all() else values
        name = variable.vertical
        if name in self._coords and not np.array_equal(self._coords[name].values, values):
            name = f"{name}_{variable.name}"
        self._coords[name] = xarray.Variable(name, values, variable.vertical_attrs)
        return (name,)

    def at(self, time: float, values: Tensor) -> Any:
        """``values`` are ``[cells, channels]``, on the model's grid."""
        import xarray

        fields = values.float().numpy(force=True).T
        fields = fields if self._cells is None else fields[:, self._cells]
        coords = {"time": ("time", [time], self._dated | {"standard_name": "time", "axis": "T"})}
        if self._start is not None:
            for name, dims, value, attrs in (
                ("forecast_reference_time", (), self._start, self._dated),
                ("forecast_period", "time", [(time - self._start) / 3600], {"units": "hours"}),
            ):
                coords[name] = dims, value, attrs | {"standard_name": name}  # type: ignore[assignment]
        frame = xarray.Dataset(
            {each.name: self._array(each, fields) for each in self._variables},
            coords | self._coords,
            {"Conventions": "CF-1.11", "source": f"pyg-gauge {__version__}"},
        )
        for axis in frame.coords.values():  # CF allows a coordinate no missing values
            axis.encoding["_FillValue"] = None
        return frame

    def _array(self, variable: Variable, fields: np.ndarray) -> tuple[Any, ...]:
        dims = "time", *self._level_dims[variable.name], *self._dims
        values = fields[[self._channels[variable.name, each.level] for each in variable.channels]]
        values = values.reshape(1, *[-1] * bool(variable.levels), *self._shape)
        if (classes := self._classes.get(variable.name)) is None:
            return dims, values, variable.attrs
        codes = np.nan_to_num(values.astype(float), nan=_NO_LABEL).astype(np.int32)
        return dims, codes, variable.attrs | _flags(classes)


def _flags(classes: Classes) -> dict[str, Any]:
    return {
        "flag_values": np.array(classes.codes, np.int32),
        "flag_meanings": " ".join(re.sub(r"\s+", "_", name) for name in classes.names),
        "_FillValue": np.int32(_NO_LABEL),
    }


def _own_attrs(axis: Any, plain: Any) -> dict[str, Any]:
    return plain.attrs | {
        key: axis.attrs[key] for key in ("units", "long_name") if key in axis.attrs
    }


def _as_in_files(variable: Variable, series: Series) -> Variable:
    found = series.archive.variable(variable.name, variable.levels)
    if set(found.levels) != set(variable.levels):  # one of them leaves its only level unnamed
        found = variable._replace(attrs=found.attrs)
    return found._replace(attrs=variable.attrs | found.attrs)
