"""Generated kernels on disk."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from .._files import write_atomically


def cache_directory() -> Path:
    if chosen := os.environ.get("PYG_GAUGE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pyg_gauge"


@cache
def _generator_digest() -> bytes:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()


def cached_bytes(description: str, build: Callable[[], bytes]) -> bytes:
    """Return ``build()``, from disk if this generator has stored it under ``description``."""
    name = hashlib.sha256(_generator_digest() + description.encode()).hexdigest()[:40]
    path = cache_directory() / f"{name}.kernel"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    content = build()
    with contextlib.suppress(OSError):  # a read-only cache only costs time
        write_atomically(path, hashlib.sha256(content).digest() + content)
    return content
