"""Where a command's results and failures go."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from .._files import atomic_path
from ..datasets import Record

XYZ_SUFFIXES = ".xyz", ".extxyz"


@contextmanager
def open_output(path: Path, suffixes: tuple[str, ...], inputs: Iterable[str]) -> Iterator[TextIO]:
    """A stream whose text becomes ``path`` once all of it is there."""
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"The name of the output must end in {' or '.join(suffixes)}: {path}")
    if path.is_dir():
        raise ValueError(f"The output {path} is a folder")
    if path.exists() and any(os.path.exists(each) and path.samefile(each) for each in inputs):
        raise ValueError(f"The output {path} is also an input. Choose another name.")
    with (
        atomic_path(path.resolve()) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as stream,
    ):
        yield stream


def report(source: str, record: Record, problem: str) -> None:
    tqdm.write(describe_failure(source, record, problem), file=sys.stderr)


def describe_failure(source: str, record: Record, problem: str | None) -> str:
    name = f" ({record.name})" if record.name not in ("", source) else ""
    return f"{source}, record {record.position}{name}: {problem}"
