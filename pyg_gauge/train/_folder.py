"""A folder, and the one run that it belongs to."""

import itertools
import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import torch

from .._files import write_atomically
from ._budget import Progress, budget_of, spent_of
from ._settings import Settings, are_settings, conflict, repeats_choices

_MODEL_FILES = "model.json", "weights.pt"
_RUN_FILES = *_MODEL_FILES, "metrics.json", "last.ckpt", "learning_curve.png"
_RESULTS = {"task", "test", "validation", "samples_per_second", "history"}
_CHECKPOINT = {"progress", "state_dict", "optimizer_states", "loops", "global_step", "epoch"}


class Occupied(ValueError):
    """The folder holds something other than the wanted run, or the run is live."""


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.checkpoint = self.path / "last.ckpt"

    def stored_settings(self, wanted: Settings) -> Settings | None:
        """Those of the wanted run, or ``None`` if the folder is free. All else is refused."""
        found = [name for name in _RUN_FILES if (self.path / name).exists()]
        stored = self._read_json("run.json", are_settings)
        if stored is None and found:
            raise Occupied(
                f"{self.path} holds {found[0]}, but no run.json: it is another run's or a saved "
                "model's folder. Choose another folder."
            )
        if stored is not None and (reason := conflict(wanted, stored)):
            raise Occupied(f"{self.path} holds {reason}")
        return stored

    def results(self, stored: Settings) -> dict[str, Any] | None:
        """The metrics, if the run has finished."""

        def are_results(found: Any) -> bool:
            is_whole = isinstance(found, dict) and found.keys() >= _RESULTS
            return is_whole and all(found.get(key) == stored.get(key) for key in ("task", "run"))

        return self._read_json("metrics.json", are_results)

    def _read_json(self, name: str, is_sound: Callable[[Any], bool]) -> Any:
        path = self.path / name
        if not path.exists():
            return None
        try:
            content = json.loads(path.read_bytes())
        except ValueError:
            content = None
        if not is_sound(content):
            raise Occupied(
                f"{path} is damaged, or is not this run's. Restore it, or choose another folder."
            )
        return content

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self.path / name, json.dumps(content, indent=2).encode())

    def read_checkpoint(self, settings: Settings) -> dict[str, Any] | None:
        """The run's own checkpoint, if it has one. A model that is not the run's is refused."""
        checkpoint, is_spent = None, False
        if self.checkpoint.exists():
            with self.checkpoint.open("rb") as stream:
                try:
                    checkpoint = torch.load(stream, map_location="cpu", weights_only=True)
                    progress = Progress(**checkpoint["progress"])
                except Exception as error:  # torch has another for each place of the damage
                    raise self.bad_checkpoint() from error
            if _CHECKPOINT - checkpoint.keys() or checkpoint.get("run") != settings.get("run"):
                raise self.bad_checkpoint()
            is_spent = spent_of(settings, progress) == budget_of(settings)
        # A run saves its model between its last checkpoint and its metrics.
        if not is_spent and any((self.path / name).exists() for name in _MODEL_FILES):
            raise Occupied(
                f"{self.path} holds a saved model, which training would replace. Move the model, "
                "or choose another folder."
            )
        return checkpoint

    def bad_checkpoint(self) -> Occupied:
        return Occupied(
            f"{self.checkpoint} is damaged, is another run's, or holds more than weights. Delete "
            "it to start this run again, or choose another folder."
        )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other runs out. The system releases the lock when this process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise Occupied(
                f"{self.path} is in use by another run that is still going. Stop that one, or "
                "choose another folder."
            ) from None
        with held:
            yield


def lock_default_folder(wanted: Settings, locks: ExitStack) -> RunFolder:
    """The first under ``runs`` that is free, or holds the wanted run unfinished and not live."""
    for number in itertools.count(1):
        folder = RunFolder(Path("runs") / (wanted["task"] + (f"-{number}" if number > 1 else "")))
        with ExitStack() as attempt, suppress(Occupied):
            if _is_open_to(folder, wanted):
                attempt.enter_context(folder.lock())
                if _is_open_to(folder, wanted):  # another run may have come and gone meanwhile
                    locks.enter_context(attempt.pop_all())
                    break
    return folder


def _is_open_to(folder: RunFolder, wanted: Settings) -> bool:
    if not folder.path.exists():
        return True
    if not folder.path.is_dir() or not os.access(folder.path, os.R_OK | os.W_OK):
        return False
    if (stored := folder.stored_settings(wanted)) is None:
        return all(path.name.startswith(".") for path in folder.path.iterdir())
    return repeats_choices(wanted, stored) and folder.results(stored) is None
