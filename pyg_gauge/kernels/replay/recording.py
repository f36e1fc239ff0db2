"""Noting every op and kernel of a call while it runs on real tensors."""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ... import _private
from ..backends import backend_name
from ..ops import evaluate, partials_op
from ..recorder import RECORDER
from .decompositions import DECOMPOSITIONS
from .steps import Buffer, Phase, Step, Trace, View

aten = torch.ops.aten
_ALLOCATIONS = aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty
_REALLOCATIONS = aten.resize_, aten.resize_as_, aten.set_
# These reach a tensor's values without an op.
_ESCAPES = Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__, Tensor.__repr__


class Recording(_private.TorchDispatchMode):
    """Never changes a result or raises: it sets ``problem`` if the call cannot be replayed.

    Attributes:
        external: The storage of each buffer that existed before the call, such as a weight's.
    """

    def __init__(self) -> None:
        super().__init__()
        self.problem: str | None = None
        self.external: dict[Buffer, Any] = {}
        self._buffers: weakref.WeakKeyDictionary[Any, Buffer] = weakref.WeakKeyDictionary()
        self._bytes: list[int] = []
        self._phases: list[Phase] = []
        self._steps: list[Step] = []

    @property
    def trace(self) -> Trace:
        return Trace(tuple(self._phases), tuple(self._bytes))

    def run_phase(
        self, function: Callable[..., Sequence[Tensor | None]], inputs: Sequence[Tensor]
    ) -> Sequence[Tensor | None]:
        """Call ``function`` on copies of the inputs, each of which then has a buffer of its own."""
        with torch.inference_mode(False):
            copies = [each.detach().clone(memory_format=torch.contiguous_format) for each in inputs]
        views, self._steps = tuple(self._view(each, is_fresh=True) for each in copies), []
        with self._active():
            outputs = function(*copies)
        self._phases.append(Phase(views, tuple(self._steps), self._describe(outputs)))
        return outputs

    @contextmanager
    def _active(self) -> Iterator[None]:
        token = RECORDER.set(self)
        try:
            with self, _EscapeWatch(self):
                yield
        finally:
            RECORDER.reset(token)

    def _is_known(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._buffers

    def _view(self, tensor: Tensor, is_fresh: bool = False) -> View:
        storage = tensor.untyped_storage()
        if (buffer := self._buffers.get(storage)) is None:
            buffer = self._buffers[storage] = Buffer(len(self._bytes))
            self._bytes.append(storage.nbytes())
            if not is_fresh:
                self.external[buffer] = storage
        shape = tuple(tensor.shape)
        return View(buffer, tensor.dtype, tensor.storage_offset(), shape, tensor.stride())

    def _describe(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._view(value)
        if isinstance(value, float) and math.isnan(value):
            return math.nan  # always this one, by which two recordings can be equal
        return tuple(map(self._describe, value)) if isinstance(value, tuple | list) else value

    def note_call(self, call: Any) -> None:
        """The CPU back end reports each kernel that it launches."""
        tensors = {name: getattr(call, name) for name in ("indices", "inputs", "outputs")}
        views = {name: self._describe(each) for name, each in tensors.items()}
        call = call._replace(**views, numbers=tuple(call.numbers))
        self._steps.append(Step(None, (call,), (), (), tuple(filter(None, call.outputs))))

    def __torch_dispatch__(
        self, op: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        tensors = _tensors([arguments, *options.values()])
        if not all(map(_is_dense, tensors)) or op.overloadpacket in _REALLOCATIONS:
            self.problem = f"It calls {op} on sparse or special tensors, or to replace memory"
        if self.problem is not None:
            return op(*arguments, **options)
        if tensors and tensors[0].is_cpu and backend_name(tensors[0]) == "numba":
            with self:  # to note the parts in its place
                parts = evaluate if op is partials_op else DECOMPOSITIONS.get(op)
                if parts and (out := parts(*arguments, **options)) is not NotImplemented:
                    return out
        described = self._describe(arguments), self._describe(list(options.items()))
        written = self._describe(_tensors(_written_arguments(op, arguments, options)))
        token = RECORDER.set(None)  # the op is one step, whatever it launches
        try:
            out = op(*arguments, **options)
        finally:
            RECORDER.reset(token)
        self._note_op(op, described, written, out if isinstance(out, tuple | list) else (out,))
        return out

    def _note_op(self, op: Any, described: Any, written: Any, outputs: Sequence[Any]) -> None:
        if not all(map(_is_dense, _tensors(outputs))):
            self.problem = f"It calls {op}, whose result is sparse or special"
            return
        is_alias = [isinstance(each, Tensor) and self._is_known(each) for each in outputs]
        results = tuple(
            None if alias else self._view(each, is_fresh=True) if isinstance(each, Tensor) else each
            for each, alias in zip(outputs, is_alias, strict=True)
        )
        only_views = all(is_alias) and (not written or torch.Tag.inplace_view in op.tags)
        if not only_views and op.overloadpacket not in _ALLOCATIONS:
            fresh = tuple(each for each in results if isinstance(each, View))
            self._steps.append(Step(op, described[0], described[1], results, (*written, *fresh)))


class _EscapeWatch(TorchFunctionMode):
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording

    def __torch_function__(
        self, call: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if call in _ESCAPES:
            self.recording.problem = f"It reads a tensor's values in Python, by {call.__name__}"
        return call(*arguments, **(options or {}))


def _is_dense(tensor: Tensor) -> bool:
    is_lazy = tensor.is_conj() or tensor.is_neg() or _private.is_implicit_zero(tensor)
    return _private.is_plain(tensor) and tensor.layout == torch.strided and not is_lazy


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, tuple | list):
        return [tensor for each in value for tensor in _tensors(each)]
    return [value] if isinstance(value, Tensor) else []


def _written_arguments(op: Any, arguments: Sequence[Any], options: dict[str, Any]) -> list[Any]:
    return [
        arguments[n] if n < len(arguments) else options.get(declared.name)
        for n, declared in enumerate(_private.schema(op).arguments)
        if declared.alias_info is not None and declared.alias_info.is_write
    ]
