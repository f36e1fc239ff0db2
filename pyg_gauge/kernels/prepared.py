"""A graph that keeps what is derived from it, and a bounded memo of those for raw tensors."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import torch
import xxhash
from torch import Tensor

from .._private import assert_later, is_constant, is_eager, version

# The memo keeps this much, plus twice its largest graph: a U-Net's graphs must fit at any size.
MEMO_BYTES = 64 << 20
_MOST_GRAPHS = 32
_RESULTS_PER_GRAPH = 12
# The attribute by which a prepared edge_index, wherever autograd carries it, finds its results.
_RESULTS = "_pyg_gauge_results"


class PreparedGraph:
    """Edges that are checked, sorted and encoded once, for all the layers that get them.

    Pass it in place of ``edge_index``. It copies the edges, so later edits do not reach it. A
    raw ``edge_index`` gives the same results, but is hashed on every call, and is prepared
    again once newer graphs have pushed it out of a memo of bounded size.

    Args:
        edge_index: ``[2, num_edges]``, in any order.
    """

    def __init__(self, edge_index: Tensor) -> None:
        self.edge_index = adopt(edge_index.clone(memory_format=torch.contiguous_format).long())

    def to(self, device: torch.device | str) -> "PreparedGraph":
        return PreparedGraph(self.edge_index.to(device))


class _Watched(NamedTuple):
    """The values that a tensor on a GPU had when something was derived from it."""

    copy: Tensor | None = None
    memory: Any = None  # held, so that no other tensor gets its address

    def confirm(self, tensor: Tensor) -> None:
        """Torch does not count writes through ``.data``, and a GPU cannot hash without waiting."""
        if self.copy is not None:
            same = (self.copy == tensor) | (self.copy != self.copy)
            assert_later(same.all(), "A graph was edited through .data. Give a new tensor.")


def content_hash(tensor: Tensor) -> bytes:
    """Of a CPU tensor. Torch's version counter misses edits through NumPy or ``.data``."""
    values = tensor.detach().contiguous().view(-1)
    if len(values) < 2:  # whose stride may be anything
        values = values.clone(memory_format=torch.contiguous_format)
    return xxhash.xxh3_128_digest(values.view(torch.uint8).numpy().data)


def _is_being_captured(tensor: Tensor) -> bool:
    """What a CUDA graph captures has no values yet, and will run on other values than today's."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def state_of(tensor: Tensor) -> Hashable:
    """Something that changes when the tensor does, or ``None`` if nothing can be kept of it."""
    if tensor.is_cpu:
        return tensor.shape, tensor.dtype, content_hash(tensor)
    if version(tensor) is None:
        return None
    return tensor.shape, tensor.dtype, tensor.data_ptr(), version(tensor)


def _watch(tensor: Tensor) -> _Watched:
    return _Watched() if tensor.is_cpu else _Watched(tensor.clone(), tensor.untyped_storage())


class _Results(OrderedDict[Hashable, tuple[Any, list[_Watched]]]):
    """What was derived from one graph, with the most recently used last."""

    def __init__(self, edits: int | None = None) -> None:
        super().__init__()
        self.edits = edits

    def __reduce__(self) -> tuple[Any, ...]:
        return _Results, ()


def adopt(edge_index: Tensor) -> Tensor:
    """Mark an ``edge_index`` that nobody else holds as prepared."""
    if is_eager(edge_index):
        setattr(edge_index, _RESULTS, _Results(version(edge_index)))
    return edge_index


class _Entry(NamedTuple):
    source: weakref.ref[Tensor]
    state: Hashable
    watched: _Watched
    prepared: Tensor


_memo: dict[int, _Entry] = {}  # by the id of the raw tensor, with the most recently used last


def prepared(edge_index: Tensor) -> Tensor:
    """The prepared form of an ``edge_index``, or itself where nothing may be kept."""
    if not is_eager(edge_index) or hasattr(edge_index, _RESULTS):
        return edge_index
    if _is_being_captured(edge_index) or (state := state_of(edge_index)) is None:
        return edge_index
    identity = id(edge_index)
    entry = _memo.pop(identity, None)
    if entry is None or entry.state != state:
        with torch.inference_mode(False):  # or it could not be saved for a later backward pass
            copy = PreparedGraph(edge_index).edge_index
        source = weakref.ref(edge_index, partial(_memo.pop, identity))
        entry = _Entry(source, state, _watch(edge_index), copy)
        _trim_memo()
    else:
        entry.watched.confirm(edge_index)
    _memo[identity] = entry
    return entry.prepared


def _trim_memo() -> None:
    sizes = {identity: _bytes(entry.prepared) for identity, entry in list(_memo.items())}
    excess = sum(sizes.values()) - MEMO_BYTES - 2 * max(sizes.values(), default=0)
    for identity, size in sizes.items():
        if excess <= 0 and len(_memo) < _MOST_GRAPHS:
            break
        _memo.pop(identity, None)
        excess -= size


# Within keep_only_for: the results of each of its graphs, by the id of the tensor.
_scoped: ContextVar[dict[int, _Results] | None] = ContextVar("scoped_results", default=None)


@contextmanager
def keep_only_for(steady_graphs: Iterable[Tensor]) -> Iterator[None]:
    """Derive from these afresh and keep it for this block. From other graphs, keep nothing.

    This is for the buffers of a replay, which are written where no version counter sees it. None
    of the ``steady_graphs`` may change once something was derived from it.
    """
    token = _scoped.set({id(each): _Results() for each in steady_graphs})
    try:
        yield
    finally:
        _scoped.reset(token)


def _with_results(edge_index: Tensor) -> tuple[Tensor, _Results | None]:
    if (scoped := _scoped.get()) is not None:
        return edge_index, scoped.get(id(edge_index))
    if _is_being_captured(edge_index):
        return edge_index, None
    edge_index = prepared(edge_index)
    return edge_index, getattr(edge_index, _RESULTS, None)


def derive[T](function: Callable[..., T], edge_index: Tensor, *arguments: Any) -> T:
    """``function(edge_index, *arguments)``, kept with the graph.

    The key is the function and all that it is given, so it must read nothing else. Tensors count
    by their values, and other arguments must be hashable. The result may not hold ``edge_index``.
    """
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    if not is_constant(edge_index, *tensors):
        return function(edge_index, *arguments)
    edge_index, results = _with_results(edge_index)
    states = list(map(state_of, tensors))
    if results is None or None in states:
        return function(edge_index, *arguments)
    if results.edits != version(edge_index):
        results.clear()
        results.edits = version(edge_index)
    key = function, *states, *(None if isinstance(each, Tensor) else each for each in arguments)
    if (found := results.pop(key, None)) is not None:
        for watched, tensor in zip(found[1], tensors, strict=True):
            watched.confirm(tensor)
        results[key] = found
        return found[0]
    with torch.inference_mode(False):
        result = function(edge_index, *arguments)
    results[key] = result, list(map(_watch, tensors))
    while len(results) > _RESULTS_PER_GRAPH:
        results.popitem(last=False)
    return result


def _bytes(value: Any) -> int:
    if isinstance(value, Tensor):  # with its results, if it is a prepared graph
        return value.nbytes + _bytes(list(getattr(value, _RESULTS, {}).values()))
    return sum(map(_bytes, value)) if isinstance(value, tuple | list) else 0
