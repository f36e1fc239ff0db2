"""The sparse stage: one node walks its edges, and no message is stored."""

from collections.abc import Iterator
from typing import NamedTuple

from ..forms import EdgeProduct, Index, Path, Slot, Term
from .code import INT, POINTER, Pointer, Value
from .edge_body import EdgeBody, Row, alike_paths
from .frame import Frame, Rows
from .machine import host, parts_needed, round_up
from .staging import Staging

# Staged rows of neighbours are kept for reuse, within the second-level cache.
_NEIGHBOR_BYTES = 384 * 1024
# The edges whose sums stay in registers together.
_BUNDLE = 16
INDEX_PLACES = {Index.LOOKUP: 1, Index.SPECIES: 2}  # among a frame's indices, after the order


class _Cache(NamedTuple):
    """Staged rows, each in the line that its number gives. Spare lines for a bundle follow."""

    lines: int
    tags: Pointer  # the row in each line
    users: Pointer  # the last owner to read each line


class EdgeWalk:
    """Emits the derivatives of ``form`` by ``wanted``, with edges grouped by their ``owner``."""

    def __init__(
        self, frame: Frame, form: EdgeProduct, owner: Index, wanted: tuple[int, ...]
    ) -> None:
        self.frame, self.code, self.form = frame, frame.code, form
        self.owner, self.wanted = owner, wanted
        self.stagings = [Staging(operand, self.code.itemsize) for operand in form.operands]
        self._read = [i for i in range(len(form.operands)) if form.reads(i, wanted)]
        # Wide rows of edges come from main memory, which is quick only when it is read in order.
        streams = any(o.index is Index.EDGE and not o.scalar for o in form.operands)
        output, *others = (form.operands[i] for i in wanted)
        sums_vectors = output.index is owner and not (output.scalar or output.polynomial)
        self._bundled = sums_vectors and not others and not streams
        self._buffers: dict[int, Pointer] = {}
        self._caches: dict[int, _Cache] = {}
        for i in self._read:
            if form.operands[i].is_plain:
                continue
            stride, rows = self.stagings[i].stride, 1
            if form.operands[i].index is not owner:
                fitting = _NEIGHBOR_BYTES // (stride * self.code.itemsize)
                lines = 1 << (min(max(fitting, 32), 1024).bit_length() - 1)
                marks, rows = self.code.local(INT, 2 * lines), lines + _BUNDLE * self._bundled
                with self.code.loop(0, 2 * lines) as n:
                    (marks + n).store(self.code.integer(-1))
                self._caches[i] = _Cache(lines, marks, marks + lines)
            self._buffers[i] = frame.scratch(rows * stride)

    def emit_row(self, row: Value, sums: dict[int, Pointer]) -> None:
        """Fill the staged rows ``sums``, one for each wanted operand of the owner."""
        code, frame, self._row = self.code, self.frame, row
        for i, memory in sums.items():
            code.clear(memory, self.stagings[i].size)
        readable = {i: frame.inputs[i] for i in self._read}
        writable = {i: self._output(i) for i in self.wanted if i not in sums}
        inputs = {i: self._owned(i, rows) for i, rows in readable.items() if self._is_owned(i)}
        outputs = {i: Row(memory, staged=True) for i, memory in sums.items()}
        for i in filter(self._is_owned, writable):
            is_node = self.form.indices[i].is_node
            outputs[i] = (
                Row(writable[i](row), fresh=True) if is_node else self._owned(i, writable[i])
            )
        body = EdgeBody(frame, self.form, self.stagings, inputs, outputs)
        if not self.form.needs_graph:
            body.emit()
            return

        start, stop, self._first_other = frame.span(row)
        if self._bundled:
            with code.loop(start, stop, _BUNDLE) as first:
                self._emit_bundle(body, first, (stop - first).minimum(code.integer(_BUNDLE)))
            return
        with code.loop(start, stop) as position:
            for found, tensors in ((inputs, readable), (outputs, writable)):
                found |= {
                    i: self._locate(i, t, position) for i, t in tensors.items() if i not in found
                }
            for i in outputs:
                outputs[i] = outputs[i]._replace(fresh=self.form.indices[i] is Index.EDGE)
            body.emit()

    def _output(self, i: int) -> Rows:
        if self.form.indices[i].is_table:
            return Rows(self.frame.sums[i], self.form.operands[i].width)
        return self.frame.outputs[i]

    def _is_owned(self, i: int) -> bool:
        """Whether all edges of an owner have the same row of this operand."""
        index = self.form.indices[i]
        by_own_species = index is Index.SPECIES and self.owner is Index.RECEIVER
        return index in (self.owner, Index.SHARED) or by_own_species

    def _species(self, receiver: Value) -> Value:
        return (self.frame.indices[INDEX_PLACES[Index.SPECIES]] + receiver).load()

    def _owned(self, i: int, tensor: Rows) -> Row:
        if self.form.indices[i] is Index.SHARED:
            return Row(tensor.memory)
        if self.form.indices[i] is Index.SPECIES:
            return Row(tensor(self._species(self._row % self.frame.header["owners"])))
        if i not in self._buffers:
            return Row(tensor(self._row))
        self.stagings[i].read(self.code, tensor(self._row), self._buffers[i])
        return Row(self._buffers[i], staged=True)

    def _emit_bundle(self, body: EdgeBody, first: Value, count: Value) -> None:
        """Find the rows of ``count`` edges, then sum over them, a few components at a time."""
        code, builder = self.code, self.code.builder
        varying = [i for i in self._read if i not in body.inputs]
        found = {i: code.local(POINTER, _BUNDLE) for i in varying}
        weights, stride = body.weight_memory, code.local(INT, 1)
        # The paths decide which scalars are needed, so the finding is filled in after them.
        finding, summing = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(finding)
        builder.position_at_end(summing)
        for paths, slots in self._register_groups():
            with code.over_channels(paths[0].channels) as step:
                places = {slot: body.address(body.outputs, slot) + step.start for slot in slots}
                body.held = {slot: code.local(code.real, step.count) for slot in slots}
                for slot in slots:
                    body.held[slot].store(places[slot].load(step.count))
                with code.loop(0, count) as n:
                    for i in varying:
                        memory = Pointer(code, (found[i] + n).load().ir, code.real)
                        body.inputs[i] = Row(memory, staged=i in self._buffers)
                    body.weight_memory = weights + n * stride.load()
                    with code.when(body.is_active(paths[0].guard)):
                        body.emit_paths(paths, step)
                for slot in slots:
                    places[slot].store(body.held[slot].load(step.count))
        done = builder.block

        builder.position_at_end(finding)
        size = round_up(len(body.weights), 16)
        self.frame.scratch(_BUNDLE * size)
        stride.store(code.integer(size))
        with code.loop(0, count) as n:
            for i in varying:
                body.inputs[i] = self._locate(i, self.frame.inputs[i], first + n, spare=n)
                (found[i] + n).store(Value(code, body.inputs[i].memory.ir))
            body.weight_memory = weights + n * size
            body.emit_weights()
        builder.branch(summing)
        builder.position_at_end(done)

    def _register_groups(self) -> Iterator[tuple[list[Path], list[Slot]]]:
        """The paths, cut and grouped so that each group's sums fit into registers."""
        (output,), room = self.wanted, host().registers * 9 // 16

        def written(terms: tuple[Term, ...]) -> list[Slot]:
            return [slot for term in terms for slot in term.slots if slot.operand == output]

        for paths in alike_paths(self.form.paths):
            owners = [(path, [written(factor) for factor in path.factors]) for path in paths]
            slots = list(
                dict.fromkeys(s for _, factors in owners for each in factors for s in each)
            )
            groups = parts_needed(len(slots), room)
            size = parts_needed(len(slots), groups)
            for start in range(0, len(slots), size):
                chosen, parts = slots[start : start + size], []
                for path, factors in owners:
                    cut = tuple(
                        tuple(t for t, s in zip(factor, each, strict=True) if s in chosen)
                        if each
                        else factor
                        for factor, each in zip(path.factors, factors, strict=True)
                    )
                    if all(cut):
                        parts.append(path._replace(factors=cut))
                yield parts, chosen

    def _locate(self, i: int, tensor: Rows, position: Value, spare: Value | None = None) -> Row:
        """The row of operand ``i`` that the edge at a position of the sorted order has."""
        index, order = self.form.indices[i], self.frame.order
        neighbor, edge = order.neighbors + position, order.edges + position
        if index.is_node:
            self.frame.prefetch_ahead(
                tensor, self.form.operands[i].width, position, self._first_other
            )
            return self._other_row(i, neighbor.load() + self._first_other, spare)
        if index is Index.SPECIES:
            return Row(tensor(self._species(neighbor.load())))
        if index is Index.LOOKUP:
            return Row(tensor((self.frame.indices[INDEX_PLACES[index]] + edge.load()).load()))
        return Row(tensor(edge.load()), upcoming=tensor((edge + 1).load()))

    def _other_row(self, i: int, row: Value, spare: Value | None) -> Row:
        code, source = self.code, self.frame.inputs[i](row)
        if i not in self._buffers:
            return Row(source)
        (lines, tags, users), stride = self._caches[i], self.stagings[i].stride
        line, place = row % lines, code.local(INT, 1)
        place.store(line)
        with code.when((tags + line).load().compare("!=", row)):
            if spare is not None:  # another edge of the bundle may still need what is in the line
                with code.when((users + line).load().compare("==", self._row)):
                    place.store(spare + lines)
            self.stagings[i].read(code, source, self._buffers[i] + place.load() * stride)
            with code.when(place.load().compare("==", line)):
                (tags + line).store(row)
        (users + line).store(self._row)
        return Row(self._buffers[i] + place.load() * stride, staged=True)
