"""Remembering what was derived from a graph, for as long as the graph lives unchanged."""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")


@dataclass
class _Entry:
    tensor: weakref.ref[Tensor]
    state: Any
    results: dict[Hashable, Any] = field(default_factory=dict)


_entries: dict[int, _Entry] = {}


def derived(tensor: Tensor, key: Hashable, compute: Callable[[], T]) -> T:
    """Return ``compute()``, a function of ``tensor`` and ``key`` that must not hold ``tensor``."""
    if (
        torch.compiler.is_compiling()
        or type(tensor) is not Tensor
        or tensor.requires_grad
        or torch._C._are_functorch_transforms_active()
    ):
        return compute()
    identity = id(tensor)
    entry = _entries.get(identity)
    if tensor.is_cpu and tensor.dtype != torch.bfloat16:
        # The version counter misses edits through NumPy, and comparing is cheap here.
        content = tensor.numpy()
        state: Any = None if entry and np.array_equal(entry.state, content) else content.copy()
    elif tensor.is_inference():
        return compute()
    else:
        state = None if entry and entry.state == tensor._version else tensor._version
    if entry is None or state is not None:
        reference = weakref.ref(tensor, lambda _, entries=_entries: entries.pop(identity, None))  # type: ignore[misc]
        entry = _entries[identity] = _Entry(reference, state)
    if key not in entry.results:
        # A result that was made for inference could not be saved for a later backward pass.
        with torch.inference_mode(False):
            entry.results[key] = compute()
    return entry.results[key]
