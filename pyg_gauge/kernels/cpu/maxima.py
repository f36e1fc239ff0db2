"""The kernels of a maximum over messages, and of its gradient."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from torch import Tensor

from ..forms.calculus import total
from ..memory import allocate
from ..wiring import Shuffle
from .code import Lanes, Pointer, Value
from .compiler import Kernel, load_kernel
from .frame import Frame, Header
from .machine import round_up
from .order import edge_order, in_range
from .runtime import CHUNK_WORK, Call, as_rows, launch

_WORK_PER_ELEMENT = 4
_MOST_REGISTERS = 8
_INDICES = 1 + len(Shuffle._fields)


class _Shuffler:
    """Moves the regular fields of a row as an edge says, if there are any."""

    def __init__(self, frame: Frame, width: int, fields: int, dim: int) -> None:
        self.frame, self.code = frame, frame.code
        self.width, self.fields, self.dim = width, fields, dim
        _, self._columns, self._sources, self._kinds = frame.indices

    def moves(self, edge: Value) -> Value:
        return (self._kinds + edge).load().compare("!=", self.code.integer(0))

    def moved(self, edge: Value, row: Pointer, back: bool = False) -> Pointer:
        """The row itself, or a scratch row that holds it moved, or moved ``back``."""
        if not self.fields:
            return row
        code, spare = self.code, self.frame.scratch(self.width)
        with code.when(self.moves(edge)):
            with code.over_channels(self.width) as step:
                step.store(spare, step.read(row))
            move = self._mover(self._sources + (self._kinds + edge).load() * (2 * self.dim), back)
            moved = code.local(code.real, self.dim)
            with code.loop(0, self.fields) as field:
                places = [(self._columns + field * self.dim + m).load() for m in range(self.dim)]
                moved.store(move([(row + place).load() for place in places]))
                for m, place in enumerate(places):
                    (spare + place).store((moved + m).load())
        return self.moves(edge).choose(spare, row)

    def _mover(self, sources: Pointer, back: bool) -> Callable[[list[Value]], Value]:
        """From a field's components to the moved field, which has a lane for each."""
        code, dim = self.code, self.dim
        firsts, lasts = code.local(code.real, dim), code.local(code.real, dim)
        for m in range(dim):
            (firsts + m).store((sources + 2 * m).load().to_real())
            (lasts + m).store((sources + 2 * m + 1).load().to_real())
        counts = lasts.load(dim) - firsts.load(dim) + code.constant(1.0, dim)
        shares = code.constant(1.0, dim) / counts

        def lanes_reached_by(m: int) -> Value:
            if back:
                source = code.constant([float(n) for n in range(dim)], dim)
                first, last = ((each + m).load().splat(dim) for each in (firsts, lasts))
            else:
                source, first, last = (
                    code.constant(float(m), dim),
                    firsts.load(dim),
                    lasts.load(dim),
                )
            return first.compare("<=", source) & source.compare("<=", last)

        reached, zero = [*map(lanes_reached_by, range(dim))], code.constant(0.0, dim)

        def move(components: list[Value]) -> Value:
            vectors = [each.splat(dim) for each in components]
            if back:
                vectors = [v * shares.shuffle(shares, [m] * dim) for m, v in enumerate(vectors)]
            sums = total(lanes.select(v, zero) for lanes, v in zip(reached, vectors, strict=True))
            # Exactly as portable.py rounds, which must find the same winners
            return sums if back else sums / counts

        return move


class _RowSums:
    """Running values for one row: in registers if the row is narrow, and in scratch otherwise."""

    def __init__(self, frame: Frame, width: int) -> None:
        self.frame, self.code, self.width = frame, frame.code, width
        self._is_narrow = width <= _MOST_REGISTERS * frame.code.vector

    def new(self) -> Pointer:
        if self._is_narrow:
            return self.code.local(self.code.real, round_up(self.width, self.code.vector))
        return self.frame.scratch(self.width)

    def columns(self) -> Iterator[Lanes]:
        code = self.code
        if self._is_narrow:  # unrolled, since only a constant index keeps a value in a register
            for start in range(0, self.width, code.vector):
                yield Lanes(code, self.width, code.vector, code.integer(start))
        else:
            with code.over_channels(self.width) as step:
                yield step


def _emit_maximum(itemsize: int, width: int, *regular: int) -> Frame:
    frame = Frame(itemsize, _INDICES, inputs=1, outputs=3)
    (x,), shuffler, sums = frame.inputs, _Shuffler(frame, width, *regular), _RowSums(frame, width)
    best, ties = sums.new(), sums.new()
    with frame.rows() as row:
        for step in sums.columns():
            step.store(best, step.constant(-math.inf))
            step.store(ties, step.constant(0))
        with frame.edges(row, width, x) as (edge, sender):
            message = shuffler.moved(edge, x(sender))
            for step in sums.columns():
                value, old, count = step.read(message), step.load(best), step.load(ties)
                wins = value.compare(">", old) | value.compare("!=", value)
                count = value.compare("==", old).select(count + step.constant(1), count)
                step.store(ties, wins.select(step.constant(1), count))
                step.store(best, wins.select(value, old))
        for step in sums.columns():
            count, zero = step.load(ties), step.constant(0)
            largest = count.compare(">", zero).select(step.load(best), zero)
            results = largest, largest, count.maximum(step.constant(1))
            for output, value in zip(frame.outputs, results, strict=True):
                step.write(output(row), value)
    return frame


def _emit_hand_back(itemsize: int, width: int, *regular: int) -> Frame:
    frame = Frame(itemsize, _INDICES, inputs=3, outputs=1)
    (x, best, values), shuffler = frame.inputs, _Shuffler(frame, width, *regular)
    sums, won = _RowSums(frame, width), frame.scratch(width)
    received = sums.new()
    with frame.rows() as row:
        for step in sums.columns():
            step.store(received, step.constant(0))
        with frame.edges(row, width) as (edge, receiver):
            message = shuffler.moved(edge, x(row))
            for step in sums.columns():
                is_best = step.read(message).compare("==", step.read(best(receiver)))
                step.store(won, is_best.select(step.read(values(receiver)), step.constant(0)))
            share = shuffler.moved(edge, won, back=True)
            for step in sums.columns():
                step.store(received, step.load(received) + step.load(share))
        for step in sums.columns():
            step.write(frame.outputs[0](row), step.load(received))
    return frame


@cache
def _kernel(emit: Callable[..., Frame], *sizes: int) -> Kernel:
    return load_kernel((emit.__name__, sizes), partial(emit, *sizes))


def _sweep(
    emit: Callable[..., Frame],
    owner: int,
    edge_index: Tensor,
    counts: tuple[int, int],
    shuffle: Shuffle | None,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
) -> None:
    x, edges = inputs[0], edge_index.size(1)
    samples, width = x.shape[:-2].numel(), x.size(-1)
    indices: list[Tensor | None] = [edge_order(edge_index, owner, counts), None, None, None]
    regular = (0, 0) if shuffle is None else shuffle.columns.shape
    if shuffle is not None:
        indices[1:] = (
            in_range("columns", shuffle.columns.flatten(), width),
            in_range("sources", shuffle.sources.flatten(), regular[1]),
            in_range("kinds", shuffle.kinds, len(shuffle.sources)),
        )
    work = _WORK_PER_ELEMENT * samples * edges * width
    sizes = {"owners": counts[owner], "others": counts[1 - owner], "edges": edges}
    header = Header(samples * counts[owner], work, CHUNK_WORK, **sizes)
    kernel = _kernel(emit, x.element_size(), width, *regular)
    launch(Call(kernel, header, indices, [*map(as_rows, inputs)], [*map(as_rows, outputs)]))


def maximum(
    x: Tensor, edge_index: Tensor, receivers: int, shuffle: Shuffle | None
) -> tuple[Tensor, ...]:
    results = tuple(allocate((*x.shape[:-2], receivers, x.size(-1)), x.dtype) for _ in range(3))
    _sweep(_emit_maximum, 1, edge_index, (x.size(-2), receivers), shuffle, [x], results)
    return results


def hand_back(
    values: Tensor, x: Tensor, best: Tensor, edge_index: Tensor, shuffle: Shuffle | None
) -> Tensor:
    out, counts = allocate(x.shape, x.dtype), (x.size(-2), best.size(-2))
    _sweep(_emit_hand_back, 0, edge_index, counts, shuffle, [x, best, values], [out])
    return out
