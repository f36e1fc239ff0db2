"""Frames a second in training on forces, beside mace-torch on the same file and batch size.

mace-torch needs an older e3nn, so give the ``mace_run_train`` of an environment of its own.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import describe_machine, print_header, print_row
from runs import train_all

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train", type=Path, help="extended XYZ with 'energy' and 'forces'")
parser.add_argument("--mace", required=True, metavar="MACE_RUN_TRAIN")
parser.add_argument("--irreps", default="32x0e+32x1o", help="MACE's hidden type")
parser.add_argument("--layers", type=int, default=3, help="ours, to match MACE's size")
parser.add_argument("--batch-sizes", type=int, nargs="+", default=[5, 32])
parser.add_argument("--rounds", type=int, default=3, help="in which the two take turns")
options = parser.parse_args()


def mace(folder, batch_size):
    """Its own clock for each step, which leaves out loading. The median leaves out warming up."""
    settings = {
        "name": "peer",
        "train_file": options.train.resolve(),
        "valid_fraction": 0.05,
        "energy_key": "energy",
        "forces_key": "forces",
        "E0s": "average",
        "hidden_irreps": options.irreps,
        "r_max": 5.0,
        "batch_size": batch_size,
        "max_num_epochs": 1,
        "default_dtype": "float32",
        "device": "cpu",
        "plot": False,
    }
    command = [options.mace, *(f"--{key}={value}" for key, value in settings.items())]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    lines = map(json.loads, next(folder.glob("results/*_train.txt")).read_text().splitlines())
    seconds = statistics.median(line["time"] for line in lines if line["mode"] == "opt")
    count = "import torch, mace; model = torch.load('peer.model', weights_only=False)"
    count += "; print(sum(each.numel() for each in model.parameters()))"
    printed = subprocess.check_output(
        [Path(options.mace).with_name("python"), "-c", count], cwd=folder
    )
    return int(printed.split()[-1]), batch_size / seconds


print(describe_machine())
print_header("Batch", "MACE, parameters", "Frames/s", "Ours, parameters", "Frames/s", "Ratio")
rows = {size: [] for size in options.batch_sizes}
for size in options.batch_sizes * options.rounds:
    with tempfile.TemporaryDirectory() as folder:
        parameters, speed = mace(Path(folder), size)
        arguments = ["atoms", str(options.train), "--minutes=0.5", f"--batch-size={size}"]
        (ours,) = train_all({Path(folder) / "ours": [*arguments, f"--layers={options.layers}"]})
    rate = ours["samples_per_second"]
    rows[size].append((speed, rate, rate / speed))
    print(f"Batch {size}: {speed:.1f} and {rate:.1f} frames/s", file=sys.stderr)
for size, rounds in rows.items():
    speed, rate, ratio = map(statistics.median, zip(*rounds, strict=True))
    print_row(size, f"{parameters:,}", speed, f"{ours['parameters']:,}", rate, ratio)
