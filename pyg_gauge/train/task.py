"""What the trainer needs to know of a problem."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from .team import Team


@dataclass
class Split:
    """``size`` samples; ``collate`` turns their positions into a batch with a ``to`` method."""

    size: int
    collate: Callable[[Tensor], Any]


@dataclass
class Task:
    """A model, its data and how to train it.

    Args:
        name: Names the default run folder.
        model: Maps a batch to predictions.
        train: The samples to learn from.
        valid: The samples that choose the saved weights.
        tests: Samples that are measured once, at the end. A key is added to each metric's name.
        loss: Maps predictions and their batch to one number.
        metrics: Maps them to the values to average. The first metric chooses the weights.
        units: The unit of each metric.
        maximize: Whether the first metric is better high.
        optimizer: ``"adamw"``, or ``"soap"`` for :class:`Soap`.
        info: Saved with the model.
        data: Identifies the samples, so that a run is never resumed on others.
        remarks: What the user should read before training starts.
    """

    name: str
    model: torch.nn.Module
    train: Split
    valid: Split
    tests: dict[str, Split]
    loss: Callable[[Tensor, Any], Tensor]
    metrics: Callable[[Tensor, Any], dict[str, Tensor]]
    units: dict[str, str]
    maximize: bool = False
    batch_size: int = 32
    learning_rate: float = 3e-3
    weight_decay: float = 0.0
    info: dict[str, Any] = field(default_factory=dict)
    optimizer: Literal["adamw", "soap"] = "adamw"
    data: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


@torch.no_grad()
def evaluate(task: Task, split: Split, team: Team | None = None) -> dict[str, float]:
    """The mean of each metric over ``split``. In a team, each batch goes to one member."""
    team = team or Team()
    model, training = task.model, task.model.training
    device = next(model.parameters()).device
    model.eval()
    sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2, dtype=torch.float64))
    for positions in torch.arange(split.size).split(2 * task.batch_size)[team.rank :: team.size]:
        batch = split.collate(positions).to(device)
        for name, values in task.metrics(model(batch), batch).items():
            sums[name] += sums[name].new_tensor([float(values.double().sum()), values.numel()])
    model.train(training)
    shares = team.gather(dict(sums))
    totals = {name: sum(share[name] for share in shares if name in share) for name in shares[0]}
    return {name: float(total / count) for name, (total, count) in totals.items() if count}  # type: ignore[misc]
