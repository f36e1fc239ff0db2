"""Moving rows between a tensor and the layout that kernels compute in.

A staged row holds each component as a run of channels, padded with zeros to whole vectors.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from ..forms import Operand, Segment, Slot
from ..forms.calculus import total
from .code import Code, Lanes, Pointer, Value
from .frame import Rows
from .machine import CACHE_LINE, padded, round_up


class Staging:
    """Segments that are ``idle`` take no room. They are not read, and are written as zeros."""

    def __init__(self, operand: Operand, itemsize: int, idle: Collection[int] = ()) -> None:
        self.operand = operand
        self.runs = [
            0 if n in idle else padded(segment.channels, itemsize)
            for n, segment in enumerate(operand.segments)
        ]
        line = CACHE_LINE // itemsize
        self.starts = [0]
        for segment, run in zip(operand.segments, self.runs, strict=True):
            self.starts.append(round_up(self.starts[-1] + segment.dim * run, line))
        self.size = self.starts[-1]
        # An odd number of lines, so that the rows of a tile spread over all cache sets.
        self.stride = (self.size // line | 1) * line

    def offset(self, slot: Slot) -> int:
        return self.starts[slot.segment] + slot.component * self.runs[slot.segment]

    def read(self, code: Code, row: Pointer, staged: Pointer) -> None:
        self._move(code, row, staged, inward=True)

    def write(self, code: Code, row: Pointer, staged: Pointer) -> None:
        self._move(code, row, staged, inward=False)

    def _move(self, code: Code, row: Pointer, staged: Pointer, inward: bool) -> None:
        operand = self.operand
        for segment, offset, start, run in zip(
            operand.segments, operand.offsets, self.starts, self.runs, strict=False
        ):
            if segment.is_plain:
                segment = replace(segment, interleaved=False)
            if segment.width and run:
                body = partial(_move_segment, segment, inward)
                code.call((segment, inward), body, row + offset, staged + start)
            elif segment.width and not inward:
                with code.over_channels(segment.width) as step:
                    step.write(row + offset, step.constant(0))


def _move_segment(
    segment: Segment, inward: bool, code: Code, row: Pointer, staged: Pointer
) -> None:
    channels, dim, basis = segment.channels, segment.dim, segment.basis
    run = padded(channels, code.itemsize)
    with code.over_channels(channels) as lanes:
        count = lanes.count
        if segment.interleaved:
            first = row + lanes.start * dim
            outside = [(first + i * count, lanes.mask(dim, i)) for i in range(dim)]
        else:
            first, mask = row + lanes.start, lanes.mask()
            outside = [(first + i * channels, mask) for i in range(dim)]
        inside = [(staged + lanes.start + i * run, None) for i in range(dim)]
        sources, targets = (outside, inside) if inward else (inside, outside)
        # Lazy, so that a plain copy holds one vector at a time.
        vectors = (source.load(count, mask) for source, mask in sources)
        if inward and segment.interleaved:
            vectors = (v for v in _separate(list(vectors), count))
        if basis is not None:
            old = list(vectors)
            vectors = (
                total(v * code.constant(c, count) for c, v in zip(line, old, strict=True) if c)
                for line in (basis if inward else zip(*basis, strict=True))
            )
        if not inward and segment.interleaved:
            vectors = (v for v in _interleave(list(vectors), count))
        for (target, mask), vector in zip(targets, vectors, strict=True):
            target.store(vector, mask)


def copy_transposed(
    code: Code, target: Rows, source: Rows, rows: Value, columns: Value, scale: Value | None = None
) -> None:
    """Fill ``rows`` x ``columns`` of the target from the transpose, a square at a time."""
    side = code.vector
    with code.loop(0, rows, side) as row, code.loop(0, columns, side) as column:
        along_rows, along_columns = Lanes(code, rows, side, row), Lanes(code, columns, side, column)
        lines = [along_rows.read(source((column + n).minimum(columns - 1))) for n in range(side)]
        # Backwards, since those past the end all land on the last row.
        for n, line in reversed(list(enumerate(_separate(lines, side)))):
            line = line if scale is None else line * scale.splat(side)
            along_columns.write(target((row + n).minimum(rows - 1)), line)


def _blend(vectors: list[Value], sources: list[int]) -> Value:
    """Lane ``i`` comes from lane ``i`` of ``vectors[sources[i]]``."""
    first, *others = sorted(set(sources))
    result, count = vectors[first], len(sources)
    for source in others:
        order = [i + count * (sources[i] == source) for i in range(count)]
        result = result.shuffle(vectors[source], order)
    return result


def _separate(vectors: list[Value], count: int) -> list[Value]:
    """Transpose ``[count, dim]`` to ``[dim, count]``."""
    dim = len(vectors)
    if dim == 1 or count == 1:
        return vectors
    if dim % 2 == 0:
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        even, odd = (
            _separate([a.shuffle(b, range(parity, 2 * count, 2)) for a, b in pairs], count)
            for parity in (0, 1)
        )
        return [vector for pair in zip(even, odd, strict=True) for vector in pair]
    # With an odd dim, the channels of one component all lie in different lanes.
    result = []
    for component in range(dim):
        positions = range(component, dim * count, dim)
        sources = [p // count for p in sorted(positions, key=lambda p: p % count)]
        blended = _blend(vectors, sources)
        result.append(blended.shuffle(blended, [p % count for p in positions]))
    return result


def _interleave(vectors: list[Value], count: int) -> list[Value]:
    """The inverse of :func:`_separate`."""
    dim = len(vectors)
    if dim == 1 or count == 1:
        return vectors
    if dim % 2 == 0:
        zipped = [i // 2 + count * (i % 2) for i in range(2 * count)]
        even, odd = _interleave(vectors[::2], count), _interleave(vectors[1::2], count)
        pairs = zip(even, odd, strict=True)
        return [a.shuffle(b, half) for a, b in pairs for half in (zipped[:count], zipped[count:])]
    placed = [
        vector.shuffle(vector, sorted(range(count), key=lambda u: (u * dim + component) % count))
        for component, vector in enumerate(vectors)
    ]
    return [_blend(placed, [(i * count + n) % dim for n in range(count)]) for i in range(dim)]
