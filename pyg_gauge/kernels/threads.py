"""How many threads kernels may use, and surviving a fork."""

import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType

import torch

# Held while a compiler loads or runs. A fork waits for it, or the child would inherit it locked.
compiling = threading.RLock()
_FORKED_WITHOUT_EXEC = 0x40  # among the flags of a Linux process


def _began_as_a_fork() -> bool:
    with contextlib.suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
    return False


_forked = sys.platform == "linux" and _began_as_a_fork()


def _note_fork() -> None:
    global _forked
    _forked = True


def at_fork(**handlers: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


at_fork(after_in_child=_note_fork)
at_fork(
    before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
)


def available_threads() -> int:
    """Torch's thread count; 1 after a fork, which OpenMP's threads do not survive."""
    return 1 if _forked else torch.get_num_threads()


@cache
def import_compiled(name: str) -> ModuleType:
    """A module that needs LLVM, Numba or Triton, which are too slow to import before their use."""
    with compiling:
        return importlib.import_module(name)
