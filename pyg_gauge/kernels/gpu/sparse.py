"""Triton source for an edge product.

One warp takes a few rows and one block of channels, and walks their edges with the sums in
registers. Paths that write different segments go to different warps.
"""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from ..forms import EdgeProduct, Index, Path, Polynomial, Slot
from ..forms.calculus import Arithmetic, differentiate, product, total

_BLOCK = 64
_SUMS_PER_WARP = 24


class Source(NamedTuple):
    text: str
    items: int  # the programs that share each tile of rows
    lanes: int  # the widest block of channels
    partly_written: tuple[int, ...]  # outputs that must start as zeros


def _group_paths(form: EdgeProduct, wanted: tuple[int, ...]) -> list[list[Path]]:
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
        if alike and alike[-1][0] + sums <= _SUMS_PER_WARP:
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


class _Group:
    """The lines for one group of paths. ``#`` marks a name as this group's own."""

    def __init__(
        self, form: EdgeProduct, owner: Index, wanted: tuple[int, ...], paths: list[Path]
    ) -> None:
        self.form, self.owner, self.channels = form, owner, paths[0].channels
        self.lanes = min(1 << (self.channels - 1).bit_length(), _BLOCK)
        self.blocks = -(-self.channels // self.lanes)
        self.before: list[str] = []
        self.inside: list[str] = []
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
                owned[slot] = self.assign(f"tl.zeros([ROWS, {self.lanes}], REAL)", self.before)
                self.inside.append(f"{owned[slot].name} += tl.where(active#, {value.name}, 0.0)")
            else:
                self._store(slot, value)
        self._lines = self.after
        for operand, index in sorted({slot[:2] for slot in owned}):
            segment = form.operands[operand].segments[index]
            found = {slot.component: v for slot, v in owned.items() if slot[:2] == (operand, index)}
            for m in range(segment.dim):
                column = [row[m] for row in segment.basis] if segment.basis else None
                stored = self._combine(column, found) if column else found.get(m)
                if stored is not None:
                    self._store(Slot(operand, index, m), stored)

    def assign(self, expression: str, lines: list[str] | None = None) -> _Value:
        self._count += 1
        (self._lines if lines is None else lines).append(f"v{self._count}# = {expression}")
        return _Value(self, f"v{self._count}#")

    def _constant(self, number: float) -> _Value:
        return self.assign(f"tl.full([1, 1], {float(number)!r}, REAL)")

    def _masked(self, value: _Value, condition: _Value) -> _Value:
        return self.assign(f"tl.where({condition.name} <= 0, 0.0, {value.name})")

    def _combine(self, weights: list[float], values: dict[int, _Value]) -> _Value | None:
        terms = [self._constant(weights[m]) * value for m, value in values.items() if weights[m]]
        return total(terms) if terms else None

    def _place(self, slot: Slot) -> tuple[str, str]:
        """The offset of a slot's lanes in its tensor, and which of them exist."""
        operand = self.form.operands[slot.operand]
        segment = operand.segments[slot.segment]
        row, mask = {
            Index.EDGE: ("edge#", "active#"),
            Index.LOOKUP: ("knot#", "active#"),
            Index.SPECIES: ("species#", "active#"),
            Index.SHARED: ("(0 * row#)", "live#"),
            self.owner: ("row#", "live#"),
        }.get(operand.index, ("other#", "active#"))
        offset = f"{row} * {operand.width} + {operand.start(slot)}"
        if operand.scalar:
            return offset, mask
        return f"{offset} + u# * {segment.channel_stride}", f"{mask} & valid#"

    def _load(self, slot: Slot) -> _Value:
        offset, mask = self._place(slot)
        lines = self.before if mask.startswith("live") else self.inside
        return self.assign(f"tl.load(in{slot.operand} + ({offset}), {mask}, 0.0)", lines)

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

    def _store(self, slot: Slot, value: _Value) -> None:
        i, operand = slot.operand, self.form.operands[slot.operand]
        offset, mask = self._place(slot)
        self.written.add(slot)
        name = f"tl.broadcast_to({value.name}, [ROWS, {self.lanes}])"
        if operand.scalar:
            name = f"tl.sum(tl.where(valid#, {name}, 0.0), 1, keep_dims=True)"
        if operand.index.is_table:
            mask = mask.replace("live#", "active#")
            line = f"tl.atomic_add(out{i} + copy * size{i} + ({offset}), {name}, {mask}, 'relaxed')"
        else:
            # Each item has its own copy of a scalar's sum, as it sees only its own channels.
            start = f"out{i} + item * size{i}" if operand.scalar else f"out{i}"
            line = f"tl.store({start} + ({offset}), {name}, {mask})"
        self._lines.append(line)

    def _species_lines(self, receiver: str) -> list[str]:
        needed = Index.SPECIES in self.form.indices
        return [f"species# = tl.load(species + ({receiver}), active#, 0)"] if needed else []

    def lines(self, first_item: int) -> list[str]:
        """A loop over this program's tiles of rows."""
        if self.form.needs_graph:
            walk = [
                "sample# = row# // owners",
                "start# = tl.load(first_edges + (row# - sample# * owners), live#, 0)",
                "degree# = tl.load(first_edges + (row# - sample# * owners) + 1, live#, 0) - start#",
                "most# = tl.max(degree#)",
                "k# = 0 * most#",
                "while k# < most#:",
                "    active# = k# < degree#",
                "    edge# = tl.load(edges + start# + k#, active#, 0)",
                "    other# = tl.load(neighbors + start# + k#, active#, 0) + sample# * others",
                "    k# += 1",
            ]
            if any(operand.index is Index.LOOKUP for operand in self.form.operands):
                walk.append("    knot# = tl.load(lookup + edge#, active#, 0)")
            own = self.owner is Index.RECEIVER
            receiver = "row# - sample# * owners" if own else "other# - sample# * others"
            walk += _indent([*self._species_lines(receiver), *self.inside])
        else:
            walk = ["active# = live#", *self._species_lines("row#"), *self.inside]
        body = [
            "row# = tile# * ROWS + tl.arange(0, ROWS)[:, None]",
            "live# = row# < rows",
            *self.before,
            *walk,
            *self.after,
            "tile# += tl.num_programs(0) // ITEMS",
        ]
        lines = [
            f"u# = (item - {first_item}) * {self.lanes} + tl.arange(0, {self.lanes})[None, :]",
            f"valid# = u# < {self.channels}",
            "tile# = program // ITEMS",
            "while tile# * ROWS < rows:",
            *_indent(body),
        ]
        test = f"if (item >= {first_item}) & (item < {first_item + self.blocks}):"
        return [test, *(line.replace("#", f"_{first_item}") for line in _indent(lines))]


def _indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def generate(form: EdgeProduct, owner: Index, wanted: tuple[int, ...]) -> Source:
    """The derivatives by ``wanted``, with edges grouped by their ``owner``."""
    groups = [_Group(form, owner, wanted, paths) for paths in _group_paths(form, wanted)]
    parameters = [
        *(f"in{i}" for i in range(len(form.operands))),
        *(f"out{i}" for i in wanted),
        *("first_edges", "edges", "neighbors", "lookup", "species"),
        *(f"size{i}" for i in wanted),
        *("rows", "owners", "others", "copies"),
        *(f"{name}: tl.constexpr" for name in ("ROWS", "ITEMS", "REAL")),
    ]
    body = [
        "program = tl.program_id(0).to(tl.int64)",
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
    text = "\n".join([f"def kernel({', '.join(parameters)}):", *_indent(body), ""])
    return Source(text, items, max((group.lanes for group in groups), default=1), partly_written)
