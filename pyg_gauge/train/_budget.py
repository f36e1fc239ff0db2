"""Spending a budget of time or steps: when to validate, and when to stop."""

import copy
import math
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import lightning
from torch import Tensor
from tqdm import tqdm

from .._signals import Stopped
from ._clock import Clock
from .task import Task, evaluate
from .team import Team

# Validation is dense where the best weights are likely to be. The last is at the end.
VALIDATION_TIMES = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1.0)


@dataclass
class Progress:
    """All that a resumed run needs beside the weights and the optimizer."""

    steps: int = 0
    samples: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, float] = field(default_factory=dict)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    validation_is_due: bool = False


def budget_of(settings: dict[str, Any]) -> float:
    """In steps, or else in seconds."""
    return settings["steps"] or 60 * settings["minutes"]


def spent_of(settings: dict[str, Any], progress: Progress) -> float:
    return min(progress.steps if settings["steps"] else progress.seconds, budget_of(settings))


class Budget(lightning.Callback):
    """Counts time from the end of the first step, and saves a checkpoint when training stops.

    Lightning's own timer would count pauses, and its progress bar can only count batches.
    """

    def __init__(self, task: Task, settings: dict[str, Any], team: Team, checkpoint: Path) -> None:
        self.task, self.settings, self.team, self.checkpoint = task, settings, team, checkpoint
        self.total, self.progress = budget_of(settings), Progress()
        self.signal = 0  # that the team has agreed to stop on
        self._clock: Clock | None = None
        self._bar: tqdm | None = None

    @property
    def spent(self) -> float:
        return spent_of(self.settings, self.progress)

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self._bar = tqdm(
            desc=f"Training {self.task.name}",
            total=self.total,
            initial=self.spent,
            unit="steps" if self.settings["steps"] else "s",
            bar_format="{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} {unit}{postfix}",
            mininterval=1.0,
            disable=self.team.rank > 0,
        )
        self._validate_if_due()  # which a signal may have cut short
        self._stop_if_over(trainer)

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        progress = self.progress
        progress.steps += 1
        if self._clock is not None:
            progress.samples += min(self.task.batch_size, self.task.train.size)
        self._tick()
        self._clock = self._clock or Clock()
        passed = sum(self.spent >= share * self.total for share in VALIDATION_TIMES)
        progress.validation_is_due = self.spent == self.total or passed > len(progress.history)
        self._validate_if_due()
        self._stop_if_over(trainer)

    def _stop_if_over(self, trainer: lightning.Trainer) -> None:
        validated_last = self.spent == self.total and not self.progress.validation_is_due
        trainer.should_stop = validated_last or self.signal > 0

    def _tick(self) -> float:
        """Learn of signals, and add the time since the last tick to the progress."""
        self.signal = self.team.stop_signal()  # which also makes all read their clocks together
        seconds, paused = (0.0, 0.0) if self._clock is None else self._clock.lap()
        # All follow the leader's clock, and a pause of one member holds up the others.
        seconds, paused = self.team.largest(0.0 if self.team.rank else seconds, paused)
        elapsed = max(seconds - paused, 0.0)
        self.progress.seconds += elapsed
        if self._bar is not None and not self.signal:
            self._bar.update(self.spent - self._bar.n)
        return elapsed

    def _validate_if_due(self) -> None:
        if not self.progress.validation_is_due or self.signal:
            return
        model = self.task.model
        if self.team.size > 1:  # running statistics differ between ranks
            state = {key: value.cpu() for key, value in model.state_dict().items()}
            model.load_state_dict(self.team.gather(None if self.team.rank else state)[0])
        with suppress(Stopped):  # the tick finds the signal again
            self._record(evaluate(self.task, self.task.valid, self.team))
        self.progress.validation_seconds += self._tick()

    def _record(self, metrics: dict[str, float]) -> None:
        progress = self.progress
        if not metrics:
            raise ValueError("No validation sample has a label")
        name, value = next(iter(metrics.items()))
        if not math.isfinite(value):
            raise FloatingPointError(f"Training diverged: the validation {name} is {value}")
        progress.history.append({"seconds": progress.seconds, "steps": progress.steps, **metrics})
        sign = -1 if self.task.maximize else 1
        if not progress.best or sign * value <= sign * progress.best[name]:
            progress.best = metrics
            progress.best_weights = copy.deepcopy(self.task.model.state_dict())
        progress.validation_is_due = False
        if self._bar is not None:
            figure = f"validation {name} {value:.4g} {self.task.units[name]}"
            self._bar.set_postfix_str(figure, refresh=False)

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        trainer.save_checkpoint(self.checkpoint, weights_only=False)

    def close(self) -> None:
        if self._clock is not None:
            self._clock.close()
        if self._bar is not None:
            with suppress(OSError):  # the reader of a pipe gets Ctrl-C too
                self._bar.close()

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(progress=asdict(self.progress), run=self.settings.get("run"))

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        self.progress = Progress(**checkpoint["progress"])
