"""One training run."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from .._files import atomic_path
from .._signals import Stopped, stop_on_signals
from ..models.saved import can_be_saved, save_model
from ..plot import plot_learning_curve
from ._budget import Progress
from ._cluster import Cluster, assemble
from ._folder import RunFolder, lock_default_folder
from ._settings import Settings, adopt, conflict, describe, resumed, taken_from_folder
from ._trainer import make_trainer, spend_budget
from .task import Task, evaluate
from .team import Team


def fit(
    task: Task,
    minutes: float | None = None,
    out: str | Path | None = None,
    seed: int = 0,
    devices: int = 1,
    nodes: int = 1,
    steps: int | None = None,
) -> dict[str, Any]:
    """Train for ``minutes`` (10 by default), keep the weights that validate best, and test them.

    The run folder ``out`` gets the model, ``metrics.json`` and ``learning_curve.png``. The same
    call resumes a run that was stopped, and returns the metrics of one that has finished. Without
    ``out``, the folder is the first under ``runs`` that is new or holds this run unfinished.

    A resumed run takes whatever the call leaves to a default from its folder. If that is the shape
    of the network, ``task.model`` is replaced.

    ``devices`` GPUs, or else CPU processes, on each of ``nodes`` machines share every batch.
    Lightning starts the other processes of a machine by running this program again.

    ``steps`` replaces the time budget, which makes a run repeatable.

    Ctrl-C, SIGTERM and the like save a checkpoint and raise ``SystemExit``, with 128 plus the
    signal's number.
    """
    wanted, cluster = describe(task, minutes, steps, seed), Cluster(devices, nodes)
    folder = None if out is None else RunFolder(out)
    # Only reading, so that a folder that is refused or finished stays as it is.
    if folder is not None and (results := _finished(folder, wanted)):
        return results
    try:
        with stop_on_signals(deferred=True), ExitStack() as stack:
            trainer, settings = make_trainer(cluster), wanted
            if cluster.leads:
                if folder is None:
                    folder = lock_default_folder(wanted, stack)
                else:
                    stack.enter_context(folder.lock())
                if results := _finished(folder, wanted):  # just before the lock was free
                    return results
                settings = _claim(folder, task, wanted, cluster.size)
                if minutes and steps:
                    _tell(f"The budget is {steps:,} steps, in place of {minutes:g} minutes.")
            team = stack.enter_context(assemble(trainer.strategy, cluster))
            folder, settings = _follow_leader(team, folder, task, wanted, settings)
            progress = spend_budget(trainer, task, settings, team, folder)
            results = _test(task, settings, progress, team)
            if team.rank == 0:
                _save(task, folder, results)
            team.stop_if_asked()  # and nobody leaves before the results are saved
    except Stopped as stop:
        stop.reported = cluster.local_rank() > 0
        stop.report(_outcome(folder))
        raise
    return results | {"folder": str(folder.path)}


def _tell(line: str) -> None:
    print(line, file=sys.stderr)


def _finished(folder: RunFolder, wanted: Settings) -> dict[str, Any] | None:
    stored = folder.stored_settings(wanted)
    if stored is None or (results := folder.results(stored)) is None:
        return None
    _tell(f"{folder.path} has finished. Choose another folder to train again.")
    return results | {"folder": str(folder.path)}


def _claim(folder: RunFolder, task: Task, wanted: Settings, processes: int) -> Settings:
    """Settle the run's settings, give them to the task, and store them in the locked folder."""
    settings, checkpoint = wanted, None
    if (stored := folder.stored_settings(wanted)) is not None:
        if (checkpoint := folder.read_checkpoint(stored)) is not None:
            # The optimizer restores this, whether or not run.json has it.
            group = checkpoint["optimizer_states"][0]["param_groups"][0]
            stored = {"weight_decay": group["weight_decay"]} | stored
            if reason := conflict(wanted, stored):
                raise ValueError(f"{folder.path} holds {reason}")
        settings = resumed(wanted, stored)
    adopt(task, settings)
    if checkpoint is not None and _shapes(checkpoint["state_dict"]) != _shapes(
        task.model.state_dict(prefix="model.")
    ):
        raise folder.bad_checkpoint()
    if (batch := min(task.batch_size, task.train.size)) % processes:
        raise ValueError(f"A batch of {batch} does not split over {processes} devices")
    folder.write_json("run.json", settings)
    for remark in task.remarks:
        _tell(remark)
    if checkpoint is not None:
        _tell(f"Resuming from {folder.checkpoint}")
    if taken := taken_from_folder(wanted, settings):
        _tell(f"Keeping the settings that {folder.path} began with: {', '.join(taken)}")
    return settings


def _shapes(state: dict[str, Any]) -> dict[str, Any]:
    return {key: getattr(value, "shape", None) for key, value in state.items()}


def _follow_leader(
    team: Team, folder: RunFolder | None, task: Task, wanted: Settings, settings: Settings
) -> tuple[RunFolder, Settings]:
    """The leader's folder and settings, once every member has found that they suit its own call."""
    resumes = folder is not None and folder.checkpoint.exists()
    folder, settings, resumes = team.gather((folder, settings, resumes))[0]
    assert folder is not None
    objection = None
    if team.rank > 0 and (reason := conflict(wanted, settings)):
        objection = f"For process {team.rank}, {folder.path} holds {reason}"
    elif resumes != folder.checkpoint.exists():
        objection = f"Process {team.rank} sees another {folder.path}. Use a shared file system."
    if objections := list(filter(None, team.gather(objection))):
        raise ValueError(objections[0])
    if team.rank > 0:
        adopt(task, settings)
    return folder, settings


def _test(task: Task, settings: Settings, progress: Progress, team: Team) -> dict[str, Any]:
    task.model.load_state_dict(progress.best_weights)
    if task.finish is not None:
        task.finish(task.network)
    training_seconds = progress.seconds - progress.validation_seconds
    return {
        "task": task.name,
        "run": settings["run"],
        "test": {
            f"{name}{suffix}": value
            for suffix, split in task.tests.items()
            for name, value in evaluate(task, split, team).items()
        },
        "validation": progress.best,
        "units": task.units,
        "samples_per_second": progress.samples / max(training_seconds, 1e-9),
        "steps": progress.steps,
        "seconds": progress.seconds,
        "parameters": sum(each.numel() for each in task.model.parameters()),
        "threads": torch.get_num_threads(),
        "processes": team.size,
        "remarks": task.remarks,
        "history": progress.history,
    }


def _save(task: Task, folder: RunFolder, results: dict[str, Any]) -> None:
    if can_be_saved(task.network):
        task.network.info = task.info | {"test": results["test"]}
        save_model(task.network, folder.path)
    else:
        with atomic_path(folder.path / "weights.pt") as path:
            torch.save(task.model.state_dict(), path)
    metric = next(iter(results["validation"]))
    figure = plot_learning_curve(results["history"], metric, task.units[metric], task.name)
    with atomic_path(folder.path / "learning_curve.png") as path:
        figure.savefig(path)
    folder.write_json("metrics.json", results)  # which marks the run as finished
    folder.checkpoint.unlink()


def _outcome(folder: RunFolder | None) -> str:
    if folder is not None and (folder.path / "metrics.json").exists():
        return f"The run in {folder.path} had finished."
    if folder is not None and folder.checkpoint.exists():
        return f"Repeat the command to resume from the checkpoint {folder.checkpoint}."
    return "Training had not begun."
