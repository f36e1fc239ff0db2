"""The smallest task: a line through points."""

import itertools
import signal

import pytest
import torch
from torch_geometric.data import Data

from pyg_gauge.train import Split, Task, fit


class Line(torch.nn.Linear):
    def forward(self, batch):
        return super().forward(batch.x)[:, 0]


def line_task(valid_slope=2.0, die_after=None):
    seen = []

    def split(slope, size=64):
        x = torch.linspace(-1, 1, size)
        return Split(size, lambda rows: Data(x=x[rows, None], y=slope * x[rows], rows=rows))

    def loss(prediction, batch):
        if die_after is not None and die_after():
            raise RuntimeError("killed")
        seen.append(batch.rows.tolist())
        return (prediction - batch.y).abs().mean()

    def metrics(prediction, batch):
        return {"mae": (prediction - batch.y).abs()}

    torch.manual_seed(0)
    splits = split(2.0), split(valid_slope), {"": split(2.0, 51)}
    return Task(
        "line", Line(1, 1), *splits, loss, metrics, {"mae": "m"}, batch_size=8, learning_rate=0.05
    ), seen


def at_call(number, function, action):
    """``function``, with ``action`` ahead of one of its calls."""
    calls = itertools.count(1)

    def wrapped(*arguments):
        if next(calls) == number:
            action()
        return function(*arguments)

    return wrapped


def terminate():
    signal.raise_signal(signal.SIGTERM)


def begin(task, out=None, steps=8, **options):
    """Leave a run unfinished, after its second step."""
    task.loss = at_call(2, task.loss, terminate)
    with pytest.raises(SystemExit):
        fit(task, out=out, steps=steps, **options)
