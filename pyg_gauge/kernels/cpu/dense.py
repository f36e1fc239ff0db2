"""The dense stage: matrix products on a tile of staged rows, while it is in the cache."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

from ..forms import Mixing, Slot, block_offsets
from .code import Code, Pointer, Value
from .frame import Frame, Rows
from .machine import host, lanes, padded, parts_needed, round_up
from .staging import Staging, copy_transposed

TILE = 48


class _Shape(NamedTuple):
    """A register block of ``C = A @ B``, and the strides of the three matrices."""

    rows: int
    vectors: int
    lanes: int
    c_row: int
    a_row: int
    a_depth: int
    b_row: int


class _Product(NamedTuple):
    negative: bool
    a: int
    b: int
    depth: int


def _register_block(columns: int, itemsize: int) -> tuple[int, int]:
    """The most rows, and the vectors in a row, that a block of sums has room for."""
    needed = parts_needed(columns, lanes(columns, itemsize))
    most = 4 if host().registers == 32 else 2
    vectors = next(n for n in range(most, 0, -1) if needed % n == 0)
    return min(16, host().registers * 3 // 4 // vectors), vectors


def _multiply(
    shape: _Shape,
    accumulate: bool,
    code: Code,
    c: Pointer,
    a: Pointer,
    b: Pointer,
    products: Pointer,
    positive: Value,
    count: Value,
    rows: Value,
    columns: Value,
    depth_limit: Value,
) -> None:
    """Sum ``count`` products, of which the first ``positive`` are added and the rest subtracted."""
    cells = [(r, v) for r in range(shape.rows) for v in range(shape.vectors)]
    sums = {cell: code.local(code.real, shape.lanes) for cell in cells}
    with (
        code.loop(0, columns, shape.vectors * shape.lanes) as column,
        code.loop(0, rows, shape.rows) as row,
    ):
        corner = c + row * shape.c_row + column
        targets = {(r, v): corner + (r * shape.c_row + v * shape.lanes) for r, v in cells}
        for cell in cells:
            sums[cell].store(
                targets[cell].load(shape.lanes) if accumulate else code.constant(0.0, shape.lanes)
            )
        for negative, bounds in enumerate([(code.integer(0), positive), (positive, count)]):
            with code.loop(*bounds) as n:
                a_start, b_start, depth = ((products + n * 3 + i).load() for i in range(3))
                a_block, b_block = a + a_start + row * shape.a_row, b + b_start + column
                with code.loop(0, depth.minimum(depth_limit)) as k:
                    a_now, b_now = a_block + k * shape.a_depth, b_block + k * shape.b_row
                    right = [
                        (b_now + v * shape.lanes).load(shape.lanes) for v in range(shape.vectors)
                    ]
                    for r in range(shape.rows):
                        left = (a_now + r * shape.a_row).load().splat(shape.lanes)
                        for v in range(shape.vectors):
                            old, term = sums[r, v].load(shape.lanes), left * right[v]
                            sums[r, v].store(old - term if negative else old + term)
        for cell in cells:
            targets[cell].store(sums[cell].load(shape.lanes))


def _emit_products(
    code: Code,
    shape: _Shape,
    accumulate: bool,
    matrices: tuple[Pointer, Pointer, Pointer],
    products: list[_Product],
    *extents: Value | int,
) -> None:
    products = sorted(products)
    table = code.table([number for product in products for number in product[1:]] or [0])
    counts = sum(not product.negative for product in products), len(products)
    body = partial(_multiply, shape, accumulate)
    code.call((shape, accumulate), body, *matrices, table, *map(code.integer, (*counts, *extents)))


class DenseStage:
    """Derivatives of a mixing by its weight and by one side, given a tile of the other side."""

    def __init__(self, form: Mixing, source: int, itemsize: int) -> None:
        self.form, self.source, self.target, self.itemsize = form, source, 1 - source, itemsize
        self.stagings = []
        for side, operand in enumerate(form.operands[:2]):
            linked = {link.slots[side].segment for link in form.links}
            idle = set(range(len(operand.segments))) - linked
            self.stagings.append(Staging(operand, itemsize, idle))
        self._packed_starts, self._sum_starts = [0], [0]
        for block in form.blocks:
            size = block[source] * padded(int(block[self.target]), itemsize)
            self._packed_starts.append(round_up(self._packed_starts[-1] + int(size), 16))
            _, rows, _, columns = self._gradient_layout(block.rows, block.columns)
            self._sum_starts.append(round_up(self._sum_starts[-1] + rows * columns, 16))
        self.packed_size, self.sum_size = self._packed_starts[-1], self._sum_starts[-1]

    def _gradient_layout(self, *sides: int) -> tuple[int, int, int, int]:
        """The side along the vectors, then the padded rows, rows in a step, padded columns."""
        wide = int(sides[1] >= sides[0])
        most, _ = _register_block(sides[wide], self.itemsize)
        steps = parts_needed(sides[1 - wide], most)
        height = parts_needed(sides[1 - wide], steps)
        return wide, steps * height, height, padded(sides[wide], self.itemsize)

    def emit_packing(self) -> Frame:
        """The kernel that scales each flat weight and lays it out for :meth:`emit_side`."""
        frame = Frame(self.itemsize, inputs=1, outputs=1)
        blocks, starts = self.form.blocks, block_offsets(self.form.blocks)
        with frame.rows() as row:
            weight, packed = frame.inputs[0](row), frame.outputs[0](row)
            frame.code.clear(packed, self.packed_size)
            for block, start, place in zip(blocks, starts, self._packed_starts, strict=False):
                depth, width = int(block[self.source]), int(block[self.target])
                steps = (1, block.columns) if self.source else (block.columns, 1)
                layout = _Layout(depth, width, padded(width, self.itemsize), *steps)
                _copy_matrix(frame.code, layout, packed + place, weight + start, block.scale)
        return frame

    def emit_unpacking(self, code: Code, count: Value, gradient: Rows, sums: Pointer) -> None:
        """From what :meth:`emit_weight` has summed to the gradients of ``count`` flat weights."""
        blocks, starts = self.form.blocks, block_offsets(self.form.blocks)
        with code.loop(0, count) as row:
            for (rows, columns, scale), start, place in zip(
                blocks, starts, self._sum_starts, strict=False
            ):
                wide, _, _, stride = self._gradient_layout(rows, columns)
                layout = _Layout(rows, columns, columns, *((stride, 1) if wide else (1, stride)))
                source = sums + row * self.sum_size + place
                _copy_matrix(code, layout, gradient(row) + start, source, scale)

    def emit_side(
        self, code: Code, source: Pointer, weight: Pointer, target: Pointer, rows: Value
    ) -> None:
        """Fill the tile ``target``. Rows past ``rows`` are left with garbage."""
        known, unknown = self.stagings[self.source], self.stagings[self.target]
        products = defaultdict(list)
        for block, slots, sign in self.form.links:
            a, depth = known.offset(slots[self.source]), int(self.form.blocks[block][self.source])
            product = _Product(sign < 0, a, self._packed_starts[block], depth)
            products[slots[self.target]].append(product)
        for index, segment in enumerate(unknown.operand.segments):
            if not unknown.runs[index]:
                continue
            columns, count = unknown.runs[index], lanes(segment.channels, self.itemsize)
            block_shape = _register_block(segment.channels, self.itemsize)
            shape = _Shape(*block_shape, count, unknown.stride, known.stride, 1, columns)
            for slot in (Slot(self.target, index, component) for component in range(segment.dim)):
                matrices = target + unknown.offset(slot), source, weight
                _emit_products(code, shape, False, matrices, products[slot], rows, columns, 1 << 62)

    def emit_weight(self, code: Code, tiles: list[Pointer], sums: Pointer, rows: Value) -> None:
        """Add the weight's gradient over ``rows`` rows of the two sides' tiles to ``sums``."""
        links = defaultdict(list)
        for link in self.form.links:
            links[link.block].append(link)
        for index, block in enumerate(self.form.blocks):
            wide, height, step, columns = self._gradient_layout(block.rows, block.columns)
            a, b = self.stagings[1 - wide], self.stagings[wide]
            _, vectors = _register_block(columns, self.itemsize)
            count = lanes(columns, self.itemsize)
            shape = _Shape(step, vectors, count, columns, 1, a.stride, b.stride)
            products = [
                _Product(sign < 0, a.offset(slots[1 - wide]), b.offset(slots[wide]), TILE)
                for _, slots, sign in links[index]
            ]
            matrices = sums + self._sum_starts[index], tiles[1 - wide], tiles[wide]
            _emit_products(code, shape, True, matrices, products, height, columns, rows)


class _Layout(NamedTuple):
    """A matrix that is copied into dense rows. One of the source's two strides is 1."""

    rows: int
    columns: int
    target_row: int
    source_row: int
    source_column: int


def _copy_matrix(
    code: Code, layout: _Layout, target: Pointer, source: Pointer, scale: float
) -> None:
    def copy(code: Code, target: Pointer, source: Pointer, scale: Value) -> None:
        with code.loop(0, layout.rows) as row, code.over_channels(layout.columns) as step:
            values = step.read(source + row * layout.source_row) * scale.splat(step.count)
            step.write(target + row * layout.target_row, values)

    def transpose(
        code: Code, target: Pointer, source: Pointer, scale: Value, *sizes: Value
    ) -> None:
        rows, columns, target_row, source_row = sizes
        copy_transposed(
            code, Rows(target, target_row), Rows(source, source_row), rows, columns, scale
        )

    arguments = target, source, code.constant(float(scale))
    if layout.source_column == 1:
        code.call(layout, copy, *arguments)
    else:
        sizes = layout.rows, layout.columns, layout.target_row, layout.source_column
        code.call("transpose", transpose, *arguments, *map(code.integer, sizes))
