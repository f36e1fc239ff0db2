"""Training on QM9 where Numba finds no OpenMP, as with pip on a Mac, beside where it does."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from measure import describe_machine, print_header, print_row
from runs import train_all

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="datasets")
parser.add_argument("--rounds", type=int, default=3, help="in which the two take turns")
options = parser.parse_args()


def molecules_per_second(layer):
    os.environ["NUMBA_THREADING_LAYER"] = layer
    with tempfile.TemporaryDirectory() as folder:
        (metrics,) = train_all({Path(folder): ["qm9", "--minutes=0.3", f"--root={options.root}"]})
    return metrics["samples_per_second"]


print(describe_machine())
rounds = [[*map(molecules_per_second, ("omp", "workqueue"))] for _ in range(options.rounds)]
print_header("OpenMP, molecules/s", "`workqueue`, molecules/s", "Ratio")
ratios = [workqueue / openmp for openmp, workqueue in rounds]
print_row(*map(statistics.median, (*zip(*rounds, strict=True), ratios)))
