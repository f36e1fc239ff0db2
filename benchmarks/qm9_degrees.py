"""L1Net's question: what do angular features add, at equal depth, size and number of steps?"""

import argparse
from pathlib import Path

from measure import print_header, print_row
from runs import train_all

from pyg_gauge.models import MoleculeNet

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", default="1000")
parser.add_argument("--jobs", type=int, default=1, help="runs at a time, which share out the cores")
parser.add_argument("--root", default="datasets")
parser.add_argument("--out", type=Path, default="runs/qm9-degrees")
options = parser.parse_args()


def size(irreps):
    return sum(each.numel() for each in MoleculeNet(irreps=irreps).parameters())


# Scalars make up for the parameters that a lower degree lacks.
types = {2: "48x0e+16x1o+16x2e"}
for degree, rest in ((1, "+32x1o"), (0, "")):
    candidates = [f"{scalars}x0e{rest}" for scalars in range(48, 100)]
    types[degree] = min(candidates, key=lambda each: abs(size(each) - size(types[2])))

shared = "qm9", f"--steps={options.steps}", f"--root={options.root}"
runs = {
    options.out / f"{target}-{degree}": [*shared, f"--target={target}", f"--irreps={types[degree]}"]
    for degree in range(3)
    for target in ("mu", "U0")
}
results = train_all(runs, options.jobs)
print_header("l", "Hidden type", "Parameters", "Dipole, D", "U0, meV")
for degree, (dipole, energy) in enumerate(zip(results[::2], results[1::2], strict=True)):
    errors = dipole["test"]["mae"], energy["test"]["mae"]
    print_row(degree, types[degree], f"{energy['parameters']:,}", *errors)
