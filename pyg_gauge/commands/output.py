"""Where a command's results and failures go."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

from .._files import atomic_path
from ..datasets import Record
from ..models.predict import describe_failure

XYZ_SUFFIXES = ".xyz", ".extxyz"


def check_output(path: Path, suffixes: tuple[str, ...], inputs: Iterable[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"The name of the output must end in {' or '.join(suffixes)}: {path}")
    if path.is_dir():
        raise ValueError(f"The output {path} is a folder")
    if path.exists() and any(os.path.exists(each) and path.samefile(each) for each in inputs):
        raise ValueError(f"The output {path} is also an input. Choose another name.")


@contextmanager
def open_output(path: Path, suffixes: tuple[str, ...], inputs: Iterable[str]) -> Iterator[TextIO]:
    """A stream whose text becomes ``path`` once all of it is there."""
    check_output(path, suffixes, inputs)
    with (
        atomic_path(path.resolve()) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as stream,
    ):
        yield stream


def as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a cell as a formula. A whole number is none."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky and not cell.removeprefix("-").isdecimal() else cell


def report(source: str, record: Record, problem: str) -> None:
    tqdm.write(describe_failure(source, record, problem), file=sys.stderr)
