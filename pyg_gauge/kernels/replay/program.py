"""A template, made ready to run."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
import xxhash
from torch import Tensor

from ... import _private
from ..threads import import_compiled
from . import cuda_graphs, passes
from .memory import Memory, factor_matrix
from .runners import Runner
from .steps import Buffer, Phase, Step, Trace


class _Constants:
    """Steps on weights alone, which run again only when those have changed."""

    def __init__(self, runner: Runner, sources: Sequence[Any]) -> None:
        self.runner, self._digest = runner, None
        # The bytes themselves, since torch does not count a write through .data.
        as_bytes = (torch.empty(0, dtype=torch.uint8).set_(storage) for storage in sources)
        self._sources = [each.numpy().data for each in as_bytes]

    def refresh(self, force: bool) -> bool:
        digest = list(map(xxhash.xxh3_64_intdigest, self._sources))
        if not force and digest == self._digest:
            return False
        self._digest = None
        self.runner.run()
        self._digest = digest  # type: ignore[assignment]
        return True


class Program:
    """The phases of a trace, for any sizes. One run must end before the next begins.

    Args:
        trace: With :class:`~.steps.Affine` numbers.
        external: The storages of the buffers that the trace did not make.
        trained: Those of them that are likely to change at every step.
        point: Typical sizes.
    """

    def __init__(
        self,
        trace: Trace,
        external: dict[Buffer, Any],
        trained: Collection[Buffer],
        point: tuple[int, ...],
        device: torch.device,
    ) -> None:
        phases = passes.without_unused(passes.without_repeats(trace.phases, external), external)
        fixed = external.keys() - {b for p in phases for step in p.steps for b in step.changed()}
        groups: list[list[Step]] = []
        kept: set[Buffer] = set()
        # Only the CPU can tell without waiting whether weights have changed.
        for sources in (fixed.difference(trained), fixed) if device.type == "cpu" else ():
            steps, phases = passes.split_constants(phases, sources, external)
            groups.append(steps)
            kept.update(buffer for step in steps for buffer in step.changed())
        if device.type == "cpu":
            phases = [phase._replace(steps=_with_kernels(phase.steps)) for phase in phases]
        sizes = (factor_matrix(trace.buffer_bytes, len(point)) @ point).tolist()
        kept.update(b for steps in groups for step in steps for b in step.touched())
        kept -= external.keys()
        shared = passes.share_memory(phases, sizes, kept | external.keys())
        shared += [[buffer] for buffer in kept]
        self._memory = memory = Memory(shared, trace.buffer_bytes, external, device, point)
        self._constants = [
            _Constants(
                Runner(steps, memory, point),
                [external[b] for b in {b for step in steps for b in step.touched()} & fixed],
            )
            for steps in groups
        ]
        self._runners = [Runner(phase.steps, memory, point) for phase in phases]
        self._graphs = None
        if cuda_graphs.exist_on(device):
            self._graphs = cuda_graphs.CudaGraphs(phases, self._runners, memory, device)
        used = {b for p in phases for step in p.steps for b in step.touched()}
        used.update(view.buffer for p in phases for view in p.outputs if view is not None)
        self._inputs = [
            self._tensors([v if v.buffer in used else None for v in p.inputs]) for p in phases
        ]
        self._outputs = [self._tensors(phase.outputs) for phase in phases]
        self._point = point
        self.phases: Sequence[Phase] = phases

    def _tensors(self, views: Sequence[Any]) -> list[Tensor | None]:
        return [view and self._memory.tensor(view) for view in views]

    def run(self, phase: int, inputs: Sequence[Tensor], point: tuple[int, ...]) -> list[Any]:
        """Copies of the phase's outputs. The steps already hold any casts of autocast."""
        with _private.below_autograd(), _private.without_autocast():
            if point != self._point:
                self._bind(point)
            if phase == 0:
                changed = False
                for constants in self._constants:
                    changed = constants.refresh(force=changed)
            for target, source in zip(self._inputs[phase], inputs, strict=True):
                if target is not None:
                    target.copy_(source)
            if self._graphs is None:
                self._runners[phase].run()
            else:
                self._graphs.run(phase, point)
            return [None if each is None else each.clone() for each in self._outputs[phase]]

    def _bind(self, point: tuple[int, ...]) -> None:
        has_failed, self._point = not self._point, ()  # until all of it has succeeded
        moved = self._memory.resize(point) or has_failed
        if moved and self._graphs is not None:
            self._graphs.forget()
        for runner in (*self._runners, *(each.runner for each in self._constants if moved)):
            runner.bind(point)
        self._point = point


def _with_kernels(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Replace the ops that the CPU back end has a kernel for, which saves a trip through Python."""
    as_kernel = import_compiled(f"{__package__}.pointwise").as_kernel
    return tuple(as_kernel(step) or step for step in steps)
