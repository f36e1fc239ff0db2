"""Three-day forecasts beside a latitude/longitude U-Net and SFNO, on the same time and recipe.

FOLDER holds ``year_1.nc`` to ``year_3.nc``, with z, t, u and v on pressure levels and sp, and
``constants.nc``. The first two years train and the third tests. SFNO needs torch-harmonics 1.0.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
import torch
from measure import describe_machine, print_header, print_row
from peers.forecasters import LatLonUNet, OnCells, sfno

from pyg_gauge import models
from pyg_gauge.models.gridded.errors import area_mean
from pyg_gauge.models.gridded.files import forecasts
from pyg_gauge.readers.series import Series
from pyg_gauge.train import fit, sphere_task

PEERS = {"unet": LatLonUNet, "sfno": sfno}
SCORED = [("z", 500), ("t", 850), ("u,v", 850)]
STEPS_A_DAY = 4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--models", nargs="+", choices=["ours", *PEERS], default=["ours", *PEERS])
parser.add_argument("--minutes", type=float, default=20)
parser.add_argument("--out", type=Path, default=Path("runs/weather"))
options = parser.parse_args()
years = [options.folder / f"year_{number}.nc" for number in (1, 2, 3)]
constants = options.folder / "constants.nc"


def trained(name):
    """A second call finds the run finished, and only reads its weights."""
    task = sphere_task(years[:2], ["z", "t", "sp"], ["u,v"], static=constants)
    if name in PEERS:
        task.model.model = OnCells(task.network, constants, PEERS[name])
    results = fit(task, options.minutes, options.out / name)
    if name not in PEERS:
        return models.load_model(results["folder"]), results
    task.model.load_state_dict(torch.load(Path(results["folder"]) / "weights.pt"))
    return task.network.eval(), results


def errors(model):
    rows = models.evaluate_grid(model, years[2], steps=5 * STEPS_A_DAY).rows
    return {(row.variable, row.level, row.hours): row for row in rows if row.metric == "rmse"}


def print_climate(model):
    """The global mean, and the spread over time, of a year's rollout and of the year itself."""
    series, climate = Series.like(model.inputs, years[2]), model.outputs
    past, future = np.split(series.times, [model.history])
    truth = torch.from_numpy(series.read(future))
    rollout = climate.values(torch.cat(list(forecasts(model, series, past, len(future)))))
    maps = itertools.product((torch.mean, torch.std), (rollout, truth))
    figures = torch.stack([area_mean(reduce(x, dim=0), climate.shares()) for reduce, x in maps])
    print_header("Field", "Mean", "True mean", "Spread", "True spread")
    for channel, row in zip(climate.layout.channels, figures.T.tolist(), strict=True):
        print_row(channel, *row)


warnings.simplefilter("ignore", FutureWarning)
print(describe_machine())
runs = {name: trained(name) for name in options.models}
titles = [f"{name} {level}, 3 days" for name, level in SCORED]
print_header("Model", "Parameters", "Steps", *titles, "z 500, 1 day", "z 500, 5 days")
cells = [(*each, 72) for each in SCORED] + [("z", 500, 24), ("z", 500, 120)]
for name, (model, results) in runs.items():
    found = errors(model)
    print_row(name, results["parameters"], results["steps"], *(found[c].model for c in cells))
print_row("persistence", "", "", *(found[cell].persistence for cell in cells))
if "ours" in runs:
    print_climate(runs["ours"][0])
