"""Simulate six-hourly weather for the forecasting tutorial, as one NetCDF file for each year.

The atmosphere is quasi-geostrophic, with two layers and spherical harmonics up to degree 21.
Heating drives a jet in each hemisphere, which breaks into storms over two mountain ranges. It is
chaotic like real weather, but far simpler.
"""

import argparse
from pathlib import Path

import numpy as np
import xarray
from scipy.special import sph_harm_y
from tqdm import trange

DEGREE, ROWS = 21, 32
RADIUS, SPIN, DEFORMATION = 6.371e6, 7.292e-5, 7e5  # in metres and seconds
DAY, STEP = 86_400, 2_700

sines, weights = np.polynomial.legendre.leggauss(ROWS)
lat, lon = np.arcsin(sines), np.arange(2 * ROWS) * np.pi / ROWS
north, east = (each.ravel() for each in np.meshgrid(lat, lon, indexing="ij"))

# Real harmonics and their gradients, as matrices from coefficients to cells
degree, order = np.array([(n, m) for n in range(1, DEGREE + 1) for m in range(-n, n + 1)]).T[
    ..., None
]
values, slopes = sph_harm_y(degree, abs(order), np.pi / 2 - north, east, diff_n=1)
phase = np.select([order > 0, order < 0], [2**0.5, -1j * 2**0.5], 1)
to_cells = (phase * values).real
to_north = -(phase * slopes[..., 0]).real / RADIUS
to_east = (phase * slopes[..., 1]).real / (RADIUS * np.cos(north))
to_gradient = np.hstack([to_east, to_north]).astype("f4")
from_cells = (to_cells * np.repeat(weights, 2 * ROWS) * np.pi / ROWS).T.astype("f4")
laplacian = -(degree * (degree + 1))[:, 0] / RADIUS**2

mountains = sum(
    2000 * np.exp(-((north - y) ** 2 + (east - x) ** 2) / 0.08) for y, x in ((0.6, 1.6), (0.7, 4.4))
)
planetary = (
    2 * SPIN * np.sin(north) * np.stack([1 + 0 * mountains, 1 + mountains / 9000]) @ from_cells
)
# The upper layer's lead over the lower that heating aims for, and its change with the season
jets = -14 * RADIUS * (north - np.sin(4 * north) / 4) @ from_cells
seasons = -3 * RADIUS * np.abs(north - np.sin(4 * north) / 4) @ from_cells


def stream(vorticity):
    """Both layers' stream functions, from their potential vorticities less the planet's."""
    mean = vorticity.mean(axis=0) / laplacian
    half_shear = (vorticity[0] - vorticity[1]) / 2 / (laplacian - 2 / DEFORMATION**2)
    return np.stack([mean + half_shear, mean - half_shear])


def tendency(vorticity, time):
    psi = stream(vorticity)
    gradients = np.vstack([psi, vorticity + planetary]).astype("f4") @ to_gradient
    (psi_x, psi_y), (q_x, q_y) = gradients.reshape(2, 2, 2, -1).swapaxes(1, 2)
    aim = jets + seasons * np.cos(2 * np.pi * time / (365 * DAY))
    heating = (psi[0] - psi[1] - aim) / (DEFORMATION**2 * 20 * DAY)
    friction = laplacian * psi[1] / (4 * DAY)
    mixing = (laplacian / laplacian.min()) ** 4 * vorticity / DAY
    return (psi_y * q_x - psi_x * q_y) @ from_cells + [heating, -heating - friction] - mixing


def states():
    """The stream functions every six hours, by Adams and Bashforth's third-order steps."""
    vorticity = 1e-7 * np.random.default_rng(0).normal(size=planetary.shape)
    time, past = -60 * DAY, [0, 0]
    while True:
        if time >= 0 and time % (DAY // 4) == 0:
            yield stream(vorticity)
        past = [tendency(vorticity, time), *past[:2]]
        vorticity = vorticity + STEP * (23 * past[0] - 16 * past[1] + 5 * past[2]) / 12
        time += STEP


def as_dataset(psi, year):
    height = np.array([[1.02e5], [2.5e4]]) + 2 * SPIN * np.sin(north) * (psi @ to_cells)
    fields = {
        "z": (height, "geopotential", "m2 s-2"),
        "u": (-psi @ to_north, "eastward_wind", "m s-1"),
        "v": (psi @ to_east, "northward_wind", "m s-1"),
    }
    dims, shape = ("time", "level", "lat", "lon"), (len(psi), 2, ROWS, 2 * ROWS)
    dates = {"units": f"hours since {year}-01-01", "calendar": "noleap"}
    return xarray.Dataset(
        {
            name: (dims, each.reshape(shape).astype("f4"), {"standard_name": kind, "units": units})
            for name, (each, kind, units) in fields.items()
        },
        {
            "time": ("time", 6 * np.arange(len(psi)), dates),
            "level": ("level", [250, 750], {"units": "hPa"}),
            "lat": ("lat", np.degrees(lat), {"units": "degrees_north"}),
            "lon": ("lon", np.degrees(lon), {"units": "degrees_east"}),
        },
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--years", type=int, default=3)
parser.add_argument("--days", type=int, default=365, help="in each file")
options = parser.parse_args()

options.folder.mkdir(parents=True, exist_ok=True)
weather = states()
for year in range(2001, 2001 + options.years):
    psi = np.array([next(weather) for _ in trange(4 * options.days, desc=str(year), disable=None)])
    dataset = as_dataset(psi, year)
    dataset.to_netcdf(options.folder / f"{year}.nc")
orography = ("lat", "lon"), mountains.reshape(ROWS, -1), {"units": "m"}
constants = xarray.Dataset({"orography": orography}, {"lat": dataset.lat, "lon": dataset.lon})
constants.to_netcdf(options.folder / "constants.nc")
