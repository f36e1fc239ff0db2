"""One training run."""

import json
import logging
import math
import pickle
import sys
import warnings
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import rank_zero_only

from .._files import atomic_path, write_atomically
from ..models.saved import ARCHITECTURES, save_model
from ..plot import plot_learning_curve
from ._folder import claim, default_folder, migrate, network, read_json, run_settings
from .module import TaskModule
from .task import Task, evaluate


def fit(
    task: Task,
    minutes: float = 10.0,
    out: str | Path | None = None,
    seed: int = 0,
    devices: int = 1,
    nodes: int = 1,
    steps: int | None = None,
) -> dict[str, Any]:
    """Train for ``minutes``, keep the weights that validate best, and test them once.

    The run folder ``out`` gets the model, ``metrics.json`` and ``learning_curve.png``. The same
    call resumes a run that was killed, and returns the metrics of one that has finished. Without
    ``out``, the folder is the first under ``runs`` that is free or holds this run unfinished.

    ``devices`` GPUs, or else CPU processes, on each of ``nodes`` machines share every batch.
    Lightning starts the other processes of a machine by running this program again.

    ``steps`` replaces the time budget, which makes a run repeatable.
    """
    if min(devices, nodes) < 1 or min(task.batch_size, task.train.size) % (devices * nodes):
        raise ValueError(
            f"A batch of {task.batch_size} does not split over {devices * nodes} devices"
        )
    if not 0 < minutes < math.inf:
        raise ValueError(f"The time budget must be a positive number of minutes, got {minutes}")
    if steps is not None and steps < 1:
        raise ValueError(f"The number of steps must be positive, got {steps}")
    budget = {"minutes": None if steps else minutes, "steps": steps, "seed": seed}
    folder = default_folder(task, budget) if out is None else Path(out)
    migrate(task, budget, folder)
    claim(folder, run_settings(task, budget))
    if (finished := read_json(folder / "metrics.json")) is not None:
        print(f"{folder} has finished. Choose another folder to train again.", file=sys.stderr)
        return finished | {"folder": str(folder)}

    checkpoint = folder / "last.ckpt"
    module = TaskModule(task, minutes, steps, seed, checkpoint)
    for remark in task.remarks:
        rank_zero_only(print)(remark, file=sys.stderr)
    _train(module, checkpoint, devices, nodes)
    progress = module.progress
    task.model.load_state_dict(progress.best_weights)
    training_seconds = progress.seconds - progress.validation_seconds
    results = {
        "task": task.name,
        "test": {
            f"{name}{suffix}": value
            for suffix, split in task.tests.items()
            for name, value in evaluate(task, split, module.team).items()
        },
        "validation": progress.best,
        "units": task.units,
        "samples_per_second": progress.samples / max(training_seconds, 1e-9),
        "steps": progress.steps,
        "seconds": progress.seconds,
        "parameters": sum(each.numel() for each in task.model.parameters()),
        "threads": torch.get_num_threads(),
        "remarks": task.remarks,
        "history": progress.history,
    }
    if module.team.rank == 0:
        _save(task, folder, results)
        checkpoint.unlink()
    module.team.gather(None)  # nobody leaves before the results are saved
    return results | {"folder": str(folder)}


def _train(module: TaskModule, checkpoint: Path, devices: int, nodes: int) -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    trainer = lightning.Trainer(
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        devices=devices,
        num_nodes=nodes,
        # The models' buffers hold geometry, which need not be sent at every step.
        strategy=DDPStrategy(broadcast_buffers=False) if devices * nodes > 1 else "auto",
        use_distributed_sampler=False,
        max_epochs=-1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    if checkpoint.exists():
        print(f"Resuming from {checkpoint}", file=sys.stderr)
    with warnings.catch_warnings():
        # The batches do resume in mid-epoch, by the step count.
        warnings.filterwarnings("ignore", "You're resuming from a checkpoint")
        # Its new name is not in every torch that we support.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
        warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of torch
        try:
            trainer.fit(
                module, ckpt_path=checkpoint if checkpoint.exists() else None, weights_only=True
            )
        except pickle.UnpicklingError as error:
            raise ValueError(f"{checkpoint} is damaged, or holds more than weights") from error
    module.to(trainer.strategy.root_device)  # Lightning leaves it on the CPU


def _save(task: Task, folder: Path, results: dict[str, Any]) -> None:
    if type(network(task)) in ARCHITECTURES.values():
        save_model(network(task), folder, task.info | {"test": results["test"]})
    else:
        with atomic_path(folder / "weights.pt") as path:
            torch.save(task.model.state_dict(), path)
    metric = next(iter(results["validation"]))
    figure = plot_learning_curve(results["history"], metric, task.units[metric], task.name)
    with atomic_path(folder / "learning_curve.png") as path:
        figure.savefig(path)
    # Last, since it marks the run as finished.
    write_atomically(folder / "metrics.json", json.dumps(results, indent=2).encode())
