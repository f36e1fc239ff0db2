"""Simplifying a trace, and planning its memory."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import reduce
from operator import or_
from typing import Any

import torch

from .steps import Affine, Buffer, Phase, Step, View, find, substitute


def _has_side_effects(step: Step) -> bool:
    """It draws random numbers, or updates running statistics, which its schema does not say."""
    if step.op is None:
        return False
    return torch.Tag.nondeterministic_seeded in step.op.tags or "batch_norm" in step.op.name()


def _outputs(phases: Sequence[Phase]) -> set[Buffer]:
    return {view.buffer for phase in phases for view in phase.outputs if view is not None}


def without_repeats(phases: Sequence[Phase], external: Collection[Buffer]) -> list[Phase]:
    """Run a step once if it comes again on the same values, as a sort of the edges does."""
    writes = Counter(b for phase in phases for step in phase.steps for b in step.changed())
    given = {*external, *(view.buffer for phase in phases for view in phase.inputs)}
    renamed: dict[Buffer, Buffer] = {}
    seen: dict[Any, Step] = {}
    edits: Counter[Buffer] = Counter()

    def rename(value: Any) -> Any:
        return substitute(Buffer, lambda buffer: renamed.get(buffer, buffer), value)

    def is_new(step: Step) -> bool:
        own = [view.buffer for view in step.written]
        edits.update(own)
        if _has_side_effects(step) or any(writes[buffer] > 1 or buffer in given for buffer in own):
            return True
        key = substitute(Buffer, lambda b: own.index(b) if b in own else (b, edits[b]), step)
        # 1, 1.0 and True are equal, but give different dtypes.
        earlier = seen.setdefault((key, *find(float, step)), step)
        renamed.update(zip(own, (view.buffer for view in earlier.written), strict=True))
        return earlier is step

    return [
        Phase(inputs, tuple(filter(is_new, map(rename, steps))), rename(outputs))
        for inputs, steps, outputs in phases
    ]


def without_unused(phases: Sequence[Phase], external: Collection[Buffer]) -> list[Phase]:
    """A step that writes nothing is a check, and stays."""
    needed, kept = _outputs(phases).union(external), []
    for phase in reversed(phases):
        steps = []
        for step in reversed(phase.steps):
            if not step.written or step.changed() & needed or _has_side_effects(step):
                needed |= step.touched()
                steps.append(step)
        kept.append(phase._replace(steps=tuple(reversed(steps))))
    return kept[::-1]


def split_constants(
    phases: Sequence[Phase], fixed: Collection[Buffer], external: Collection[Buffer]
) -> tuple[list[Step], list[Phase]]:
    """The steps whose results follow from the ``fixed`` buffers alone, and the phases without them.

    Such a step has the same shapes at all sizes, and nothing else writes to its results.
    """
    steps = [step for phase in phases for step in phase.steps]
    given = {view.buffer for phase in phases for view in phase.inputs}
    touched = [step.touched() for step in steps]
    is_static = [not (_has_side_effects(s) or any(find(Affine, s))) for s in steps]
    varying = given.union(external).difference(fixed)
    while True:  # a buffer that a varying step writes makes its other writers vary too
        is_constant = [s and not t & varying for s, t in zip(is_static, touched, strict=True)]
        pairs = zip(steps, is_constant, strict=True)
        spoiled = {buffer for step, constant in pairs if not constant for buffer in step.changed()}
        if spoiled <= varying:
            break
        varying |= spoiled
    constants = [step for step, constant in zip(steps, is_constant, strict=True) if constant]
    moved = set(map(id, constants))
    rest = [p._replace(steps=tuple(s for s in p.steps if id(s) not in moved)) for p in phases]
    return constants, rest


def share_memory(
    phases: Sequence[Phase], sizes: Sequence[int], private: Collection[Buffer]
) -> list[list[Buffer]]:
    """Groups of buffers that are never alive together. Those that are ``private`` are left out."""
    moments: list[set[Buffer]] = []
    overwritable: dict[int, tuple[Buffer, ...]] = {}
    for phase in phases:
        moments.append({view.buffer for view in phase.inputs})
        for step in phase.steps:
            overwritable[len(moments)] = step.in_place
            moments.append(step.touched())
        moments.append({view.buffer for view in find(View, phase.outputs)})
    last_use = {buffer: n for n, moment in enumerate(moments) for buffer in moment}
    groups: list[list[Buffer]] = []
    group_of: dict[Buffer, list[Buffer]] = {}
    # By the power of two of their size, with the last one freed, which is in the cache, on top.
    idle: dict[int, list[list[Buffer]]] = defaultdict(list)
    for n, moment in enumerate(moments):
        alive = sorted(moment.difference(private), key=lambda buffer: buffer.number)
        dying = [each for each in alive if last_use[each] == n]
        for buffer in [each for each in alive if each not in group_of]:
            size = sizes[buffer.number]
            donors = [b for b in overwritable.get(n, ()) if b in dying and b in group_of]
            if donor := next((each for each in donors if sizes[each.number] == size), None):
                dying.remove(donor)
                group_of[buffer] = group_of[donor]
            elif free := idle[size.bit_length()]:
                group_of[buffer] = free.pop()
            else:
                groups.append(group_of.setdefault(buffer, []))
            group_of[buffer].append(buffer)
        for buffer in dying:
            idle[sizes[buffer.number].bit_length()].append(group_of[buffer])
    first_use = {buffer: n for n, moment in reversed(list(enumerate(moments))) for buffer in moment}
    lifetimes = {b: (2 << last_use[b]) - (1 << first_use[b]) for b in group_of}
    return _merged(groups, lifetimes, sizes)


def _merged(
    groups: list[list[Buffer]], lifetimes: dict[Buffer, int], sizes: Sequence[int]
) -> list[list[Buffer]]:
    """Let a group use a larger one that is always idle then. A lifetime has a bit for each step."""
    merged: list[list[Buffer]] = []
    busy: list[int] = []
    for group in sorted(groups, key=lambda each: -max(sizes[buffer.number] for buffer in each)):
        own = reduce(or_, (lifetimes[buffer] for buffer in group))
        host = next((n for n, steps in enumerate(busy) if not steps & own), len(merged))
        if host == len(merged):
            merged.append([])
            busy.append(0)
        merged[host] += group
        busy[host] |= own
    return merged
