"""Maps of gridded fields, and a gridded model's scores."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial import cKDTree

from ..geometry.cf import find_grid, known_values
from ..geometry.earth_grid import EarthGrid
from ..models.scoring.grid_report import GridReport, Maps

Array = np.ndarray

_ARROWS_ACROSS = 30
_PANELS_ACROSS = 6
_RIVALS = {"model": "-", "persistence": "--", "climatology": ":"}


def _longitudes(lon: Array) -> Array:
    """From -180°, unless that would cut a region in two."""
    western, eastern = (lon + 180) % 360 - 180, lon % 360
    return eastern if np.ptp(eastern) < np.ptp(western) - 10 else western


def _draw_colors(axes: Any, grid: EarthGrid, colors: Array, **style: Any) -> Any:
    lon = _longitudes(grid.lon)
    axes.set(aspect="equal", xlabel="Longitude", ylabel="Latitude")
    if grid.is_scattered:
        size = 1e5 / grid.size
        return axes.scatter(lon, grid.lat, size, colors, linewidths=0, rasterized=True, **style)
    rows, (lon, columns) = grid.lat.argsort(), np.unique(lon, return_index=True)
    colors = colors.reshape(grid.shape)[rows][:, columns]
    return axes.pcolormesh(lon, grid.lat[rows], colors, rasterized=True, **style)


def _draw_arrows(axes: Any, grid: EarthGrid, wind: Array, fastest: float) -> None:
    lat, lon = grid.degrees()
    places = np.stack([_longitudes(lon), lat], axis=1)
    step = np.ptp(places, axis=0).max() / _ARROWS_ACROSS
    middles = (np.unique(places // step, axis=0) + 0.5) * step
    shown = np.unique(cKDTree(places).query(middles)[1])
    scale = fastest / step or 1.0
    axes.quiver(*places[shown].T, *wind[shown].T, scale=scale, scale_units="xy", pivot="mid")


def _sizes(values: Array) -> Array:
    return values[:, 0] if values.shape[1] == 1 else np.hypot(*values.T)


def plot_map(
    field: Any = None, wind: tuple[Any, Any] | None = None, axes: Any = None, **style: Any
) -> Figure:
    """One time and level of a gridded field in colour, with arrows for a wind.

    Args:
        field: An xarray ``DataArray``. By default, the wind's speed.
        wind: The eastward and the northward ``DataArray``, on the same grid.
        axes: Where to draw. By default a new figure.
        style: For Matplotlib, such as ``cmap``, ``vmin`` and ``vmax``.
    """
    arrays = [each for each in (field, *(wind or ())) if each is not None]
    if not arrays:
        raise ValueError("Give a field, a wind or both")
    grid, dims = find_grid(arrays[0])
    for array in arrays:
        if array.size != grid.size:
            raise ValueError(f"Select one map of '{array.name}', which has {dict(array.sizes)}")
    values = np.stack([known_values(each.transpose(..., *dims)).ravel() for each in arrays], axis=1)
    axes = axes or Figure(figsize=(8, 3.8), dpi=130, layout="constrained").subplots()
    colors = _sizes(values if field is None else values[:, :1])
    style = {"cmap": "YlGnBu" if field is None else "RdYlBu_r"} | style
    name = "speed" if field is None else field.name
    label = f"{name} ({arrays[0].attrs.get('units', '')})".removesuffix(" ()")
    axes.figure.colorbar(
        _draw_colors(axes, grid, colors, **style), ax=axes, label=label, shrink=0.9
    )
    if wind is not None:
        _draw_arrows(axes, grid, values[:, -2:], np.nanquantile(_sizes(values[:, -2:]), 0.95))
    return axes.figure


def _draw_maps(figure: Any, maps: Maps) -> None:
    truth, is_wind = _sizes(maps.expected), maps.expected.shape[1] == 2
    panels = {"Truth": maps.expected, "Model": maps.predicted}
    panels["Model minus truth"] = maps.predicted - maps.expected
    limits = {"vmin": 0 if is_wind else np.nanmin(truth), "vmax": np.nanmax(truth)}
    for axes, (title, values) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        style = limits if is_wind or "minus" not in title else {}
        image = _draw_colors(axes, maps.grid, _sizes(values), cmap="YlGnBu", **style)
        if is_wind:
            _draw_arrows(axes, maps.grid, values, np.nanquantile(truth, 0.95))
        axes.set_title(title)
        figure.colorbar(image, ax=axes, shrink=0.7)
    figure.suptitle(f"{maps.label} at {maps.title}", parse_math=False)


def plot_grid_report(report: GridReport) -> Figure:
    """Each field's RMSE and anomaly correlation against the lead, above maps of one prediction."""
    curves: dict[tuple[str, str], list[Any]] = {}
    vectors = {name for s in report.rows if "," in s.variable for name in s.variable.split(",")}
    for score in report.rows:
        if score.hours and score.variable not in vectors:
            curves.setdefault((score.field, score.metric), []).append(score)
    rows = math.ceil(len(curves) / _PANELS_ACROSS)
    figure: Any = Figure(figsize=(16, 2.3 * rows + 3.2), dpi=100, layout="constrained")
    upper, lower = figure.subfigures(2, height_ratios=(2.3 * rows + 0.01, 3.2))
    for number, ((name, metric), scores) in enumerate(curves.items(), 1):
        axes = upper.add_subplot(rows, _PANELS_ACROSS, number)
        for rival, line in _RIVALS.items():
            values = np.array([getattr(each, rival) for each in scores], float)
            marker = "o" if len(scores) == 1 else None
            axes.plot([s.hours / 24 for s in scores], values, line, marker=marker, label=rival)
        axes.set_title(f"{name}: {metric.upper()} {scores[0].unit}", parse_math=False)
        axes.set_xlabel("Days ahead")
        axes.grid(alpha=0.3)
        if number == 1:
            axes.legend()
    if report.maps is not None:
        _draw_maps(lower, report.maps)
    return figure
