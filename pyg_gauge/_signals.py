"""Stopping on a signal, with the status that shells and schedulers expect."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

# A closed terminal sends SIGHUP, and schedulers warn of their time limit with SIGUSR1 or SIGUSR2.
_NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"
_ECHO_SECONDS = 1.0  # within which one signal may arrive again, passed on by a parent process


class Stopped(SystemExit):
    """Ends the program with status 128 plus the signal's number, and without a traceback."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number
        super().__init__(self.status)
        self.name = signal.Signals(number).name
        self.reported = False

    def report(self, outcome: str = "") -> None:
        """Tell the user, once. Standard error may have gone with the same signal."""
        try:
            if not self.reported:
                print(f"Stopped by {self.name}. {outcome}".rstrip(), file=sys.stderr, flush=True)
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        self.reported = True


@dataclass
class _State:
    number: int = 0
    received_at: float = 0.0
    deferred: bool = False


_state = _State()
if hasattr(os, "register_at_fork"):  # a forked worker never asks where it may stop
    os.register_at_fork(after_in_child=lambda: setattr(_state, "deferred", False))


def received() -> int:
    """The first signal that has asked this process to stop, or else 0."""
    return _state.number


def _handle(number: int, frame: Any) -> None:
    if not _state.number:
        _state.number, _state.received_at = number, time.monotonic()
        if not _state.deferred:
            raise Stopped(number)
        return
    is_echo = time.monotonic() - _state.received_at < _ECHO_SECONDS
    if not is_echo and (number == signal.SIGINT or not _state.deferred):
        raise Stopped(number)


@contextmanager
def stop_on_signals(deferred: bool = False) -> Iterator[None]:
    """Raise :class:`Stopped` on a signal, unless the program ignores it or handles it itself.

    With ``deferred``, the block asks :func:`received` where it can stop safely, and only a second
    Ctrl-C interrupts it.
    """
    if threading.current_thread() is not threading.main_thread():  # which alone gets signals
        yield
        return
    numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
    untouched = signal.SIG_DFL, signal.default_int_handler
    was_deferred, _state.deferred = _state.deferred, deferred
    previous = {n: signal.signal(n, _handle) for n in numbers if signal.getsignal(n) in untouched}
    try:
        yield
    except Exception:
        if deferred or not _state.number:  # or else it is what a library made of Stopped
            raise
    finally:
        number, _state.deferred = _state.number, was_deferred
        for each, handler in previous.items():
            signal.signal(each, handler)
        if previous:
            _state.number = 0
    if number:
        raise Stopped(number)
