"""Train a tiny molecular model, and write what each process saw into the run's folder.

The arguments are ``fit``'s as JSON, and the step at which the last process gets SIGTERM.
"""

import json
import signal
import sys
import time
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch_geometric.data import Batch, Data

from pyg_gauge.models import MoleculeNet
from pyg_gauge.train import Task, fit
from pyg_gauge.train.module import TaskModule
from pyg_gauge.train.task import Split


def train(options, stop_at=0):
    torch.manual_seed(0)
    z, gradients, batches = torch.tensor([1, 6, 8]), [], []
    molecules = [
        Data(z=z, pos=torch.randn(3, 3), y=torch.randn(1), number=torch.tensor([n]))
        for n in range(37)
    ]
    split = Split(37, lambda positions: Batch.from_data_list([molecules[n] for n in positions]))

    def loss(prediction, batch):
        time.sleep(0.01 * rank())  # the ranks' own clocks would disagree
        batches.append(batch.number.tolist())
        if len(batches) == stop_at and rank() == 1:
            signal.raise_signal(signal.SIGTERM)
        return (prediction - batch.y).square().mean()

    def metrics(prediction, batch):
        return {"mae": (prediction - batch.y).abs(), "square": batch.number**2}

    def keep_gradients(module):
        gradients.append(torch.cat([each.grad.flatten() for each in module.parameters()]))

    model = MoleculeNet(irreps="4x0e+2x1o", layers=2)
    task = Task(
        "tiny", model, split, split, {"": split}, loss, metrics, {"mae": "eV"}, batch_size=4
    )
    with patch.object(TaskModule, "on_after_backward", keep_gradients):
        results = fit(task, **options)
    return gradients, batches, results


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


if __name__ == "__main__":
    seen = train(json.loads(sys.argv[1]), int(sys.argv[2]))
    torch.save(seen, f"{seen[2]['folder']}/rank{rank()}.pt")
