"""One training run and its folder."""

import itertools
import json
import logging
import math
import sys
import warnings
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy

from .._files import atomic_path, write_atomically
from ..models.saved import ARCHITECTURES, save_model
from ..plot import plot_learning_curve
from .module import TaskModule
from .task import Task, evaluate


def fit(
    task: Task,
    minutes: float,
    out: str | Path | None = None,
    seed: int = 0,
    devices: int = 1,
    nodes: int = 1,
) -> dict[str, Any]:
    """Train for ``minutes``, keep the weights that validate best, and test them once.

    The run folder ``out`` gets the model, ``metrics.json`` and ``learning_curve.png``. The same
    call resumes a run that was killed, and returns the metrics of one that has finished. Without
    ``out``, the folder is the first under ``runs`` that is free or holds this run unfinished.

    ``devices`` GPUs, or else CPU processes, on each of ``nodes`` machines share every batch.
    Lightning starts the other processes of a machine by running this program again.
    """
    if min(devices, nodes) < 1 or min(task.batch_size, task.train.size) % (devices * nodes):
        raise ValueError(
            f"A batch of {task.batch_size} does not split over {devices * nodes} devices"
        )
    if not 0 < minutes < math.inf:
        raise ValueError(f"The time budget must be a positive number of minutes, got {minutes}")
    settings = {
        "task": task.name,
        "minutes": minutes,
        "seed": seed,
        "batch_size": task.batch_size,
        "learning_rate": task.learning_rate,
        "model": getattr(task.model, "config", type(task.model).__name__),
    }
    settings = json.loads(json.dumps(settings))
    folder = _default_folder(settings) if out is None else Path(out)
    _claim(folder, settings)
    if (finished := _read(folder / "metrics.json")) is not None:
        print(f"{folder} has finished. Choose another folder to train again.", file=sys.stderr)
        return finished | {"folder": str(folder)}

    checkpoint = folder / "last.ckpt"
    module = TaskModule(task, minutes, seed, checkpoint)
    _train(module, checkpoint, devices, nodes)
    progress = module.progress
    task.model.load_state_dict(progress.best_weights)
    results = {
        "task": task.name,
        "test": {
            f"{name}{suffix}": value
            for suffix, split in task.tests.items()
            for name, value in evaluate(task, split, module.team).items()
        },
        "validation": progress.best,
        "units": task.units,
        "samples_per_second": progress.samples / (progress.seconds - progress.validation_seconds),
        "steps": progress.steps,
        "seconds": progress.seconds,
        "parameters": sum(each.numel() for each in task.model.parameters()),
        "threads": torch.get_num_threads(),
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
        trainer.fit(
            module, ckpt_path=checkpoint if checkpoint.exists() else None, weights_only=True
        )
    module.to(trainer.strategy.root_device)  # Lightning leaves it on the CPU


def _save(task: Task, folder: Path, results: dict[str, Any]) -> None:
    if type(task.model) in ARCHITECTURES.values():
        save_model(task.model, folder, task.info | {"test": results["test"]})
    else:
        with atomic_path(folder / "weights.pt") as path:
            torch.save(task.model.state_dict(), path)
    metric = next(iter(results["validation"]))
    figure = plot_learning_curve(results["history"], metric, task.units[metric], task.name)
    with atomic_path(folder / "learning_curve.png") as path:
        figure.savefig(path)
    # Last, since it marks the run as finished.
    write_atomically(folder / "metrics.json", json.dumps(results, indent=2).encode())


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


def _default_folder(settings: dict[str, Any]) -> Path:
    for number in itertools.count(1):
        folder = Path("runs") / (settings["task"] + (f"-{number}" if number > 1 else ""))
        unfinished = not (folder / "metrics.json").exists()
        if not folder.exists() or (unfinished and _read(folder / "run.json") == settings):
            break
    return folder


def _claim(folder: Path, settings: dict[str, Any]) -> None:
    """Refuse to resume or overwrite another run."""
    if any((folder / name).exists() for name in ("last.ckpt", "metrics.json", "model.json")):
        stored = _read(folder / "run.json") or {}
        if different := [key for key in settings if stored.get(key) != settings[key]]:
            raise ValueError(
                f"{folder} holds another run, with {different[0]} = {stored.get(different[0])}. "
                "Repeat its settings to resume it, or choose another folder."
            )
    write_atomically(folder / "run.json", json.dumps(settings, indent=2).encode())
