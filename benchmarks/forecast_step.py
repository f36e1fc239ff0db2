"""One forecast step of 13 fields on finer and finer grids, each in a process of its own."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray
from measure import describe_machine, milliseconds, print_header, print_row

from pyg_gauge import models
from pyg_gauge.cli import main
from pyg_gauge.models.gridded.files import predicted_frames
from pyg_gauge.train import sphere_task

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, nargs="+", default=[361, 721])
parser.add_argument("--in-folder", type=Path, help=argparse.SUPPRESS)
options = parser.parse_args()


def prepare(folder, rows):
    """Random fields and an untrained model, which take as long as real ones."""
    grid = {"lat": np.linspace(90, -90, rows), "lon": np.arange(2 * rows - 2) * 180 / (rows - 1)}
    noise = np.random.default_rng(0).standard_normal((5, 3, rows, 2 * rows - 2), "f4")
    fields = dict.fromkeys("ztuv", (("time", "level", *grid), noise))
    fields["sp"] = ("time", *grid), noise[:, 0]
    times = "time", [0, 6, 12, 18, 24], {"units": "hours since 2000-01-01"}
    dataset = xarray.Dataset(fields, grid | {"time": times, "level": [850, 500, 250]})
    dataset.to_netcdf(folder / "now.nc")
    model = sphere_task(folder / "now.nc", ["z", "t", "sp"], ["u,v"]).network
    models.save_model(model, folder / "model")


def measure(folder):
    start, files = time.perf_counter(), [folder / "now.nc", "--output", folder / "next.nc"]
    assert main(["predict", f"--model={folder / 'model'}", *map(str, files)]) == 0
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model = models.load_model(folder / "model")
    frames = predicted_frames(model, folder / "now.nc", 1000, None)
    (step,) = milliseconds(lambda: next(frames), warm_up=1)
    shape = " x ".join(map(str, model.inputs.grid.shape))
    print_row(shape, model.config["level"], step, 1000 * step / model.cells, seconds, peak / 1024)


if options.in_folder:
    measure(options.in_folder)
else:
    print(describe_machine())
    print_header("Grid", "Level", "A step, ms", "µs a cell", "`predict`, s", "Its peak, MB")
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            prepare(Path(folder), rows)
            subprocess.run([sys.executable, __file__, f"--in-folder={folder}"], check=True)
