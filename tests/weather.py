"""Weather with a known future: a pattern that turns eastward at a steady rate."""

import numpy as np
import xarray

from pyg_gauge import geometry

DEGREES_AN_HOUR = 2.5


def weather(hours, rows=12, calendar="standard", since="2001-01-01"):
    """Undecoded, with ``z``, ``u`` and ``v`` on two levels, ``sp``, and the labels ``high``."""
    (lat, lon), hours = geometry.panorama_coordinates(rows, 2 * rows), np.asarray(hours, float)
    north = np.radians(lat)[:, None]
    east = np.radians(lon - DEGREES_AN_HOUR * hours[:, None, None])
    wave, strengths = np.cos(north) * np.cos(east), np.array([1, 2])[:, None, None]
    upper, flat = ("time", "level", "lat", "lon"), ("time", "lat", "lon")
    u, v = np.sin(north) * np.cos(east), -np.sin(east) + 0 * north
    variables = {
        "z": (upper, strengths * (15e3 + 500 * wave[:, None]), {"units": "m2 s-2"}),
        "u": (upper, strengths * 10 * u[:, None], {"units": "m s-1"}),
        "v": (upper, strengths * 10 * v[:, None], {"units": "m s-1"}),
        "sp": (flat, 1e5 + 900 * np.cos(north) * np.sin(east), {"units": "Pa"}),
        "high": (flat, np.where(wave > 0.3, 7, 2)),
    }
    coordinates = {
        "time": ("time", hours, {"units": f"hours since {since}", "calendar": calendar}),
        "level": ("level", [850, 500], {"units": "hPa"}),
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", lon, {"units": "degrees_east"}),
    }
    return xarray.Dataset(variables, coordinates)


def save(dataset, path, **options):
    dataset.to_netcdf(path, **options)
    return path
