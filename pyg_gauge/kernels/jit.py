"""Numba functions that get along with torch's threads, forked workers and other processes."""

import inspect
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import torch

from .. import _private
from . import cache as disk
from .threads import available_threads, compiling

_launch_lock = threading.Lock()


def jit(function: Callable[..., Any], parallel: bool = False) -> Any:
    """``numba.njit``, cached on disk. What it calls must be in its own file.

    Numba's own cache has an index, which a kill or a race can leave pointing at other code.
    """
    compiled: Any = numba.njit(function, nogil=True, parallel=parallel, error_model="numpy")
    digest = disk.source_digest(Path(inspect.getfile(function)))
    name = digest, function.__name__, parallel, numba.__version__, sys.version
    _private.cache_numba_code(
        compiled,
        load=lambda variant: disk.load((name, variant)),
        store=lambda variant, code: disk.store((name, variant), code),
    )
    _private.compile_numba_under(compiled, compiling)
    return compiled


@cache
def _start_threads() -> None:
    # Numba shares torch's OpenMP runtime, and resets its thread count on starting.
    count = torch.get_num_threads()
    with compiling:
        numba.get_num_threads()
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


class ParallelJit:
    """A function with a ``prange``, which uses threads only if it is called as ``large``."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._serial, self._parallel = jit(function), jit(function, parallel=True)

    def __call__(self, *arguments: Any, large: bool) -> Any:
        limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        if not large or (threads := min(available_threads(), limit)) == 1:
            return self._serial(*arguments)
        with _launch_lock:  # not all of Numba's thread pools can run two launches at once
            _start_threads()
            numba.set_num_threads(threads)
            return self._parallel(*arguments)
