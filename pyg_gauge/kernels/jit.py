"""Numba functions that get along with torch's threads, forked workers and other processes."""

import inspect
import os
import pickle
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import torch
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from . import cache as disk

_launch_lock = threading.Lock()
_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


class _Cache(NullCache):
    """Numba's own cache has an index, which a kill or a race can leave pointing at other code."""

    def __init__(self, function: Callable[..., Any], parallel: bool) -> None:
        digest = disk.source_digest(Path(inspect.getfile(function)))
        self._name = digest, function.__name__, parallel, numba.__version__, sys.version

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Compiled code needs just the runtime. Numba would import its whole compiler here.
        rtsys.initialize(context)
        stored = disk.load((self._name, signature, context.codegen().magic_tuple()))
        return None if stored is None else CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        key = self._name, signature, result.codegen.magic_tuple()
        disk.store(key, serialize.dumps(result._reduce()))


def jit(function: Callable[..., Any], parallel: bool = False) -> Any:
    """``numba.njit``, cached on disk. What it calls must be in its own file."""
    compiled: Any = numba.njit(function, nogil=True, parallel=parallel, error_model="numpy")
    compiled._cache = _Cache(function, parallel)
    return compiled


def available_threads() -> int:
    """Torch's thread count; 1 after a fork, which OpenMP's threads do not survive."""
    limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    return 1 if _forked else min(torch.get_num_threads(), limit)


@cache
def _start_threads() -> None:
    # Numba shares torch's OpenMP runtime, and resets its thread count on starting.
    count = torch.get_num_threads()
    numba.get_num_threads()
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


class ParallelJit:
    """A function with a ``prange``, which uses threads only if it is called as ``large``."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._serial, self._parallel = jit(function), jit(function, parallel=True)

    def __call__(self, *arguments: Any, large: bool) -> Any:
        if not large or (threads := available_threads()) == 1:
            return self._serial(*arguments)
        with _launch_lock:  # not all of Numba's thread pools can run two launches at once
            _start_threads()
            numba.set_num_threads(threads)
            return self._parallel(*arguments)
