"""Triton source for an edge product.

A program takes a tile of tasks and one item, which is a block of channels of a group of paths. A
task is a row or, on a graph, a share of the edges, which it walks with a node's sums in registers.
"""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from ..forms import EdgeProduct, Index, Operand, Path, Polynomial, Slot
from ..forms.calculus import Arithmetic, differentiate, product, total
from .shares import Shares

# The loops of a kernel. A line with one name in braces stands for lines that depend on the form.
_OVER_TILES = """\
if (item >= {first_item}) & (item < {next_item}):
    channel = (item - {first_item}) * {lanes} + tl.arange(0, {lanes})[None, :]
    is_channel = channel < {channels}
    tile = program // ITEMS
    while tile * ROWS < tasks:
        task = tile * ROWS + tl.arange(0, ROWS)[:, None]
        {tasks}
        tile += tl.num_programs(0) // ITEMS"""
_OVER_ROWS = """\
row = task
is_row = task < tasks
is_edge = is_row
{before}
{inside}
{after}"""
_OVER_EDGES = """\
sample = task // shares
position = tl.load(cuts + task % shares, task < tasks, 0)
share_stop = tl.load(cuts + task % shares + 1, task < tasks, 0)
while tl.max(share_stop - position) > 0:
    is_row = position < share_stop
    node = tl.load(owner_at + position, is_row, 0)
    row = sample * owners + node
    is_spilled = position > tl.load(first_edges + node, is_row, 0)
    node_stop = tl.minimum(tl.load(first_edges + node + 1, is_row, 0), share_stop)
    {before}
    steps_left = tl.max(node_stop - position)
    while steps_left > 0:
        is_edge = position < node_stop
        edge = tl.load(edge_at + position, is_edge, 0)
        other_node = tl.load(other_at + position, is_edge, 0)
        other_row = sample * others + other_node
        {inside}
        position += is_edge.to(tl.int64)
        steps_left -= 1
    {after}"""


class Source(NamedTuple):
    text: str
    items: int  # the programs that share each tile of tasks
    lanes: int  # the widest block of channels
    partly_written: tuple[int, ...]  # outputs that must start as zeros


def _group_paths(form: EdgeProduct, wanted: tuple[int, ...], most_sums: int) -> list[list[Path]]:
    """Paths that write one segment must stay together; those that read the same ones should."""
    stored = [i for i in wanted if not (form.operands[i].scalar or form.operands[i].index.is_table)]
    parts: list[tuple[set[tuple[int, int]], list[Path]]] = []
    for path in form.paths:
        written, paths = {slot[:2] for slot in path.slots() if slot.operand in stored}, [path]
        for part in [part for part in parts if part[0] & written]:
            parts.remove(part)
            written, paths = written | part[0], part[1] + paths
        parts.append((written, paths))

    groups: dict[tuple[object, ...], list[tuple[int, list[Path]]]] = defaultdict(list)
    for written, paths in parts:
        sums = sum(form.operands[i].segments[segment].dim for i, segment in written) or 1
        read = {
            slot[:2]
            for path in paths
            for slot in path.slots()
            if form.operands[slot.operand].index.is_node and slot.operand not in wanted
        }
        alike = groups[paths[0].channels, *sorted(read)]
        if alike and alike[-1][0] + sums <= most_sums:
            alike[-1] = alike[-1][0] + sums, alike[-1][1] + paths
        else:
            alike.append((sums, paths))
    return [paths for alike in groups.values() for _, paths in alike]


class _Value:
    def __init__(self, group: "_Group", name: str) -> None:
        self.group, self.name = group, name

    def __add__(self, other: "_Value") -> "_Value":
        return self.group.assign(f"{self.name} + {other.name}")

    def __mul__(self, other: "_Value") -> "_Value":
        return self.group.assign(f"{self.name} * {other.name}")

    def __neg__(self) -> "_Value":
        return self.group.assign(f"-{self.name}")


def _label(slot: Slot) -> str:
    return "_".join(map(str, slot))


class _Group:
    """The lines for one group of paths: ``before`` a row's edges, ``inside`` and ``after``."""

    def __init__(
        self,
        form: EdgeProduct,
        owner: Index,
        wanted: tuple[int, ...],
        paths: list[Path],
        most_lanes: int,
    ) -> None:
        self.form, self.owner, self.channels = form, owner, paths[0].channels
        self.lanes = min(1 << (self.channels - 1).bit_length(), most_lanes)
        self.blocks = -(-self.channels // self.lanes)
        self.before: list[str] = []
        self.inside = self._table_rows()
        self.after: list[str] = []
        self.written: set[Slot] = set()
        self._lines, self._count = self.inside, 0
        self._load, self._weigh = cache(self._load), cache(self._weigh)  # type: ignore[method-assign]

        sums: dict[Slot, _Value] = {}
        arithmetic = Arithmetic(self._read, self._weigh, self._masked)
        for path in paths:
            for slot, addends in differentiate(path, form.operands, wanted, arithmetic):
                sums[slot] = total([*([sums[slot]] if slot in sums else []), *addends])
        owned = {}
        for slot, value in sums.items():
            if form.operands[slot.operand].index is owner:
                name = f"sum{_label(slot)}"
                self.before.append(f"{name} = tl.full([ROWS, {self.lanes}], 0.0, REAL)")
                self.inside.append(f"{name} += tl.where(is_edge, {value.name}, 0.0)")
                owned[slot] = _Value(self, name)
            else:
                self._store(slot, value)
        self._lines = self.after
        self._store_owned(owned)

    def _table_rows(self) -> list[str]:
        lines, receiver = [], "row"
        if self.form.needs_graph:
            receiver = "node" if self.owner is Index.RECEIVER else "other_node"
        if Index.LOOKUP in self.form.indices:
            lines.append("lookup_row = tl.load(lookup + edge, is_edge, 0)")
        if Index.SPECIES in self.form.indices:
            lines.append(f"species_row = tl.load(species + {receiver}, is_edge, 0)")
        return lines

    def assign(self, expression: str) -> _Value:
        self._count += 1
        self._lines.append(f"value{self._count} = {expression}")
        return _Value(self, f"value{self._count}")

    def _constant(self, number: float) -> _Value:
        return self.assign(f"tl.full([1, 1], {float(number)!r}, REAL)")

    def _masked(self, value: _Value, condition: _Value) -> _Value:
        return self.assign(f"tl.where({condition.name} <= 0, 0.0, {value.name})")

    def _combine(self, weights: list[float], values: dict[int, _Value]) -> _Value | None:
        terms = [self._constant(weights[m]) * value for m, value in values.items() if weights[m]]
        return total(terms) if terms else None

    def _row_start(self, operand: Operand) -> str:
        row = {
            Index.EDGE: "edge",
            Index.LOOKUP: "lookup_row",
            Index.SPECIES: "species_row",
            Index.SHARED: "0 * row",
            self.owner: "row",
        }.get(operand.index, "other_row")
        return f"{row} * {operand.width}"

    def _in_row(self, slot: Slot, row_exists: str) -> tuple[str, str]:
        """The offset of a slot's lanes in their row, and which of them exist."""
        operand = self.form.operands[slot.operand]
        if operand.scalar:
            return str(operand.start(slot)), row_exists
        stride = operand.segments[slot.segment].channel_stride
        return f"({operand.start(slot)} + channel * {stride})", f"{row_exists} & is_channel"

    def _load(self, slot: Slot) -> _Value:
        operand, name = self.form.operands[slot.operand], f"in{_label(slot)}"
        is_steady = operand.index in (self.owner, Index.SHARED)
        offset, mask = self._in_row(slot, "is_row" if is_steady else "is_edge")
        address = f"in{slot.operand} + {self._row_start(operand)} + {offset}"
        lines = self.before if is_steady else self.inside
        lines.append(f"{name} = tl.load({address}, {mask}, 0.0)")
        return _Value(self, name)

    def _read(self, slot: Slot) -> _Value | None:
        basis = self.form.operands[slot.operand].segments[slot.segment].basis
        if basis is None:
            return self._load(slot)
        stored = {m: self._load(slot._replace(component=m)) for m in range(len(basis))}
        return self._combine(list(basis[slot.component]), stored)

    def _weigh(self, polynomial: Polynomial) -> _Value:
        return total(
            product([*map(self._load, slots), *([] if c == 1 and slots else [self._constant(c)])])
            for c, slots in polynomial
        )

    def _output_row(self, i: int) -> str:
        operand = self.form.operands[i]
        if operand.index.is_table:
            return f"out{i} + copy * size{i} + {self._row_start(operand)}"
        # Each item has its own copy of a scalar's sum, as it sees only its own channels.
        own_copy = f" + item * size{i}" if operand.scalar else ""
        return f"out{i}{own_copy} + {self._row_start(operand)}"

    def _store_owned(self, sums: dict[Slot, _Value]) -> None:
        for i in sorted({slot.operand for slot in sums}):
            operand, target = self.form.operands[i], self._output_row(i)
            if self.form.needs_graph:
                spill_row = "(item * tasks + task)" if operand.scalar else "task"
                target = f"tl.where(is_spilled, spill{i} + {spill_row} * {operand.width}, {target})"
            self.after.append(f"target{i} = {target}")
        for i, index in sorted({slot[:2] for slot in sums}):
            segment = self.form.operands[i].segments[index]
            found = {slot.component: v for slot, v in sums.items() if slot[:2] == (i, index)}
            for m in range(segment.dim):
                column = [row[m] for row in segment.basis] if segment.basis else None
                stored = self._combine(column, found) if column else found.get(m)
                if stored is not None:
                    self._store(Slot(i, index, m), stored)

    def _store(self, slot: Slot, value: _Value) -> None:
        operand = self.form.operands[slot.operand]
        is_owned = operand.index is self.owner
        row = f"target{slot.operand}" if is_owned else self._output_row(slot.operand)
        offset, mask = self._in_row(slot, "is_row" if is_owned else "is_edge")
        stored = f"tl.broadcast_to({value.name}, [ROWS, {self.lanes}])"
        if operand.scalar and self.lanes > 1:
            stored = f"tl.sum(tl.where(is_channel, {stored}, 0.0), 1, keep_dims=True)"
        if operand.index.is_table:
            self._lines.append(f"tl.atomic_add({row} + {offset}, {stored}, {mask}, 'relaxed')")
        else:
            self._lines.append(f"tl.store({row} + {offset}, {stored}, {mask})")
        self.written.add(slot)

    def lines(self, first_item: int) -> list[str]:
        walk = _OVER_EDGES if self.form.needs_graph else _OVER_ROWS
        return _fill(
            _OVER_TILES,
            first_item=first_item,
            next_item=first_item + self.blocks,
            lanes=self.lanes,
            channels=self.channels,
            tasks=_fill(walk, before=self.before, inside=self.inside, after=self.after),
        )


def _fill(template: str, **parts: int | list[str]) -> list[str]:
    """Like ``str.format``, but a list of lines takes the indentation of its place."""
    lines = []
    for line in template.splitlines():
        part = parts.get(line.strip(" {}"))
        if isinstance(part, list):
            lines += [line[: line.index("{")] + each for each in part]
        else:
            lines.append(line.format(**parts))
    return lines


def size_parameters(wanted: tuple[int, ...]) -> list[str]:
    return [*(f"size{i}" for i in wanted), "tasks", "shares", "owners", "others", "copies"]


def generate(
    form: EdgeProduct, owner: Index, wanted: tuple[int, ...], most_lanes: int, most_sums: int
) -> Source:
    """The derivatives by ``wanted``, with edges grouped by their ``owner``."""
    grouped = _group_paths(form, wanted, most_sums)
    groups = [_Group(form, owner, wanted, paths, most_lanes) for paths in grouped]
    parameters = [
        *(f"in{i}" for i in range(len(form.operands))),
        *(f"out{i}" for i in wanted),
        *(f"spill{i}" for i in wanted),
        *(*Shares._fields, "lookup", "species"),
        *size_parameters(wanted),
        *(f"{name}: tl.constexpr" for name in ("ROWS", "ITEMS", "REAL")),
    ]
    body = [
        "program = tl.program_id(0).to(tl.int64)",  # so every offset has 64 bits
        "item = program % ITEMS",
        "copy = program % copies",
    ]
    items = 0
    for group in groups:
        body += group.lines(items)
        items += group.blocks
    written = {slot for group in groups for slot in group.written}
    partly_written = tuple(
        i
        for i in wanted
        if any(
            Slot(i, index, m) not in written
            for index, segment in enumerate(form.operands[i].segments)
            for m in range(segment.dim if segment.channels else 0)
        )
    )
    text = "\n    ".join([f"def kernel({', '.join(parameters)}):", *body]) + "\n"
    return Source(text, items, max((group.lanes for group in groups), default=1), partly_written)
