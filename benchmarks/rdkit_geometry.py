"""What the shipped models lose when RDKit builds the geometry from SMILES, in place of DFT."""

import argparse

import torch
from measure import print_header, print_row
from torch_geometric.data import Batch

from pyg_gauge.datasets import QM9, read_molecules
from pyg_gauge.models import load_pretrained

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--molecules", type=int, default=1000, help="the first of the test set")
parser.add_argument("--root", default="datasets")
options = parser.parse_args()

dataset = QM9(f"{options.root}/qm9")
pairs = [
    (data, built)
    for data in dataset[dataset.get_idx_split()["test"][: options.molecules]]
    if (built := next(read_molecules(data.smiles)).data) is not None
    and sorted(built.z.tolist()) == sorted(data.z.tolist())
]
print(f"RDKit built {len(pairs):,} of {options.molecules:,} molecules")
exact, generated = (Batch.from_data_list(list(side)) for side in zip(*pairs, strict=True))
print_header("Model", "DFT, mean", "DFT, median", "RDKit, mean", "RDKit, median")
for name in ("U0", "mu"):
    model, column = load_pretrained(f"qm9-{name}"), QM9.target_index(name)
    unit, factor = QM9.targets[column].error_unit
    with torch.no_grad():
        errors = [factor * (model(each) - exact.y[:, column]).abs() for each in (exact, generated)]
    print_row(f"{name}, {unit}", *(float(f(e)) for e in errors for f in (torch.mean, torch.median)))
