"""All twelve QM9 targets, beside the published errors. Run it again to resume it."""

import argparse
from pathlib import Path

from measure import print_header, print_row
from runs import train_all

from pyg_gauge.datasets import QM9
from pyg_gauge.train.qm9 import PUBLISHED

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", default="10", help="for each target")
parser.add_argument("--jobs", type=int, default=1, help="runs at a time, which share out the cores")
parser.add_argument("--root", default="datasets")
parser.add_argument("--out", type=Path, default="runs/qm9-table")
options = parser.parse_args()

QM9(f"{options.root}/qm9")  # processed once, before the runs start
shared = "qm9", f"--minutes={options.minutes}", f"--root={options.root}"
runs = {options.out / each.name: [*shared, f"--target={each.name}"] for each in QM9.targets}
results = train_all(runs, options.jobs)
print_header("Target", "Unit", f"Ours, {options.minutes} minutes", *PUBLISHED)
for target, result, *published in zip(QM9.targets, results, *PUBLISHED.values(), strict=True):
    print_row(target.name, target.error_unit[0], result["test"]["mae"], *published)
