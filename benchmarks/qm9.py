"""Our QM9 command beside PyG's SchNet: the same target, split and time budget."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import torch
from measure import describe_machine, print_header, print_row
from torch_geometric.loader import DataLoader
from torch_geometric.nn.models import SchNet

from pyg_gauge.datasets import QM9
from pyg_gauge.geometry import edge_vectors, radius_graph
from pyg_gauge.models import MoleculeNet
from pyg_gauge.train.references import calibrate


def interaction_graph(pos, batch):
    """PyG's own search needs pyg-lib. SchNet gets our cutoff, which is quicker than its 10 Å."""
    edge_index = radius_graph(pos, 5.0, batch)
    return edge_index, edge_vectors(pos, edge_index).norm(dim=1)


def train_schnet(root, minutes):
    dataset, column = QM9(root / "qm9"), QM9.target_index("U0")
    split = dataset.get_idx_split()
    # The same fitted reference energies as ours.
    fitted, sample = MoleculeNet(), next(iter(DataLoader(dataset[split["train"]], 110_000)))
    sample.y = sample.y[:, [column]]
    calibrate(fitted, lambda: [sample])
    torch.manual_seed(0)
    model = SchNet(cutoff=5.0, interaction_graph=interaction_graph)

    def errors(batch):
        base = (
            torch.zeros(len(batch)).double().index_add_(0, batch.batch, fitted.reference[batch.z])
        )
        return (model(batch.z, batch.pos, batch.batch)[:, 0] + base - batch.y[:, column]).abs()

    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    start, elapsed, molecules = None, 0.0, 0
    while elapsed < 60 * minutes:
        for batch in DataLoader(dataset[split["train"]], 32, shuffle=True):
            done = elapsed / (60 * minutes)
            optimizer.param_groups[0]["lr"] = 1e-3 * min(0.01 + done / 0.02, 1 - done)
            optimizer.zero_grad()
            errors(batch).mean().backward()
            optimizer.step()
            molecules += 0 if start is None else len(batch)
            start = start or time.monotonic()
            if (elapsed := time.monotonic() - start) >= 60 * minutes:
                break
    with torch.no_grad():
        test = torch.cat([errors(batch) for batch in DataLoader(dataset[split["test"]], 32)])
    return molecules / elapsed, 1000 * float(test.mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--root", type=Path, default="datasets")
    parser.add_argument("--out", type=Path, default="runs/benchmark-qm9")
    options = parser.parse_args()
    flags = [f"--{name}={value}" for name, value in vars(options).items()]
    subprocess.run([sys.executable, "-m", "pyg_gauge.cli", "train", "qm9", *flags], check=True)
    ours = json.loads((options.out / "metrics.json").read_text())
    print(describe_machine())
    print_header("Model", "Molecules/s", "Test MAE, meV")
    print_row("`pyg-gauge train qm9`", ours["samples_per_second"], ours["test"]["mae"])
    print_row("PyG's SchNet", *train_schnet(options.root, options.minutes))
