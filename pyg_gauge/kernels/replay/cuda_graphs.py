"""The phases of a program as CUDA graphs, for the sizes that come again."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from ..backends import has_kernels
from ..ops import partials_op
from ..prepared import keep_only_for
from ..schedule import current_schedule
from .memory import Memory
from .runners import Runner
from .steps import Phase, Step, View, find

aten = torch.ops.aten
MOST_GRAPHS = 64
# These runs also compile the kernels and upload their tables, which a capture must not do.
RUNS_BEFORE_CAPTURE = 2
_EDGE_INDEX = 2  # among the arguments of partials_op
_WAITING_TAGS = {
    torch.Tag.dynamic_output_shape,
    torch.Tag.data_dependent_output,
    torch.Tag.cudagraph_unsafe,
}
_INDEXING = "aten::index", "aten::index_put", "aten::index_put_", "aten::_index_put_impl_"
_WITHOUT_A_SOLVER = aten.linalg_vector_norm, aten.linalg_cross


def exist_on(device: torch.device) -> bool:
    return device.type == "cuda"


@dataclass
class _Entry:
    runs: int = 0
    graph: Any = None


class CudaGraphs:
    """Runs each phase as its plain list of steps, or as a graph that was captured from those."""

    def __init__(
        self,
        phases: Sequence[Phase],
        runners: Sequence[Runner],
        memory: Memory,
        device: torch.device,
    ) -> None:
        self._device = device
        self._plain_runs = [
            partial(_run_steps, runner, list(map(memory.tensor, _steady_edges(phase.steps))))
            for phase, runner in zip(phases, runners, strict=True)
        ]
        self._may_capture = [
            all(_stays_on(device, step, memory) for step in phase.steps) for phase in phases
        ]
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()  # the last used is last

    def forget(self) -> None:
        """A graph holds addresses, so it ends when a buffer moves."""
        self._entries.clear()

    def run(self, phase: int, point: tuple[int, ...]) -> None:
        with torch.cuda.device(self._device):
            graph = self._find_graph(phase, point)
            if graph is None:
                self._plain_runs[phase]()
            else:
                graph.replay()

    def _find_graph(self, phase: int, point: tuple[int, ...]) -> Any:
        if not self._may_capture[phase] or torch.cuda.is_current_stream_capturing():
            return None
        key = phase, point, _settings()
        entry = self._entries[key] = self._entries.pop(key, _Entry())
        if len(self._entries) > MOST_GRAPHS:
            self._entries.popitem(last=False)
        if entry.graph is None and entry.runs >= RUNS_BEFORE_CAPTURE:
            try:
                entry.graph = _capture(self._plain_runs[phase], self._pool(), self._device)
            except Exception as error:  # a capture runs nothing, so the plain steps can follow
                self._may_capture[phase] = False
                warnings.warn(f"A replay goes on without a CUDA graph: {error}", stacklevel=1)
        entry.runs += 1
        return entry.graph

    def _pool(self) -> Any:
        """Results are in the program's buffers, so graphs can share the rest of their memory.

        Torch refuses a pool whose last graph has gone, so this is that of a living one.
        """
        graphs = (each.graph for each in self._entries.values() if each.graph is not None)
        return next((graph.pool() for graph in graphs), None)


def _run_steps(runner: Runner, steady_edges: Sequence[Tensor]) -> None:
    with keep_only_for(steady_edges):
        runner.run()


def _steady_edges(steps: Sequence[Step]) -> set[View]:
    """Each ``edge_index`` that no step writes to after its first use, so that one sort serves."""
    used: set[View] = set()
    edited: set[View] = set()
    for step in steps:
        edited.update(view for view in used if view.buffer in step.changed())
        if step.op is partials_op and step.arguments[_EDGE_INDEX] is not None:
            used.add(step.arguments[_EDGE_INDEX])
    return used - edited


def _stays_on(device: torch.device, step: Step, memory: Memory) -> bool:
    """Whether the host has no part in a step but to launch it."""
    views, op = list(find(View, step)), step.op
    tensors = list(map(memory.tensor, views))
    devices = {each.device for each in tensors}.union(find(torch.device, step))
    if any(each.type != device.type or each.index not in (None, device.index) for each in devices):
        return False
    if any(each is not None and not isinstance(each, View) for each in step.results):
        return False
    if op is partials_op:
        return has_kernels(tensors[0])  # the portable code uploads its constants
    if op.name().partition(".")[0] in _INDEXING:  # which must count the entries of a mask
        return all(
            view.dtype not in (torch.bool, torch.uint8) for view in find(View, step.arguments[1])
        )
    is_solver = "linalg" in op.name() and op.overloadpacket not in _WITHOUT_A_SOLVER
    is_known = op.namespace in ("aten", "pyg_gauge")
    return is_known and not is_solver and _WAITING_TAGS.isdisjoint(op.tags)


def _settings() -> Hashable:
    """What chooses a kernel when a step runs, and would be frozen in a graph."""
    return (
        current_schedule(),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cuda.matmul.fp32_precision,
        torch.backends.cudnn.conv.fp32_precision,  # type: ignore[attr-defined]
    )


@cache
def _capture_stream(device: torch.device) -> Any:
    """The default stream cannot be captured, and graphs that share a pool should share this too."""
    return torch.cuda.Stream(device)


def _capture(run: Callable[[], None], pool: Any, device: torch.device) -> Any:
    """Unlike ``torch.cuda.graph``, it waits for nothing, and restores the stream on an error."""
    graph, stream = torch.cuda.CUDAGraph(), _capture_stream(device)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        with torch.inference_mode(False):  # it makes tensors that every replay writes to
            # Other threads, such as a loader's, may go on using the device.
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            run()
        finally:
            graph.capture_end()
    torch.cuda.current_stream().wait_stream(stream)
    return graph
