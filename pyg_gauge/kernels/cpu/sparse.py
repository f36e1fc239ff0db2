"""The sparse stage: one node walks its edges, and no message is stored."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ..calculus import differentiate, product, total
from ..forms import EdgeProduct, Index, Path, Polynomial, Slot
from .code import INT, Lanes, Pointer, Value
from .frame import Frame
from .machine import host, lanes
from .staging import CACHE_LINE, Staging

# Staged rows of neighbours are kept for reuse, within the second-level cache.
_NEIGHBOR_BYTES = 384 * 1024
# LLVM's scheduler is slow on longer loop bodies.
_TERMS_PER_LOOP = 400
# Scalars that stay in registers, in case they are needed again soon.
_RECENT_WEIGHTS = 4


class _Row(NamedTuple):
    memory: Pointer
    staged: bool = False
    upcoming: Pointer | None = None  # the row of the next edge, to prefetch


class EdgeWalk:
    """Emits the derivatives of ``form`` by ``wanted``, with edges grouped by their ``owner``."""

    def __init__(
        self, frame: Frame, form: EdgeProduct, owner: Index, wanted: tuple[int, ...]
    ) -> None:
        self.frame, self.code, self.form = frame, frame.code, form
        self.owner, self.wanted = owner, wanted
        self.stagings = [Staging(operand, self.code.itemsize) for operand in form.operands]
        self._read = [i for i in range(len(form.operands)) if wanted != (i,)]
        self._buffers: dict[int, Pointer] = {}
        self._tags: dict[int, tuple[Pointer, int]] = {}
        for i in self._read:
            if all(segment.is_plain for segment in form.operands[i].segments):
                continue
            stride, capacity = self.stagings[i].stride, 1
            if form.operands[i].index is not owner:
                fitting = _NEIGHBOR_BYTES // (stride * self.code.itemsize)
                capacity = 1 << (min(max(fitting, 32), 1024).bit_length() - 1)
                self._tags[i] = self.code.local(INT, capacity), capacity
                with self.code.loop(0, capacity) as line:
                    (self._tags[i][0] + line).store(self.code.integer(-1))
            self._buffers[i] = frame.scratch(capacity * stride)

    def emit_row(self, row: Value, sums: dict[int, Pointer]) -> None:
        """Fill the staged rows ``sums``, one for each wanted operand of the owner."""
        code, frame, operands = self.code, self.frame, self.form.operands
        for i, memory in sums.items():
            code.clear(memory, self.stagings[i].size)
        inputs = {i: self._node(i, row) for i in self._read if operands[i].index is self.owner}
        outputs = {i: _Row(memory, staged=True) for i, memory in sums.items()}
        for i in self._read:
            if operands[i].index is Index.SHARED:
                inputs[i] = _Row(frame.inputs[i])
        for i in self.wanted:
            if operands[i].index is Index.SHARED:
                outputs[i] = _Row(frame.outputs[i])
        if not self.form.needs_graph:
            _EdgeBody(self, inputs, outputs).emit()
            return

        sample = row // frame.header["owners"]
        bounds = frame.indices("first_edges") + (row - sample * frame.header["owners"])
        with code.loop(bounds.load(), (bounds + 1).load()) as position:
            edges = frame.indices("edges") + position
            edge, upcoming = edges.load(), (edges + 1).load()
            neighbor = (frame.indices("neighbors") + position).load()

            def locate(i: int, tensor: Pointer) -> _Row:
                width = operands[i].width
                if operands[i].index.is_node:
                    return self._node(i, neighbor + sample * frame.header["others"])
                if operands[i].index is Index.LOOKUP:
                    return _Row(tensor + (frame.indices("lookup") + edge).load() * width)
                return _Row(tensor + edge * width, upcoming=tensor + upcoming * width)

            inputs |= {i: locate(i, frame.inputs[i]) for i in self._read if i not in inputs}
            outputs |= {i: locate(i, frame.outputs[i]) for i in self.wanted if i not in outputs}
            _EdgeBody(self, inputs, outputs).emit()

    def _node(self, i: int, row: Value) -> _Row:
        source = self.frame.inputs[i] + row * self.form.operands[i].width
        if i not in self._buffers:
            return _Row(source)
        staged = self._buffers[i]
        if i not in self._tags:
            self.stagings[i].read(self.code, source, staged)
            return _Row(staged, staged=True)
        tags, capacity = self._tags[i]
        line = row % capacity
        staged = staged + line * self.stagings[i].stride
        with self.code.when((tags + line).load().compare("!=", row)):
            self.stagings[i].read(self.code, source, staged)
            (tags + line).store(row)
        return _Row(staged, staged=True)


class _EdgeBody:
    """The work of one edge."""

    def __init__(self, walk: EdgeWalk, inputs: dict[int, _Row], outputs: dict[int, _Row]) -> None:
        self.walk, self.code, self.operands = walk, walk.code, walk.form.operands
        self.inputs, self.outputs = inputs, outputs
        self.on_edges = [i for i in outputs if self.operands[i].index is Index.EDGE]
        self.written: set[Slot] = set()
        self.weights: dict[Polynomial, int] = {}
        self.weight_memory = walk.frame.scratch(0)  # its size is known once the paths are done
        self.lane_sums: dict[tuple[Slot, int], Pointer] = {}

    def emit(self) -> None:
        code, builder = self.code, self.code.builder
        # The paths decide which scalars are needed, so the prologue is filled in after them.
        prologue, body = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(prologue)
        builder.position_at_end(body)
        # With few sums alive there is room for two registers a value, which halves the broadcasts.
        registers = 2 if len(self.outputs) == 1 and host().registers == 32 else 1
        for paths in self._loops():
            guard = paths[0].guard
            active = None
            if guard is not None and not self.on_edges and guard.operand not in self.outputs:
                active = self._scalar(guard).compare("!=", code.constant(0.0))
            with code.when(active), code.over_channels(paths[0].channels, registers) as step:
                self._emit_paths(paths, step)
        for (slot, count), memory in self.lane_sums.items():
            target, value = self._address(self.outputs, slot), memory.load(count).sum_lanes()
            target.store(value if self._is_fresh(slot) else target.load() + value)
        self._zero_unwritten()
        with builder.goto_block(prologue):
            self._emit_weights()
            for (_, count), memory in self.lane_sums.items():
                memory.store(code.constant(0.0, count))
            builder.branch(body)

    def _loops(self) -> Iterator[list[Path]]:
        alike: dict[tuple[int, Slot | None], list[Path]] = defaultdict(list)
        for path in self.walk.form.paths:
            alike[path.channels, path.guard].append(path)
        for paths in alike.values():
            start = terms = 0
            for stop, path in enumerate(paths, 1):
                terms += sum(map(len, path.factors))
                if terms >= _TERMS_PER_LOOP or stop == len(paths):
                    yield paths[start:stop]
                    start, terms = stop, 0

    def _offset(self, slot: Slot, staged: bool) -> int:
        if staged:
            return self.walk.stagings[slot.operand].offset(slot)
        operand = self.operands[slot.operand]
        stride = operand.segments[slot.segment].component_stride
        return operand.offsets[slot.segment] + slot.component * stride

    def _address(self, rows: dict[int, _Row], slot: Slot) -> Pointer:
        row = rows[slot.operand]
        return row.memory + self._offset(slot, row.staged)

    def _scalar(self, slot: Slot) -> Value:
        return self._address(self.inputs, slot).load()

    def _is_fresh(self, slot: Slot) -> bool:
        """Whether this is the first write to a slot of an edge's own, uncleared row."""
        fresh = slot.operand in self.on_edges and slot not in self.written
        self.written.add(slot)
        return fresh

    def _emit_paths(self, paths: list[Path], step: Lanes) -> None:
        code, count, mask = self.code, step.count, step.mask()

        def locate(rows: dict[int, _Row], slot: Slot) -> tuple[Pointer, Value | None]:
            row = rows[slot.operand]
            offset = self._offset(slot, row.staged)
            if row.upcoming is not None and 2 * count * code.itemsize >= CACHE_LINE:
                for line in range(0, count, CACHE_LINE // code.itemsize):
                    (row.upcoming + step.start + (offset + line)).prefetch()
            return row.memory + step.start + offset, None if row.staged else mask

        def read(slot: Slot) -> Value:
            source, valid = locate(self.inputs, slot)
            return source.load(count, valid)

        @lru_cache(_RECENT_WEIGHTS)
        def weigh(polynomial: Polynomial) -> Value:
            coefficient, slots = polynomial[0]
            if not slots:
                return code.constant(coefficient, count)
            if len(polynomial) == len(slots) == coefficient == 1:
                return self._scalar(slots[0]).splat(count)
            position = self.weights.setdefault(polynomial, len(self.weights))
            return (self.weight_memory + position).load().splat(count)

        def target(slot: Slot) -> tuple[Pointer, Value | None, bool]:
            if not self.operands[slot.operand].scalar:
                return *locate(self.outputs, slot), self._is_fresh(slot)
            if (slot, count) not in self.lane_sums:
                self.lane_sums[slot, count] = code.local(code.real, count)
            return self.lane_sums[slot, count], None, False

        # A sum stays in a register until the last path that adds to it.
        last = {s: path for path in paths for f in path.factors for t in f for s in t.slots}
        pending: dict[Slot, tuple[Pointer, Value | None, list[Value]]] = {}
        for path in paths:
            for slot, addends in differentiate(path, self.operands, self.outputs, read, weigh):
                if slot not in pending:
                    memory, valid, fresh = target(slot)
                    pending[slot] = memory, valid, [] if fresh else [memory.load(count, valid)]
                memory, valid, running = pending[slot]
                running[:] = [total([*running, *addends])]
                if last[slot] is path:
                    memory.store(pending.pop(slot)[2][0], valid)

    def _zero_unwritten(self) -> None:
        for i in self.on_edges:
            for index, segment in enumerate(self.operands[i].segments):
                for slot in (Slot(i, index, component) for component in range(segment.dim)):
                    if slot not in self.written and segment.channels:
                        with self.code.over_channels(segment.channels) as step:
                            memory = self._address(self.outputs, slot) + step.start
                            memory.store(self.code.constant(0.0, step.count), step.mask())

    def _emit_weights(self) -> None:
        """Evaluate the scalar polynomials of this edge, a vector of them at a time."""
        code, polynomials = self.code, list(self.weights)
        self.walk.frame.scratch(len(polynomials))
        width = host().vector_bytes // code.itemsize
        for start in range(0, len(polynomials), width):
            batch = polynomials[start : start + width]
            count = lanes(len(batch), code.itemsize)
            columns: dict[tuple[Slot, ...], list[float]] = {}
            for lane, polynomial in enumerate(batch):
                for coefficient, slots in polynomial:
                    columns.setdefault(slots, [0.0] * count)[lane] += coefficient
            (self.weight_memory + start).store(
                total(
                    code.constant(column, count) * product(map(self._scalar, slots)).splat(count)
                    for slots, column in columns.items()
                )
            )
