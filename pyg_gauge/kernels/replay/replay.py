"""Deciding whether a call runs eagerly, is recorded, or is replayed."""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _private
from ..backends import forced_backend
from .arguments import Arguments
from .program import Program
from .recording import Recording
from .steps import Buffer, CannotReplay
from .template import Template
from .watch import ModuleState

_MOST_STATES, _MOST_KINDS = 4, 8
_MOST_FRUITLESS_RECORDINGS = 24  # in a row
_MOST_FAILURES = 3


class Replay:
    """Call a module without running its Python: the same results and gradients, sooner.

    The first calls run as usual and are recorded. Later ones, on graphs of any size, replay the
    recorded kernels on buffers that are reused. What depends only on weights is computed again
    only when those change. With gradients enabled, the backward pass to the parameters is replayed
    too, once for each call and to first order.

    A call that cannot be replayed runs eagerly, and ``why_eager`` says why. So does the neighbour
    search, whose size depends on values: do it first, with ``model.prepare`` or ``RadiusGraph``.

    The module's result must follow from its arguments and from the attributes of its submodules.
    A replay does not see a global variable change, and does not run a ``print``.

    Args:
        module: Takes tensors, ``Data`` and numbers, and returns tensors, alone or in containers.

    Attributes:
        replays: How many calls were replayed.
        why_eager: Why the last call was not, or ``None``.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        self.module, self.replays = module, 0
        self.why_eager: str | None = None
        self._states: list[tuple[ModuleState, dict[Hashable, _Case]]] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, (self.module,)  # a copy records for itself

    def __call__(self, *given: Any) -> Any:
        if _private.is_traced() or _private.in_forward_ad() or not self._lock.acquire(False):
            self.why_eager = "A transform or another thread is at work"
            return self.module(*given)
        try:
            arguments = Arguments(given)
            return self._find_case(arguments).call(arguments)
        except CannotReplay as reason:
            self.why_eager = str(reason)
        finally:
            self._lock.release()
        return self.module(*given)

    def _find_case(self, arguments: Arguments) -> "_Case":
        entry = next((each for each in self._states if each[0].is_current()), None)
        if entry is None:
            entry = ModuleState(self.module), {}
            self._states = [entry, *self._states][:_MOST_STATES]
        state, cases = entry
        if state.has_hooks or not arguments.tensors:
            raise CannotReplay("The module has hooks, or the call has no tensors")
        device = arguments.tensors[0].device
        learns = torch.is_grad_enabled() and bool(state.trained)
        cast = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
        key = arguments.kind, learns, cast, forced_backend(), torch.get_default_dtype()
        if key not in cases:
            if len(cases) == _MOST_KINDS:
                del cases[min(cases, key=lambda each: cases[each].calls)]
            cases[key] = _Case(self, state, learns, device)
        return cases[key]


class _Case:
    """The calls of one kind to the module in one state, which differ only in sizes and values."""

    def __init__(
        self, owner: Replay, state: ModuleState, learns: bool, device: torch.device
    ) -> None:
        self.owner: Any = weakref.proxy(owner)
        self.module, self.device = owner.module, device
        self.trained = state.trained if learns else []
        self.template = Template(extrapolates=state.is_ours)
        self.program: Program | None = None
        self.problem: str | None = None
        self.calls = self.fruitless = self.failures = 0
        self.external: dict[Buffer, Any] | None = None
        self.layout: Any = None  # of the results
        self.differentiable: list[bool] = []  # which of them are
        self.pending: Callable[[], Any] = lambda: None  # a run whose backward pass is still to come

    def call(self, arguments: Arguments) -> Any:
        self.calls += 1
        if self.problem is not None:
            raise CannotReplay(self.problem)
        if self.calls == 1:
            return self._first_call(arguments)
        if self.pending() is not None:
            raise CannotReplay("The last call still waits for its backward pass")
        point = self.template.locate(arguments.sizes)
        run = _RecordedRun(self, arguments) if point is None else _ReplayedRun(self, point)
        try:
            if self.trained:
                results = _Differentiable.apply(run, arguments.tensors, *self.trained)
            else:
                results = run.forward(arguments.tensors)
        except Exception as error:  # the eager call has the better message, or does succeed
            self.failures += 1
            if self.failures >= _MOST_FAILURES:
                self.problem = f"Replays have failed: {error}"
            raise CannotReplay(str(error)) from error
        self.owner.why_eager = None if point else self.problem or "It was being recorded"
        self.owner.replays += point is not None
        return _private.tree_unflatten(results, self.layout)

    def _first_call(self, arguments: Arguments) -> Any:
        """Lets lazy modules settle, and costs nothing extra if it is the only one."""
        before, out = arguments.fingerprint(), self.module(*arguments.given)
        leaves, _ = _private.tree_flatten(out)
        if arguments.fingerprint() != before:
            self.problem = "The module edits its arguments"
        elif not all(each is None or isinstance(each, Tensor) for each in leaves):
            self.problem = "The module returns something other than tensors"
        self.owner.why_eager = "It was the first of its kind"
        return out

    def learn(self, sizes: Sequence[int], recording: Recording) -> None:
        try:
            self.fruitless += 1
            if recording.problem or self.fruitless > _MOST_FRUITLESS_RECORDINGS:
                raise CannotReplay(recording.problem or "Its sizes follow no pattern")
            _check_same_externals(self.external, recording)
            self.external = recording.external
            if self.template.add(sizes, recording.trace):
                self.program = None
        except CannotReplay as reason:
            self.problem, self.program = str(reason), None

    def ready_program(self, point: tuple[int, ...]) -> Program:
        if self.program is None:
            assert self.external is not None
            weights = {each.untyped_storage() for each in self.trained}
            trained = [buffer for buffer, storage in self.external.items() if storage in weights]
            trace = self.template.fitted()
            self.program = Program(trace, self.external, trained, point, self.device)
        self.fruitless = 0
        return self.program


def _check_same_externals(before: dict[Buffer, Any] | None, recording: Recording) -> None:
    """A tensor from outside is the same one each time, or a constant that is made anew."""
    written = {b for phase in recording.trace.phases for s in phase.steps for b in s.changed()}
    for buffer, storage in recording.external.items():
        earlier = storage if before is None else before.get(buffer)
        if earlier is storage:
            continue
        contents = [
            torch.empty(0, dtype=torch.uint8, device=each.device).set_(each)
            for each in (storage, storage if earlier is None else earlier)
        ]
        if earlier is None or buffer in written or not torch.equal(*contents):
            raise CannotReplay("It uses a tensor that is neither an argument nor the module's")


class _RecordedRun:
    def __init__(self, case: _Case, arguments: Arguments) -> None:
        self.case, self.arguments, self.recording = case, arguments, Recording()

    def forward(self, tensors: Sequence[Tensor]) -> Sequence[Any]:
        case = self.case

        def call(*copies: Tensor) -> Sequence[Any]:
            with torch.set_grad_enabled(bool(case.trained)):
                out = case.module(*self.arguments.with_tensors(copies))
            results, case.layout = _private.tree_flatten(out)
            return results

        self.results = self.recording.run_phase(call, tensors)
        case.differentiable = [each is not None and each.requires_grad for each in self.results]
        if not case.trained:
            case.learn(self.arguments.sizes, self.recording)
        return [None if each is None else each.detach() for each in self.results]

    def backward(self, cotangents: Sequence[Tensor]) -> Sequence[Any]:
        outputs = [each for each in self.results if each is not None and each.requires_grad]

        def call(*copies: Tensor) -> Sequence[Any]:
            return torch.autograd.grad(outputs, self.case.trained, copies, allow_unused=True)

        gradients = self.recording.run_phase(call, cotangents)
        self.case.learn(self.arguments.sizes, self.recording)
        return gradients


class _ReplayedRun:
    def __init__(self, case: _Case, point: tuple[int, ...]) -> None:
        self.case, self.point = case, point

    def forward(self, tensors: Sequence[Tensor]) -> Sequence[Any]:
        self.program = self.case.ready_program(self.point)
        if self.case.trained:
            self.case.pending = weakref.ref(self)
        return self.program.run(0, tensors, self.point)

    def backward(self, cotangents: Sequence[Tensor]) -> Sequence[Any]:
        return self.program.run(1, cotangents, self.point)


class _Differentiable(torch.autograd.Function):
    """One run as a function of the parameters."""

    @staticmethod
    def forward(ctx: Any, run: Any, tensors: Sequence[Tensor], *parameters: Tensor) -> Any:
        results, ctx.run, ctx.differentiable = run.forward(tensors), run, run.case.differentiable
        pairs = zip(results, ctx.differentiable, strict=True)
        ctx.mark_non_differentiable(*(r for r, wanted in pairs if r is not None and not wanted))
        ctx.save_for_backward(*parameters)  # for autograd to notice if they change too early
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        run, ctx.run = ctx.saved_tensors and ctx.run, None
        if run is None or torch.is_grad_enabled():
            raise RuntimeError(
                "A replayed call has one backward pass, without create_graph. For more, call the "
                "module itself."
            )
        pairs = zip(cotangents, ctx.differentiable, strict=True)
        return None, None, *run.backward([each for each, wanted in pairs if wanted])
