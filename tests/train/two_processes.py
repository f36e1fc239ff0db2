"""Train a tiny molecular model on argv[1] processes, and write what each saw to argv[2]."""

import os
import sys
import time

import torch
from torch_geometric.data import Batch, Data

from pyg_gauge.models import MoleculeNet
from pyg_gauge.train import Task, fit
from pyg_gauge.train.module import TaskModule
from pyg_gauge.train.task import Split

rank, gradients, losses = int(os.environ.get("LOCAL_RANK", 0)), [], []
torch.manual_seed(0)
molecules = [
    Data(
        z=torch.tensor([1, 6, 8]), pos=torch.randn(3, 3), y=torch.randn(1), number=torch.tensor([n])
    )
    for n in range(37)
]
split = Split(37, lambda positions: Batch.from_data_list([molecules[n] for n in positions]))


def loss(prediction, batch):
    time.sleep(0.01 * rank)  # the ranks' own clocks would disagree
    losses.append(batch.number.tolist())
    return (prediction - batch.y).square().mean()


def metrics(prediction, batch):
    return {"mae": (prediction - batch.y).abs(), "square": batch.number**2}


def keep_gradients(module):
    gradients.append(torch.cat([each.grad.flatten() for each in module.parameters()]))


TaskModule.on_after_backward = keep_gradients
model = MoleculeNet(irreps="4x0e+2x1o", layers=2)
task = Task("tiny", model, split, split, {"": split}, loss, metrics, {"mae": "eV"}, batch_size=4)
results = fit(task, 0.02, sys.argv[2], devices=int(sys.argv[1]))
torch.save((gradients[0], losses, results), f"{sys.argv[2]}/rank{rank}.pt")
