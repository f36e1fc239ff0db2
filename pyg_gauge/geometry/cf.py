"""What the CF conventions say of an xarray object: where its grid is, and what is missing."""

import re
from typing import Any

import numpy as np

from .earth_grid import EarthGrid

Array = np.ndarray

# What netCDF leaves in cells that were never written. Bytes have no such value.
_DEFAULT_FILLS = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}
_DEFAULT_FILLS |= {"i8": -9223372036854775806, "u8": 18446744073709551614}
_DEFAULT_FLOAT_FILL = 9.969209968386869e36


def find_coordinates(array: Any) -> tuple[Any, Any]:
    """The latitudes and longitudes of a ``DataArray`` or ``Dataset``.

    Each has a dimension of its own, or else both have the same ones, in the same order.
    """
    lat, lon = _find_axis(array, "latitude", "north"), _find_axis(array, "longitude", "east")
    if set(lat.dims) == set(lon.dims):
        return lat, lon.transpose(*lat.dims)
    if lat.ndim > 1 or lon.ndim > 1:
        raise ValueError(f"'{lat.name}' and '{lon.name}' do not have the same dimensions")
    return lat, lon


def find_grid(array: Any) -> tuple[EarthGrid, tuple[str, ...]]:
    """The grid of a ``DataArray`` or ``Dataset``, and its dimensions."""
    lat, lon = find_coordinates(array)
    degrees = (
        np.degrees(each.values)
        if str(each.attrs.get("units")).lower().startswith("rad")
        else each.values
        for each in (lat, lon)
    )
    dims = tuple(dict.fromkeys(lat.dims + lon.dims))
    return EarthGrid(next(degrees), next(degrees), lat.dims == lon.dims), dims


def plain_coordinates(grid: EarthGrid) -> dict[str, Any]:
    """``lat`` and ``lon`` for a new ``Dataset``."""
    import xarray

    cells = ("cell",) if grid.lat.ndim == 1 else tuple("zyx"[-grid.lat.ndim :])
    return {
        axis[:3]: xarray.Variable(
            cells if grid.is_scattered else axis[:3],
            values,
            {"standard_name": axis, "units": f"degrees_{direction}"},
        )
        for axis, direction, values in (
            ("latitude", "north", grid.lat),
            ("longitude", "east", grid.lon),
        )
    }


def around(dataset: Any, name: str) -> Any:
    """What a ``Dataset`` holds along one variable's dimensions. Others may be on other grids."""
    used = dataset[name].dims
    near = dataset.drop_dims([dim for dim in dataset.dims if dim not in used])
    near.encoding = {"coordinates": dataset[name].encoding.get("coordinates", "")}
    return near


def _find_axis(array: Any, axis: str, direction: str) -> Any:
    variables = array.variables if hasattr(array, "data_vars") else array.coords
    attributes = {name: each.attrs for name, each in variables.items() if each.ndim}
    unit = rf"degrees?[_ ]?({direction}|{direction[0]})"
    declared = [
        name
        for name, attrs in attributes.items()
        if attrs.get("standard_name") == axis
        or re.fullmatch(unit, str(attrs.get("units")).strip().lower())
    ]
    named = [name for name in attributes if str(name).lower() in (axis, axis[:3])]
    # Those of a rotated pole are not the Earth's.
    names = [n for n in declared or named if attributes[n].get("standard_name") != f"grid_{axis}"]
    # Bounds have one more dimension.
    fewest = min((variables[name].ndim for name in names), default=0)
    names = [name for name in names if variables[name].ndim == fewest]
    # An ocean model's staggered grids share their dimensions, and each variable names its own.
    own = str(array.encoding.get("coordinates")).split()
    names = [name for name in names if name in array.dims or name in own] or names
    first = min(names, key=lambda name: name not in array.dims, default=None)
    rivals = [n for n in names if first not in array.dims or variables[n].dims != (first,)]
    if first is None or any(not variables[n].equals(variables[first]) for n in rivals):
        raise ValueError(
            f"Expected one {axis} coordinate along the dimensions {list(array.dims)}, named "
            f"'{axis[:3]}' or in 'degrees_{direction}', but found {names}"
        )
    return array[first]


def known_values(array: Any) -> Array:
    """A ``DataArray``'s unpacked values, with NaN for all that is missing.

    xarray applies ``_FillValue`` and ``missing_value``, but no default fill and no valid range.
    """
    import xarray

    is_as_stored = "dtype" in array.encoding  # which arithmetic drops, unlike selection
    alone = xarray.Dataset({"values": array.variable})
    decoded = xarray.decode_cf(alone, decode_times=False, decode_timedelta=False)["values"]
    values, encoding = decoded.values, decoded.encoding
    values = values.astype(np.result_type(values.dtype, "f4"))
    stored = np.dtype(encoding["dtype"])

    def unpacked(numbers: Any) -> Array:
        """In xarray's own steps, so that equal numbers in the file stay equal."""
        numbers = np.asarray(numbers)
        if encoding.get("_Unsigned") == "true":
            numbers = numbers.astype(f"u{stored.itemsize}")
        numbers = np.array(numbers, values.dtype, ndmin=1)
        numbers *= encoding.get("scale_factor", 1)
        numbers += encoding.get("add_offset", 0)
        return numbers

    missing = ~np.isfinite(values) | (np.abs(values) >= np.float32(_DEFAULT_FLOAT_FILL))
    if stored.kind == "f":  # xarray misses a double that stands for a float
        fills = np.asarray([encoding.get("missing_value", [])], stored).ravel()
        missing |= np.isin(values, unpacked(np.append(fills, _DEFAULT_FLOAT_FILL).astype(stored)))
    elif is_as_stored and "_FillValue" not in encoding and stored.str[1:] in _DEFAULT_FILLS:
        missing |= values == unpacked(_DEFAULT_FILLS[stored.str[1:]])

    invalid = np.zeros_like(missing)
    for limit, sign in _limits(decoded.attrs):
        # CF wants limits of the stored type. Reanalyses give packed integers unpacked limits.
        if limit.dtype.kind != "f" or stored.kind == "f":
            limit, sign = unpacked(limit), sign * np.sign(encoding.get("scale_factor", 1))
        limit = limit.astype(values.dtype)
        invalid |= values > limit if sign > 0 else values < limit
    if is_as_stored:
        missing |= invalid
    elif invalid[~missing].any() and not invalid[~missing].all():
        raise ValueError(
            f"Some values of '{array.name}' are outside of its valid range, which may be from "
            "before it was changed. Mask them, or delete the range from its attributes."
        )
    values[missing] = np.nan
    return values


def _limits(attrs: dict[str, Any]) -> list[tuple[Array, int]]:
    """Each end of the valid range, with -1 for the lower and 1 for the upper."""
    ends = attrs.get("valid_range", (attrs.get("valid_min"), attrs.get("valid_max")))
    ends = re.findall(r"[^\s,]+", ends) if isinstance(ends, str) else ends
    return [
        (np.asarray(end, float if isinstance(end, str) else None), sign)
        for end, sign in zip(ends, (-1, 1), strict=True)
        if end is not None
    ]
