"""The batches, losses and metrics of gridded models."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..models import Diagnoser, Forecaster
from ..models.gridded.errors import area_mean, mean_square
from ..readers.dates import Calendar
from ..readers.variables import Channel
from ._disk_cache import DiskCache

# Single steps teach most for their cost. Rollouts grow between these shares of the budget.
_ROLLOUTS_BEGIN, _ROLLOUTS_ARE_FULL = 0.6, 0.9


class Windows:
    """A batch of ``times [B, k]``, whose columns are read only if a step gets to them."""

    def __init__(self, columns: Sequence[DiskCache], times: np.ndarray, calendar: Calendar) -> None:
        self._columns, self.times, self.calendar = columns, times, calendar
        self._device: Any = "cpu"

    def to(self, device: torch.device, non_blocking: bool = False) -> Self:
        self._device = device
        return self

    def __call__(self, column: int) -> Tensor:
        return self._columns[column](self.times[:, column]).to(self._device)


class GriddedSteps(torch.nn.Module):
    """``progress`` is the share of the budget that is spent."""

    model: Any
    shares: Tensor

    def __init__(self, model: Forecaster | Diagnoser) -> None:
        super().__init__()
        self.model, self.progress = model, 0.0
        self.register_buffer("shares", model.outputs.shares(), persistent=False)

    def _absolute_errors(self, errors: Tensor) -> dict[str, Tensor]:
        """From those of the last channels' anomalies."""
        first = len(self.model.outputs.scale) - errors.size(-1)
        means = area_mean(errors.abs(), self.shares) * self.model.outputs.scale[first:]
        channels = self.model.outputs.layout.channels[first:]
        return {_mae(c): _known(each) for c, each in zip(channels, means.T, strict=True)}

    def units(self) -> dict[str, str]:
        channels = self.model.outputs.layout.channels
        accuracies = {_accuracy(each): "%" for each in channels}
        return {"error": ""} | accuracies | {_mae(each): each.variable.units for each in channels}


def _mae(channel: Channel) -> str:
    return f"{channel}_mae"


def _accuracy(channel: Channel) -> str:
    return f"{channel}_accuracy"


def _known(values: Tensor) -> Tensor:
    return values[~values.isnan()]


def _mean(values: Tensor) -> Tensor:
    return _known(values).sum() / (~values.isnan()).sum().clamp(min=1)


class ForecastSteps(GriddedSteps):
    """Its output is the error of the anomalies after each step."""

    def forward(self, batch: Windows) -> list[Tensor]:
        model, history = self.model, self.model.history
        most = batch.times.shape[1] - history
        grown = (self.progress - _ROLLOUTS_BEGIN) / (_ROLLOUTS_ARE_FULL - _ROLLOUTS_BEGIN)
        steps = int(np.clip(1 + math.ceil(grown * (most - 1)), 1, most)) if self.training else most
        states = [batch(column) for column in range(history)]
        rollout = model.rollout(states, batch.times[:, history - 1], batch.calendar)
        return [
            anomalies - batch(column)[:, : model.cells]
            for column, anomalies in enumerate(itertools.islice(rollout, steps), history)
        ]

    def loss(self, errors: list[Tensor], batch: Windows) -> Tensor:
        """Later steps count less, or their larger errors would drown the first."""
        squares = torch.stack([mean_square(each, self.shares) for each in errors])
        counts = torch.arange(1, len(errors) + 1).to(squares)[:, None, None]
        return _mean(squares / (counts * self.model.step_scale.square()))

    def metrics(self, errors: list[Tensor], batch: Windows) -> dict[str, Tensor]:
        squares = torch.stack([mean_square(each, self.shares) for each in errors])
        return {"error": _known(squares)} | self._absolute_errors(errors[0])


class DiagnosisSteps(GriddedSteps):
    """Its output is each variable's scores and true classes, and the other anomalies' errors."""

    def forward(self, batch: Windows) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
        phases = torch.from_numpy(batch.calendar.phases(batch.times[:, 0]))
        *scores, anomalies = self.model(batch(0), phases)
        truth = batch(1)
        labels = [each.numbers(truth[..., k]) for k, each in enumerate(self.model.classes)]
        errors = anomalies - self.model.outputs.anomalies(truth)[..., len(labels) :]
        return list(zip(scores, labels, strict=True)), errors

    def _losses(self, output: Any) -> Tensor:
        labelled, errors = output
        losses = [mean_square(errors, self.shares)]
        for scores, labels in labelled:
            chosen = labels.clamp(0, scores.size(-1) - 1)[..., None]
            surprise = -scores.log_softmax(dim=-1).gather(-1, chosen)
            is_unknown = chosen != labels[..., None]
            losses.append(area_mean(surprise.masked_fill(is_unknown, torch.nan), self.shares))
        return torch.cat(losses, dim=-1)

    def loss(self, output: Any, batch: Windows) -> Tensor:
        return _mean(self._losses(output))

    def metrics(self, output: Any, batch: Windows) -> dict[str, Tensor]:
        found = {"error": _known(self._losses(output))}
        channels = self.model.outputs.layout.channels
        for channel, (scores, labels) in zip(channels, output[0], strict=False):
            right = (100.0 * (scores.argmax(dim=-1) == labels)).masked_fill(labels < 0, torch.nan)
            found[_accuracy(channel)] = _known(area_mean(right[..., None], self.shares))
        return found | self._absolute_errors(output[1])
