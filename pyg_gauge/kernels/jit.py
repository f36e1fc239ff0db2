"""Numba functions that get along with torch's threads and with forked workers."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import torch

_launch_lock = threading.Lock()
_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def jit(function: Callable[..., Any], parallel: bool = False) -> Any:
    """``numba.njit``, cached on disk wherever Numba finds a folder that it can write."""
    try:
        return numba.njit(function, nogil=True, parallel=parallel, cache=True)
    except RuntimeError:
        return numba.njit(function, nogil=True, parallel=parallel)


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


def call_parallel(function: Callable[..., None], *arguments: Any) -> None:
    with _launch_lock:  # not all of Numba's thread pools can run two launches at once
        _start_threads()
        numba.set_num_threads(available_threads())
        function(*arguments)
