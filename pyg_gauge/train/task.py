"""What the trainer needs to know of a problem."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import torch
import xxhash
from torch import Tensor

from ..models import ForceField
from ._every_output import EveryOutput
from ._gridded_steps import GriddedSteps
from .team import Team

# How a task is trained, where it does not say
DEFAULTS = {"batch_size": 32, "learning_rate": 3e-3, "weight_decay": 0.0, "optimizer": "adamw"}
_DEFAULT: Any = object()


@dataclass
class Split:
    """``size`` samples; ``collate`` turns their positions into a batch with a ``to`` method.

    A run is never resumed on a split of another size or ``fingerprint``.
    """

    size: int
    collate: Callable[[Tensor], Any]
    fingerprint: str = ""


def fingerprint(*parts: Tensor | np.ndarray | str) -> str:
    """A hash of arrays and text. Runs store it, so it must not change."""
    digest = xxhash.xxh3_128()
    for part in parts:
        array = (
            np.frombuffer(part.encode(), np.uint8) if isinstance(part, str) else np.asarray(part)
        )
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


@dataclass
class Recipe:
    """How a task function built its task.

    Args:
        options: Its arguments that a resumed run must repeat, such as the seed.
        given: The keys of the network's ``config`` that its caller chose.
        rebuild: Builds the same task around a network of another ``config``.
    """

    options: dict[str, Any]
    given: Collection[str]
    rebuild: Callable[[dict[str, Any]], "Task"]


@dataclass
class Task:
    """A model, its data and how to train it.

    A resumed run must repeat each setting that is passed here or assigned later. It takes the
    others from its folder.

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
        batch_size: 32 by default.
        learning_rate: The peak of the schedule, 0.003 by default.
        weight_decay: 0 by default.
        optimizer: ``"adamw"`` by default, or ``"soap"`` for :class:`Soap`.
        info: Saved with the model.
        data: Identifies the samples, so that a run is never resumed on others.
        remarks: What the user should read before training starts.
        replay: Run the model's training passes through :class:`~pyg_gauge.kernels.Replay`.
        finish: Gets the network with its best weights, before it is tested and saved.
        on_progress: Gets the share of the budget that is spent, before each step.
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
    batch_size: int = _DEFAULT
    learning_rate: float = _DEFAULT
    weight_decay: float = _DEFAULT
    info: dict[str, Any] = field(default_factory=dict)
    optimizer: Literal["adamw", "soap"] = _DEFAULT
    data: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    replay: bool = True
    finish: Callable[[Any], object] | None = None
    on_progress: Callable[[float], object] | None = None

    def __post_init__(self) -> None:
        unset = {name: value for name, value in DEFAULTS.items() if getattr(self, name) is _DEFAULT}
        vars(self).update(unset)
        self.recipe: Recipe | None = None
        self.chosen = frozenset({"model", *DEFAULTS} - unset.keys())

    def __setattr__(self, name: str, value: Any) -> None:
        if "chosen" in vars(self):
            vars(self)["chosen"] = self.chosen | {name}
        super().__setattr__(name, value)

    def built_by(self, recipe: Recipe) -> Self:
        """Mark all settings so far as a task function's defaults, not the user's choices."""
        vars(self).update(recipe=recipe, chosen=frozenset())
        return self

    def suggest(self, **fields: Any) -> None:
        """Set those of the fields that the user has not chosen."""
        vars(self).update({name: fields[name] for name in fields.keys() - self.chosen})

    @property
    def network(self) -> Any:
        """The part of the model that is saved."""
        is_wrapped = isinstance(self.model, ForceField | EveryOutput | GriddedSteps)
        return self.model.model if is_wrapped else self.model

    @property
    def splits(self) -> dict[str, Split]:
        tests = {f"test{suffix}": split for suffix, split in self.tests.items()}
        return {"training": self.train, "validation": self.valid} | tests


@torch.no_grad()
def evaluate(task: Task, split: Split, team: Team | None = None) -> dict[str, float]:
    """The mean of each metric over ``split``. In a team, each batch goes to one member."""
    team = team or Team()
    model, training = task.model, task.model.training
    device = next(model.parameters()).device
    sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2, dtype=torch.float64))
    batches = torch.arange(split.size).split(2 * task.batch_size)
    model.eval()
    try:
        for first in range(0, len(batches), team.size):
            team.stop_if_asked()
            if first + team.rank < len(batches):
                batch = split.collate(batches[first + team.rank]).to(device)
                for name, values in task.metrics(model(batch), batch).items():
                    total = float(values.double().sum())
                    sums[name] += sums[name].new_tensor([total, values.numel()])
    finally:
        model.train(training)
    shares = team.gather(dict(sums))
    totals = {name: sum(share[name] for share in shares if name in share) for name in shares[0]}
    return {name: float(total / count) for name, (total, count) in totals.items() if count}  # type: ignore[misc]
