"""The hook by which a recording sees the kernels that a back end launches in its own thread."""

from contextvars import ContextVar
from typing import Any

RECORDER: ContextVar[Any] = ContextVar("recorder", default=None)
active_recorder = RECORDER.get
