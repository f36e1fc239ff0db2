"""Setting up Lightning's trainer."""

import logging
import os
import warnings
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy

from .._files import atomic_path
from .._private import leave_signals_alone
from .._signals import Stopped
from ._budget import Budget, Progress
from ._cluster import Cluster
from ._folder import RunFolder
from ._settings import Settings
from .module import TaskModule
from .task import Task
from .team import Team

CHECKPOINT_SECONDS = 20.0
_HARMLESS_WARNINGS = (
    "You're resuming from a checkpoint",  # the batches do resume in mid-epoch, by the step count
    "Checkpoint directory .* is not empty",  # it holds run.json
    "The dirpath has changed",  # a run's folder may be moved
    "`broadcast_buffers` is deprecated",  # its new name is not in every torch that we support
    ".*LeafSpec",  # Lightning's own use of torch
)


class _AtomicCheckpoints(TorchCheckpointIO):
    """Lightning's own goes through the system's temporary folder, and a kill can cut that move."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        with atomic_path(Path(path)) as temporary, temporary.open("wb") as stream:
            torch.save(checkpoint, stream)
            stream.flush()
            os.fsync(stream.fileno())


def make_trainer(cluster: Cluster) -> lightning.Trainer:
    """Without the callbacks, which need the folder that the processes have yet to agree on."""
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    if torch.cuda.is_available() and cluster.devices > (found := torch.cuda.device_count()):
        raise ValueError(f"The run asks for {cluster.devices} GPUs, but can see {found}")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The `srun` command is available")
        trainer = lightning.Trainer(
            accelerator="cuda" if torch.cuda.is_available() else "cpu",
            devices=cluster.devices,
            num_nodes=cluster.nodes,
            # The models' buffers hold geometry, which need not be sent at every step.
            strategy=DDPStrategy(broadcast_buffers=False) if cluster.size > 1 else "auto",
            plugins=[cluster, _AtomicCheckpoints()],
            # Under SLURM, Lightning loads any hpc_ckpt_*.ckpt that it finds here.
            default_root_dir=os.devnull,
            use_distributed_sampler=False,
            max_epochs=-1,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
    # Lightning's handler of SIGTERM exits with status 0, and talks to the other processes in the
    # middle of a step.
    leave_signals_alone(trainer)
    return trainer


def spend_budget(
    trainer: Any, task: Task, settings: Settings, team: Team, folder: RunFolder
) -> Progress:
    """Train from the folder's checkpoint, if it has one, until the budget or a signal ends it."""
    budget = Budget(task, settings, team, folder.checkpoint)
    checkpoints = ModelCheckpoint(
        folder.path,
        folder.checkpoint.stem,
        train_time_interval=timedelta(seconds=min(CHECKPOINT_SECONDS, budget.total / 4)),
        save_top_k=-1,  # which removes no file; each checkpoint has the name of the last
        enable_version_counter=False,
        save_on_train_epoch_end=False,
    )
    trainer.callbacks = [budget, checkpoints]
    module = TaskModule(task, budget, team, settings["seed"])
    # An absolute path, which Lightning cannot take for a URL or for one of its keywords
    checkpoint = folder.checkpoint.absolute() if folder.checkpoint.exists() else None
    with warnings.catch_warnings(), closing(budget):
        for message in _HARMLESS_WARNINGS:
            warnings.filterwarnings("ignore", message)
        trainer.fit(module, ckpt_path=checkpoint, weights_only=True)
    if budget.signal:
        raise Stopped(budget.signal)
    module.to(trainer.strategy.root_device)  # Lightning leaves it on the CPU
    return budget.progress
