"""What ``run.json`` holds, and whether a call describes the run that stored it."""

import json
import math
import uuid
from typing import Any

from .task import DEFAULTS, Task

DEFAULT_MINUTES = 10.0
Settings = dict[str, Any]

_BUDGET = "minutes", "steps"
# Release 0.3.0 stored no options, and had only these.
_OLD_OPTIONS = {"seed", "valid_share", "keep_outliers", "fine_tune", "rotation"}
_NUMBER = int | float
# What every run.json has. A setting that a folder does not store cannot be compared.
_TYPES = {
    "task": str,
    "minutes": _NUMBER | None,
    "steps": int | None,
    "seed": int,
    "batch_size": int,
    "learning_rate": _NUMBER,
    "optimizer": str,
    "model": object,
    "data": dict,
}


def describe(task: Task, minutes: float | None, steps: int | None, seed: int) -> Settings:
    """The settings of a new run. ``given`` names those that are no defaults."""
    if minutes is not None and not 0 < minutes < math.inf:
        raise ValueError(f"The time budget must be a positive number of minutes, got {minutes}")
    if steps is not None and steps < 1:
        raise ValueError(f"The number of steps must be positive, got {steps}")
    if task.optimizer not in ("adamw", "soap"):
        raise ValueError(f"The optimizer must be 'adamw' or 'soap', got {task.optimizer!r}")
    given = [name for name in ("model", *DEFAULTS) if name in task.chosen]
    given += _BUDGET if minutes or steps else ()
    given += task.recipe.given if task.recipe else ()
    settings = {
        "task": task.name,
        "minutes": None if steps else minutes or DEFAULT_MINUTES,
        "steps": steps,
        "seed": seed,
        **{name: getattr(task, name) for name in DEFAULTS},
        "model": getattr(task.network, "config", type(task.network).__name__),
        "options": task.recipe.options if task.recipe else {},
        "data": task.data,
        "splits": {name: [each.size, each.fingerprint] for name, each in task.splits.items()},
        "given": given,
        "run": uuid.uuid4().hex,  # marks the checkpoint and the metrics as this run's
    }
    return json.loads(json.dumps(settings))


def are_settings(stored: Any) -> bool:
    return (
        isinstance(stored, dict)
        and all(key in stored and isinstance(stored[key], kind) for key, kind in _TYPES.items())
        and any(stored[key] for key in _BUDGET)
    )


def _by_name(settings: Settings) -> Settings:
    """With the keys of the network's config beside the others, and ahead of the whole."""
    config = settings["model"] if isinstance(settings["model"], dict) else {}
    return config | settings


def _differing(ours: Settings, theirs: Settings) -> list[str]:
    return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]


def conflict(wanted: Settings, stored: Settings) -> str | None:
    """Why the stored run is not the wanted one, if it is not."""
    ours, theirs = _by_name(wanted), _by_name(wanted | stored)
    unstored = {name: ours["options"][name] for name in ours["options"].keys() & _OLD_OPTIONS}
    options = wanted["options"], stored.get("options", unstored)

    def other(name: str, ours: Settings, theirs: Settings) -> str:
        return (
            f"another run, with {name} = {theirs.get(name)} and not {ours.get(name)}. Repeat its "
            "settings to resume it, or choose another folder."
        )

    for name in ("task", "seed"):
        if ours[name] != theirs[name]:
            return other(name, ours, theirs)
    if names := _differing(*options):
        return other(names[0], *options)
    splits = _differing(wanted["splits"], theirs["splits"])
    if names := _differing(wanted["data"], stored["data"]) or splits:
        return (
            f"another run, on other data ({', '.join(names)}): its samples, labels, class names or "
            "splits have changed. Restore them to resume it, or choose another folder."
        )
    for name in _differing(ours, theirs):
        is_in_config = name not in wanted
        if name in wanted["given"] or (is_in_config and "model" in wanted["given"]):
            return other(name, ours, theirs)
    return None


def repeats_choices(wanted: Settings, stored: Settings) -> bool:
    """Whether the call has all the values that the stored run was given."""
    ours, theirs = _by_name(wanted), _by_name(stored)
    return all(ours.get(name) == theirs.get(name) for name in stored.get("given", _BUDGET))


def resumed(wanted: Settings, stored: Settings) -> Settings:
    """The stored settings, and the wanted ones where none is stored."""
    return wanted | {"run": None} | stored


def taken_from_folder(wanted: Settings, settings: Settings) -> list[str]:
    """The stored settings that are not today's defaults, as text."""
    ours, theirs = _by_name(wanted), _by_name(settings)
    names = [name for name in _differing(ours, theirs) if name not in ("model", "given", "run")]
    return [f"{name} = {theirs[name]}" for name in names if theirs.get(name) is not None]


def adopt(task: Task, settings: Settings) -> None:
    """Replace the task's defaults by the run's settings."""
    task.suggest(**{name: settings[name] for name in DEFAULTS})
    if task.recipe is None or "model" in task.chosen or task.network.config == settings["model"]:
        return
    try:
        rebuilt = task.recipe.rebuild(settings["model"])
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"The run.json of this run describes a network that cannot be built: {error}. Resume "
            "it with the release that began it, or choose another folder."
        ) from error
    fields = "model", "loss", "metrics", "remarks", "info", "on_progress"
    task.suggest(**{name: getattr(rebuilt, name) for name in fields})
    for name, split in rebuilt.splits.items():  # whose batches are prepared for the network
        if name in task.splits and task.splits[name].fingerprint == split.fingerprint:
            task.splits[name].collate = split.collate
