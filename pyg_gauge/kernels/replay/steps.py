"""A computation as a flat list of steps on views of numbered buffers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch


class CannotReplay(Exception):
    """The call is not a fixed list of operations. The message says why."""


@dataclass(frozen=True)
class Buffer:
    """One allocation. It is no ``int``, because a template fits every ``int`` to the sizes."""

    number: int


@dataclass(frozen=True)
class Affine:
    """A whole number that depends on the sizes: the constant, then a factor for each size."""

    factors: tuple[int, ...]

    def __mul__(self, number: int) -> "Affine":
        return Affine(tuple(number * factor for factor in self.factors))

    __rmul__ = __mul__

    def at(self, point: tuple[int, ...]) -> int:
        """``point`` starts with a 1, for the constant."""
        return sum(map(int.__mul__, self.factors, point))


class View(NamedTuple):
    """A tensor. In a template, each of its numbers may be an :class:`Affine`."""

    buffer: Buffer
    dtype: torch.dtype
    offset: Any
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]


class Step(NamedTuple):
    """An op of torch, or with ``op=None`` a CPU kernel whose ``Call`` is the one argument."""

    op: Any
    arguments: tuple[Any, ...]
    options: tuple[tuple[str, Any], ...]
    results: tuple[Any, ...]  # fresh views, and values that a replay must find again
    written: tuple[View, ...]  # all that it writes to, fresh or not
    in_place: tuple[Buffer, ...] = ()  # inputs whose memory its one result may take over

    def touched(self) -> set[Buffer]:
        return {view.buffer for view in find(View, self)}

    def changed(self) -> set[Buffer]:
        return {view.buffer for view in self.written}


class Phase(NamedTuple):
    """A forward or a backward pass. Its inputs are whole buffers."""

    inputs: tuple[View, ...]
    steps: tuple[Step, ...]
    outputs: tuple[View | None, ...]


class Trace(NamedTuple):
    phases: tuple[Phase, ...]
    buffer_bytes: tuple[Any, ...]


def substitute(kind: type, replace: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested tuples and lists, as tuples, with everything of one ``kind`` replaced."""
    if type(value) is kind:
        return replace(value)
    if not isinstance(value, tuple | list):
        return value
    parts = [substitute(kind, replace, each) for each in value]
    return value._make(parts) if hasattr(value, "_make") else tuple(parts)


def find(kind: type, value: Any) -> Iterator[Any]:
    if type(value) is kind:
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from find(kind, each)
