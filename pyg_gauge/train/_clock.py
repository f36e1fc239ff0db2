"""A clock that knows when the process was not running."""

import threading
import time
from typing import NamedTuple

_BEAT_SECONDS = 0.1
_SHORTEST_PAUSE = 0.5


class Lap(NamedTuple):
    seconds: float
    paused: float  # the part of them in which the process stood still


class Clock:
    """Notices Ctrl-Z, a suspended job and a sleeping machine by a thread that misses its beats.

    The thread beats on through a step that is slow or waits for a GPU. A call that holds Python's
    lock silences it too, but shows in the process's CPU time, which a pause does not.
    """

    def __init__(self) -> None:
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._wall, self._cpu = time.monotonic(), time.process_time()
        self._seconds = self._paused = 0.0
        threading.Thread(target=self._keep_beating, name="clock", daemon=True).start()

    def lap(self) -> Lap:
        """The time since the last call."""
        with self._lock:
            self._beat()
            lap = Lap(self._seconds, self._paused)
            self._seconds = self._paused = 0.0
        return lap

    def close(self) -> None:
        self._closed.set()

    def _keep_beating(self) -> None:
        while not self._closed.wait(_BEAT_SECONDS):
            with self._lock:
                self._beat()

    def _beat(self) -> None:
        wall, cpu = time.monotonic(), time.process_time()
        idle = (wall - self._wall) - (cpu - self._cpu)
        self._seconds += wall - self._wall
        if idle > _SHORTEST_PAUSE:
            self._paused += idle
        self._wall, self._cpu = wall, cpu
