"""Fill in hidden wind from the wind and temperature around it, on held-out months.

An icosahedral U-Net and a latitude/longitude U-Net of the same size see the same grids, the same
holes and the same loss. The last quarter of the time steps is only used for the final errors.
"""

import argparse
import itertools

import numpy as np
import torch
import xarray
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

from pyg_gauge import geometry, nn
from pyg_gauge.geometry.latlon import unit_vectors
from pyg_gauge.models import IcoUNet
from pyg_gauge.plot import plot_globe

LAT, LON = geometry.panorama_coordinates(48, 96)
UP = torch.tensor(unit_vectors(LAT[:, None], LON)[0]).float()
AREA = torch.tensor(LAT).deg2rad().cos().float()[:, None]
LEVEL, HOLES, HOLE_DEGREES, BATCH = 4, 24, 12, 8


def load(path, rotation):
    """``[time, 3, lat, lon]``: temperature, then wind, of the globe turned by ``rotation``."""
    source, sphere = xarray.open_dataset(path)[["tas", "uas", "vas"]], geometry.icosphere(6)
    turned = sphere.clone().update({"pos": sphere.pos @ rotation, "frame": sphere.frame @ rotation})
    field = nn.LatLonToSphere.from_xarray(turned, source, "scalar+vector")(source)
    return nn.SphereToLatLon(sphere, LAT, LON, "scalar+vector")(torch.tensor(field).float())


def draw_holes(count, generator):
    centers = torch.nn.functional.normalize(
        torch.randn(count, HOLES, 3, generator=generator), dim=-1
    )
    nearest = torch.einsum("bkd,hwd->bkhw", centers, UP).amax(dim=1, keepdim=True)
    return (nearest > np.cos(np.radians(HOLE_DEGREES))).float()


def hide(weather, holes):
    return torch.cat([holes, weather[:, :1], weather[:, 1:] * (1 - holes)], dim=1)


def icosahedral_network():
    return torch.nn.Sequential(
        nn.LatLonToSphere(LEVEL, LAT, LON, "2xscalar+vector"),
        IcoUNet("2xscalar+vector", "vector", LEVEL, widths=(8, 16, 16)),
        nn.SphereToLatLon(LEVEL, LAT, LON, "vector"),
    )


class Block(torch.nn.Sequential):
    def __init__(self, inputs, outputs, stride=1):
        super().__init__(
            torch.nn.CircularPad2d((1, 1, 0, 0)),
            torch.nn.Conv2d(inputs, outputs, 3, stride, (1, 0), bias=False),
            torch.nn.BatchNorm2d(outputs),
            torch.nn.ReLU(),
        )


class LatLonUNet(torch.nn.Module):
    """IcoUNet's layers on the grid, wrapped in longitude."""

    def __init__(self, widths=(18, 34, 35)):
        super().__init__()
        self.down = torch.nn.ModuleList(
            torch.nn.Sequential(Block(a, b, 2 if k else 1), Block(b, b))
            for k, (a, b) in enumerate(itertools.pairwise((4, *widths)))
        )
        self.up = torch.nn.ModuleList(Block(a + b, a) for a, b in itertools.pairwise(widths))
        self.head = torch.nn.Sequential(
            torch.nn.CircularPad2d((1, 1, 0, 0)), torch.nn.Conv2d(widths[0], 2, 3, padding=(1, 0))
        )

    def forward(self, x):
        *skips, x = list(itertools.accumulate(self.down, lambda x, f: f(x), initial=x))[1:]
        for block in reversed(self.up):
            x = torch.nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
            x = block(torch.cat([skips.pop(), x], dim=1))
        return self.head(x)


def mean_square_error(prediction, weather, region):
    squares = (prediction - weather[:, 1:]).square().sum(dim=1, keepdim=True)
    return (squares * region * AREA).sum() / (region * AREA).sum()


def train(network, weather, steps):
    generator = torch.Generator().manual_seed(0)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    for _ in range(steps):
        batch = weather[torch.randint(len(weather), (BATCH,), generator=generator)]
        holes = draw_holes(BATCH, generator)
        optimizer.zero_grad()
        mean_square_error(network(hide(batch, holes)), batch, holes).backward()
        optimizer.step()
        schedule.step()
    return network.eval().requires_grad_(False)


def draw(rows, speed, path):
    to_sphere = nn.LatLonToSphere(5, LAT, LON, "vector")
    figure = Figure(figsize=(11, 5.6), dpi=90, layout="constrained")
    for line, (globe, panels) in zip(figure.subplots(2, 4), rows.items(), strict=True):
        for axes, (title, wind) in zip(line, panels.items(), strict=True):
            plot_globe(to_sphere(wind * speed), center=(-55, 0), axes=axes, vmin=0, vmax=11)
            axes.set_title(f"{title}, {globe}", fontsize=10)
    figure.colorbar(axes.collections[0], ax=figure.axes, label="Wind speed (m/s)", shrink=0.7)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="NetCDF with uas, vas and tas")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--picture", default="wind_inpainting.png")
    options = parser.parse_args()
    rotation = torch.tensor(Rotation.from_euler("xz", [70, 25], degrees=True).as_matrix()).float()
    earth, rotated = load(options.file, torch.eye(3)), load(options.file, rotation)
    split = 3 * len(earth) // 4
    temperature, speed = earth[:split, 0], earth[:split, 1:].square().mean().sqrt()
    mean = torch.tensor([temperature.mean(), 0, 0])[:, None, None]
    scale = torch.tensor([temperature.std(), speed, speed])[:, None, None]
    earth, rotated = (earth - mean) / scale, (rotated - mean) / scale

    torch.manual_seed(0)
    networks = {"Icosahedral": icosahedral_network(), "Lat/lon CNN": LatLonUNet()}
    tests = {
        "Earth": earth[split:].repeat(16, 1, 1, 1),
        "rotated": rotated[split:].repeat(16, 1, 1, 1),
    }
    holes = draw_holes(len(tests["Earth"]), torch.Generator().manual_seed(1))
    polar = holes * torch.tensor(np.abs(LAT) > 60)[:, None]
    panels = {
        globe: {"Truth": test[0, 1:], "Input": test[0, 1:].where(holes[0] == 0, torch.nan)}
        for globe, test in tests.items()
    }
    print("RMS error of the hidden wind, m/s")
    print("| Model | Parameters | Overall | Beyond 60° | Rotated globe |")
    for name, network in networks.items():
        train(network, earth[:split], options.steps)
        filled = {globe: network(hide(test, holes)) for globe, test in tests.items()}
        cases = ("Earth", holes), ("Earth", polar), ("rotated", holes)
        errors = [
            speed * mean_square_error(filled[g], tests[g], region).sqrt() for g, region in cases
        ]
        size = sum(parameter.numel() for parameter in network.parameters())
        print(f"| {name} | {size:,} |", " | ".join(f"{error:.2f}" for error in errors), "|")
        for globe, test in tests.items():
            panels[globe][name] = test[0, 1:].where(holes[0] == 0, filled[globe][0])
    draw(panels, speed, options.picture)


if __name__ == "__main__":
    main()
