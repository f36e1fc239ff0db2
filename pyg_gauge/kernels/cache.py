"""Compiled code on disk. Each file has a checksum and appears whole, so no lock is needed."""

import contextlib
import hashlib
import os
from functools import cache
from pathlib import Path

from .._files import write_atomically


def cache_directory() -> Path:
    if chosen := os.environ.get("PYG_GAUGE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pyg_gauge"


@cache
def source_digest(source: Path) -> str:
    """A hash of a Python file, or of all those in a folder."""
    files = sorted(source.rglob("*.py")) if source.is_dir() else [source]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def _path(key: object) -> Path:
    return cache_directory() / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:40]}.kernel"


def load(key: object) -> bytes | None:
    """What was stored under a key with this ``repr``, if it is there and undamaged."""
    with contextlib.suppress(OSError):
        stored = _path(key).read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    return None


def store(key: object, content: bytes) -> bytes:
    with contextlib.suppress(OSError):  # a read-only cache only costs time
        write_atomically(_path(key), hashlib.sha256(content).digest() + content)
    return content
