"""The Lightning module, whose schedule follows the clock."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import lightning
import torch
from torch import Tensor
from tqdm import tqdm

from .._files import atomic_path
from .soap import Soap
from .task import Task, evaluate
from .team import Team

WARMUP = 0.02
CHECKPOINT_SECONDS = 20.0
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


class TaskModule(lightning.LightningModule):
    """Trains ``task`` for ``minutes``, counted from the end of the first step, or for ``steps``."""

    def __init__(
        self, task: Task, minutes: float, steps: int | None, seed: int, checkpoint: Path
    ) -> None:
        super().__init__()
        self.task, self.model, self.seed, self.checkpoint = task, task.model, seed, checkpoint
        self.budget, self._counts_steps = steps or 60 * minutes, steps is not None
        self.progress = Progress()
        self._last_tick: float | None = None
        self._last_saved = 0.0

    @property
    def spent(self) -> float:
        """How much of the budget is gone, in its unit."""
        return min(
            self.progress.steps if self._counts_steps else self.progress.seconds, self.budget
        )

    def setup(self, stage: str) -> None:
        self.team = Team(self.trainer.world_size > 1)

    def train_dataloader(self) -> Any:
        return _Batches(self)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, index: int) -> Any:
        return batch if device.type == "cpu" else batch.to(device, non_blocking=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self._trained = list(self.parameters())
        self._optimizer: torch.optim.Optimizer
        if self.task.optimizer == "soap":
            self._optimizer = Soap(self.model, weight_decay=self.task.weight_decay)
        else:
            self._optimizer = torch.optim.AdamW(
                self._trained, betas=(0.9, 0.99), weight_decay=self.task.weight_decay, fused=True
            )
        return self._optimizer

    def on_train_start(self) -> None:
        self._bar = tqdm(
            desc=f"Training {self.task.name}",
            total=self.budget,
            initial=self.spent,
            unit="steps" if self._counts_steps else "s",
            bar_format="{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} {unit}{postfix}",
            mininterval=1.0,
            disable=self.team.rank > 0,
        )

    def training_step(self, batch: Any, index: int) -> Tensor:
        done = self.spent / self.budget
        # Warm-up takes a share of the time, and some steps however short the time is.
        rising = min(0.01 + done / WARMUP, (self.progress.steps + 1) / 100)
        self._optimizer.param_groups[0]["lr"] = self.task.learning_rate * min(rising, 1 - done)
        return self.task.loss(self.model(batch), batch)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if isinstance(optimizer, Soap):  # which clips by itself
            return
        gradients = [each.grad for each in self._trained if each.grad is not None]
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        # The fused optimizer divides by this as it reads the gradients, which clips them for free.
        optimizer.grad_scale = norm.clamp(min=1.0).float()  # type: ignore[attr-defined]

    def on_train_batch_end(self, outputs: Any, batch: Any, index: int) -> None:
        progress = self.progress
        progress.steps += 1
        if self._last_tick is not None:
            progress.samples += min(self.task.batch_size, self.task.train.size)
        self._tick()
        passed = sum(self.spent >= share * self.budget for share in VALIDATION_TIMES)
        finished = passed == len(VALIDATION_TIMES)
        if finished or passed > len(progress.history):
            self._validate()
        if finished or progress.seconds - self._last_saved > min(
            CHECKPOINT_SECONDS, self.budget / 4
        ):
            self._last_saved = progress.seconds
            # Every rank must ask, and rank 0 alone writes.
            with (nullcontext if self.team.rank else atomic_path)(self.checkpoint) as path:
                self.trainer.save_checkpoint(path, weights_only=False)
        self.trainer.should_stop = finished

    def _tick(self) -> float:
        now = time.monotonic()
        # One clock for all ranks, so that they validate and stop at the same step.
        elapsed = self.team.leaders(0.0 if self._last_tick is None else now - self._last_tick)
        self._last_tick = now
        self.progress.seconds += elapsed
        self._bar.update(self.spent - self._bar.n)
        return elapsed

    def _validate(self) -> None:
        progress = self.progress
        if self.team.size > 1:  # running statistics differ between ranks
            state = {key: value.cpu() for key, value in self.model.state_dict().items()}
            self.model.load_state_dict(self.team.gather(None if self.team.rank else state)[0])
        metrics = evaluate(self.task, self.task.valid, self.team)
        name, value = next(iter(metrics.items()))
        if not math.isfinite(value):
            raise FloatingPointError(f"Training diverged: the validation {name} is {value}")
        progress.history.append({"seconds": progress.seconds, "steps": progress.steps, **metrics})
        sign = -1 if self.task.maximize else 1
        if not progress.best or sign * value <= sign * progress.best[name]:
            progress.best, progress.best_weights = metrics, copy.deepcopy(self.model.state_dict())
        self._bar.set_postfix_str(f"validation {name} {value:.4g} {self.task.units[name]}")
        progress.validation_seconds += self._tick()

    def on_train_end(self) -> None:
        self._bar.close()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["progress"] = asdict(self.progress)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.progress = Progress(**checkpoint["progress"])
        self._last_saved = self.progress.seconds


class _Batches:
    """This rank's share of shuffled batches, without end. The step count says where to resume."""

    def __init__(self, module: TaskModule) -> None:
        self.module = module

    def __iter__(self) -> Iterator[Any]:
        train, size = self.module.task.train, self.module.task.batch_size
        team = self.module.team
        per_epoch = max(train.size // size, 1)
        epoch, first = divmod(self.module.progress.steps, per_epoch)
        while True:
            generator = torch.Generator().manual_seed(self.module.seed * 1_000_003 + epoch)
            batches = torch.randperm(train.size, generator=generator).split(size)
            for batch in batches[first:per_epoch]:
                yield train.collate(batch[team.rank :: team.size])
            epoch, first = epoch + 1, 0
