"""Which folder a run belongs in, by the settings in its ``run.json``."""

import inspect
import itertools
import json
from pathlib import Path
from typing import Any

from .._files import write_atomically
from ..models import ForceField, MoleculeNet
from .task import Task


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


def network(task: Task) -> Any:
    return task.model.model if isinstance(task.model, ForceField) else task.model


def run_settings(task: Task, budget: dict[str, Any]) -> dict[str, Any]:
    settings = {
        "task": task.name,
        **budget,
        "batch_size": task.batch_size,
        "learning_rate": task.learning_rate,
        "optimizer": task.optimizer,
        "model": getattr(network(task), "config", type(network(task)).__name__),
        "data": task.data,
    }
    return json.loads(json.dumps(settings))


def stored_settings(folder: Path) -> dict[str, Any]:
    """With the settings that earlier releases did not write filled in."""
    stored = read_json(folder / "run.json") or {}
    if isinstance(stored.get("model"), dict) and "irreps" in stored["model"]:
        defaults = inspect.signature(MoleculeNet).parameters.values()
        stored["model"] = {each.name: each.default for each in defaults} | stored["model"]
    return {"steps": None, "optimizer": "adamw", "data": {}} | stored


def _has_earlier_recipe(task: Task, budget: dict[str, Any], folder: Path) -> bool:
    """Whether this is the task's run, begun before a release changed the task's defaults."""
    stored, current = stored_settings(folder), run_settings(task, budget)
    if task.name.startswith("atoms-") and isinstance(current["model"], dict):
        as_in_0_2 = current | {"model": current["model"] | {"block": "rich"}}
        return current["model"].get("block") == "smooth" and stored == as_in_0_2
    as_in_0_1 = {"task": task.name, "optimizer": "adamw"} | budget
    moved = task.name.startswith(("qm9", "ico-mnist")) and task.optimizer == "soap"
    return moved and all(stored.get(key) == value for key, value in as_in_0_1.items())


def migrate(task: Task, budget: dict[str, Any], folder: Path) -> None:
    """Give ``task`` the recipe that a run of an earlier release began with."""
    if not _has_earlier_recipe(task, budget, folder):
        return
    stored = stored_settings(folder)
    task.optimizer = stored["optimizer"]
    task.batch_size, task.learning_rate = stored["batch_size"], stored["learning_rate"]
    if isinstance(current := network(task), MoleculeNet):
        earlier = MoleculeNet(**stored["model"])
        earlier.reference, earlier.scale = current.reference, current.scale
        if isinstance(task.model, ForceField):
            task.model.model = earlier
        else:
            task.model = earlier


def default_folder(task: Task, budget: dict[str, Any]) -> Path:
    for number in itertools.count(1):
        folder = Path("runs") / (task.name + (f"-{number}" if number > 1 else ""))
        same = stored_settings(folder) == run_settings(task, budget)
        resumable = same or _has_earlier_recipe(task, budget, folder)
        if not folder.exists() or (resumable and not (folder / "metrics.json").exists()):
            break
    return folder


def claim(folder: Path, settings: dict[str, Any]) -> None:
    """Refuse to resume or overwrite another run."""
    if any((folder / name).exists() for name in ("last.ckpt", "metrics.json", "model.json")):
        stored = stored_settings(folder)
        if different := [key for key in settings if stored.get(key) != settings[key]]:
            raise ValueError(
                f"{folder} holds another run, with {different[0]} = {stored.get(different[0])}. "
                "Repeat its settings to resume it, or choose another folder."
            )
    write_atomically(folder / "run.json", json.dumps(settings, indent=2).encode())
