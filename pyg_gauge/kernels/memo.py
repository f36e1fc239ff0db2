"""Remembering what was derived from a graph, for as long as the graph lives unchanged."""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import torch
import xxhash
from torch import Tensor

T = TypeVar("T")

_RESULTS_PER_TENSOR = 6
_PLAIN = Tensor, torch.nn.Parameter


@dataclass
class _Entry:
    tensor: weakref.ref[Tensor]
    state: Hashable
    results: dict[Hashable, Any] = field(default_factory=dict)


_entries: dict[int, _Entry] = {}


def is_eager(*tensors: Tensor) -> bool:
    """Whether their memory may be read: nothing but ordinary autograd watches their use."""
    if (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    ):
        return False
    for each in tensors:
        if type(each) not in _PLAIN or torch._C._functorch.is_legacy_batchedtensor(each):
            return False
    return True


def is_constant(*tensors: Tensor) -> bool:
    """Whether they are just their values: nothing traces or differentiates what is made of them."""
    return is_eager(*tensors) and not any(each.requires_grad for each in tensors)


def _state(tensor: Tensor) -> Hashable:
    """Something that changes when the tensor does, or ``None`` if nothing should be kept."""
    if tensor.is_cpu and tensor.dtype != torch.bfloat16:
        # The version counter misses edits through NumPy, and hashing is cheap here.
        content = xxhash.xxh3_128_digest(tensor.contiguous().numpy().data)
        return tensor.shape, tensor.dtype, content
    return None if tensor.is_inference() else (tensor._version, tensor.data_ptr())


def derived(tensor: Tensor, key: Hashable, compute: Callable[[], T], *others: Tensor) -> T:
    """Return ``compute()``, a function of the tensors and ``key`` that must not hold ``tensor``."""
    if (
        not is_constant(tensor, *others)
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())  # a replay may differ
        or (state := _state(tensor)) is None
    ):
        return compute()
    identity = id(tensor)
    entry = _entries.get(identity)
    if entry is None or entry.state != state:
        reference = weakref.ref(tensor, partial(_entries.pop, identity))
        entry = _entries[identity] = _Entry(reference, state)
    # Each other tensor is stood for by an object that lasts as long as it stays the same.
    key = key, *(derived(other, "token", object) for other in others)
    result = entry.results.pop(key, None)
    if result is None:
        # A result that was made for inference could not be saved for a later backward pass.
        with torch.inference_mode(False):
            result = compute()
    entry.results[key] = result
    for stale in list(entry.results)[:-_RESULTS_PER_TENSOR]:
        entry.results.pop(stale, None)
    return result
