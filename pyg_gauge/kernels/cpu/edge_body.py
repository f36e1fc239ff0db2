"""The arithmetic of one edge, in LLVM vectors."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from ..forms import EdgeProduct, Path, Polynomial, Slot
from ..forms.calculus import Arithmetic, differentiate, total
from .code import Lanes, Pointer, Value
from .frame import Frame
from .machine import CACHE_LINE, host, lanes
from .staging import Staging

# LLVM's scheduler is slow on longer loop bodies.
_TERMS_PER_LOOP = 400
# Scalars that stay in registers, in case they are needed again soon.
_RECENT_WEIGHTS = 4


class Row(NamedTuple):
    memory: Pointer
    staged: bool = False
    upcoming: Pointer | None = None  # the row of the next edge, to prefetch
    fresh: bool = False  # an output that holds garbage, and that this edge alone writes


def alike_paths(paths: tuple[Path, ...]) -> list[list[Path]]:
    """Paths that can share a loop over channels."""
    alike: dict[tuple[int, Slot | None], list[Path]] = defaultdict(list)
    for path in paths:
        alike[path.channels, path.guard].append(path)
    return list(alike.values())


class EdgeBody:
    """Adds an edge's share to the rows in ``outputs``, given the rows in ``inputs``."""

    def __init__(
        self,
        frame: Frame,
        form: EdgeProduct,
        stagings: list[Staging],
        inputs: dict[int, Row],
        outputs: dict[int, Row],
    ) -> None:
        self.frame, self.code, self.form, self.stagings = frame, frame.code, form, stagings
        self.operands = form.operands
        self.held: dict[Slot, Pointer] = {}  # sums that are in registers, not in their row
        self.inputs, self.outputs = inputs, outputs
        self.written: set[Slot] = set()
        self.weights: dict[Polynomial, int] = {}
        self.weight_memory = frame.scratch(0)  # its size is known once the paths are done
        self.lane_sums: dict[tuple[Slot, int], Pointer] = {}

    @property
    def fresh(self) -> list[int]:
        return [i for i, row in self.outputs.items() if row.fresh]

    def emit(self) -> None:
        code, builder = self.code, self.code.builder
        # The paths decide which scalars are needed, so the prologue is filled in after them.
        prologue, body = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(prologue)
        builder.position_at_end(body)
        # With few sums alive there is room for two registers a value, which halves the broadcasts.
        registers = 2 if len(self.outputs) == 1 and host().registers == 32 else 1
        for paths in self._loops():
            active = self.is_active(paths[0].guard)
            with code.when(active), code.over_channels(paths[0].channels, registers) as step:
                self.emit_paths(paths, step)
        for (slot, count), memory in self.lane_sums.items():
            target, value = self.address(self.outputs, slot), memory.load(count).sum_lanes()
            target.store(value if self._is_fresh(slot) else target.load() + value)
        self._zero_unwritten()
        with builder.goto_block(prologue):
            self.frame.scratch(len(self.weights))
            self.emit_weights()
            for (_, count), memory in self.lane_sums.items():
                memory.store(code.constant(0.0, count))
            builder.branch(body)

    def is_active(self, guard: Slot | None) -> Value | None:
        """Whether this edge needs the paths with this guard, if they can be skipped at all."""
        if guard is None or self.fresh or guard.operand in self.outputs:
            return None
        return self._scalar(guard).compare("!=", self.code.constant(0.0))

    def _loops(self) -> Iterator[list[Path]]:
        for paths in alike_paths(self.form.paths):
            start = terms = 0
            for stop, path in enumerate(paths, 1):
                terms += sum(map(len, path.factors))
                if terms >= _TERMS_PER_LOOP or stop == len(paths):
                    yield paths[start:stop]
                    start, terms = stop, 0

    def _offset(self, slot: Slot, staged: bool) -> int:
        if staged:
            return self.stagings[slot.operand].offset(slot)
        return self.operands[slot.operand].start(slot)

    def address(self, rows: dict[int, Row], slot: Slot) -> Pointer:
        row = rows[slot.operand]
        return row.memory + self._offset(slot, row.staged)

    def _scalar(self, slot: Slot) -> Value:
        return self.address(self.inputs, slot).load()

    def _is_fresh(self, slot: Slot) -> bool:
        """Whether this is the first write to a slot of a fresh row."""
        fresh = slot.operand in self.fresh and slot not in self.written
        self.written.add(slot)
        return fresh

    def emit_paths(self, paths: list[Path], step: Lanes) -> None:
        code, count, mask = self.code, step.count, step.mask()

        def locate(rows: dict[int, Row], slot: Slot) -> tuple[Pointer, Value | None]:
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
            if len(polynomial) == 1 and not slots:
                return code.constant(coefficient, count)
            if len(polynomial) == len(slots) == coefficient == 1:
                return self._scalar(slots[0]).splat(count)
            position = self.weights.setdefault(polynomial, len(self.weights))
            return (self.weight_memory + position).load().splat(count)

        def target(slot: Slot) -> tuple[Pointer, Value | None, bool]:
            if slot in self.held:
                return self.held[slot], None, False
            if not self.operands[slot.operand].scalar:
                return *locate(self.outputs, slot), self._is_fresh(slot)
            if (slot, count) not in self.lane_sums:
                self.lane_sums[slot, count] = code.local(code.real, count)
            return self.lane_sums[slot, count], None, False

        def masked(value: Value, condition: Value) -> Value:
            return condition.compare("<=", step.constant(0)).select(step.constant(0), value)

        # A sum stays in a register until the last path that adds to it.
        last = {slot: path for path in paths for slot in path.slots()}
        pending: dict[Slot, tuple[Pointer, Value | None, list[Value]]] = {}
        arithmetic = Arithmetic(read, weigh, masked)
        for path in paths:
            for slot, addends in differentiate(path, self.operands, self.outputs, arithmetic):
                if mask is not None and self.operands[slot.operand].scalar:
                    # Its lanes are summed, so those past the last channel must hold nothing.
                    addends = [mask.select(total(addends), step.constant(0))]
                if slot not in pending:
                    memory, valid, fresh = target(slot)
                    pending[slot] = memory, valid, [] if fresh else [memory.load(count, valid)]
                memory, valid, running = pending[slot]
                running[:] = [total([*running, *addends])]
                if last[slot] is path:
                    memory.store(pending.pop(slot)[2][0], valid)

    def _zero_unwritten(self) -> None:
        for i in self.fresh:
            for index, segment in enumerate(self.operands[i].segments):
                for slot in (Slot(i, index, component) for component in range(segment.dim)):
                    if slot not in self.written and segment.channels:
                        with self.code.over_channels(segment.channels) as step:
                            step.write(self.address(self.outputs, slot), step.constant(0))

    def emit_weights(self) -> None:
        """Evaluate the scalar polynomials of this edge, a vector of them at a time."""
        code, polynomials = self.code, list(self.weights)

        @cache
        def monomial(slots: tuple[Slot, ...]) -> Value:
            if len(slots) > 1:
                return monomial(slots[:-1]) * monomial(slots[-1:])
            return self._scalar(slots[0]) if slots else code.constant(1.0)

        for start in range(0, len(polynomials), code.vector):
            batch, memory = polynomials[start : start + code.vector], self.weight_memory + start
            if all(len(each) == 1 and len(each[0].slots) > 1 for each in batch):
                # Plain products share nothing that a vector could do for all of them.
                for lane, ((coefficient, slots),) in enumerate(batch):
                    (memory + lane).store(monomial(slots) * code.constant(coefficient))
                continue
            count = lanes(len(batch), code.itemsize)
            columns: dict[tuple[Slot, ...], list[float]] = {}
            for lane, polynomial in enumerate(batch):
                for coefficient, slots in polynomial:
                    columns.setdefault(slots, [0.0] * count)[lane] += coefficient
            addends = (
                code.constant(column, count) * monomial(slots).splat(count)
                for slots, column in columns.items()
            )
            memory.store(total(addends))
