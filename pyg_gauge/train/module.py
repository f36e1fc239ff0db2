"""The Lightning module: the batches, the optimizer and one step."""

from collections.abc import Iterator
from typing import Any

import lightning
import torch
from torch import Tensor

from ..kernels import Replay
from ._budget import Budget
from .soap import Soap
from .task import Task
from .team import Team

WARMUP = 0.02


class TaskModule(lightning.LightningModule):
    """Trains ``task`` with a learning rate that follows the ``budget``."""

    def __init__(self, task: Task, budget: Budget, team: Team, seed: int) -> None:
        super().__init__()
        self.task, self.model = task, task.model
        self._forward = Replay(task.model) if task.replay else task.model.__call__
        self.budget, self.team, self.seed = budget, team, seed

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

    def on_train_batch_start(self, batch: Any, index: int) -> None:
        done = self.budget.spent / self.budget.total
        # Warm-up takes a share of the time, and some steps however short the time is.
        rising = min(0.01 + done / WARMUP, (self.budget.progress.steps + 1) / 100)
        self._optimizer.param_groups[0]["lr"] = self.task.learning_rate * min(rising, 1 - done)
        if self.task.on_progress is not None:
            self.task.on_progress(done)

    def training_step(self, batch: Any, index: int) -> Tensor:
        return self.task.loss(self._forward(batch), batch)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if isinstance(optimizer, Soap):  # which clips by itself
            return
        gradients = [each.grad for each in self._trained if each.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        # The fused optimizer divides by this as it reads the gradients, which clips them for free.
        optimizer.grad_scale = norm.clamp(min=1.0).float()  # type: ignore[attr-defined]


class _Batches:
    """This rank's share of shuffled batches, without end.

    The step count says where to resume, whereas Lightning would begin a sampler's epoch again.
    """

    def __init__(self, module: TaskModule) -> None:
        self.module = module

    def __iter__(self) -> Iterator[Any]:
        train, size = self.module.task.train, self.module.task.batch_size
        team = self.module.team
        per_epoch = max(train.size // size, 1)
        epoch, first = divmod(self.module.budget.progress.steps, per_epoch)
        while True:
            generator = torch.Generator().manual_seed(self.module.seed * 1_000_003 + epoch)
            batches = torch.randperm(train.size, generator=generator).split(size)
            for batch in batches[first:per_epoch]:
                yield train.collate(batch[team.rank :: team.size])
            epoch, first = epoch + 1, 0
