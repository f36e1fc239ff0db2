"""The calling convention of a kernel: ``kernel(int64* block, int64* job, int64 worker)``.

The *block* describes one call: a :class:`Header`, the kernel's own numbers, and then the address
and row stride of each index, input and output. The *job* is what its workers share while it runs.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum, auto
from typing import NamedTuple

from llvmlite import ir

from .code import INT, POINTER, Code, Pointer, Value
from .machine import CACHE_LINE, round_up

MOST_CHUNKS = 64
_PREFETCH_DISTANCE, _PREFETCHED_LINES = 24, 8  # in edges, and the most in a row


class Header(NamedTuple):
    """How much there is to do, from which the runtime decides how to cut it into chunks."""

    rows: int  # in all samples of a batch
    work: int = 0  # in multiply-adds
    chunk_work: int = 1  # the least of each that a chunk should have
    chunk_rows: int = 1
    sums: int = 0  # the elements that each chunk needs for its own copy of the wanted tables
    owners: int = 0  # the nodes of one sample, at the end whose rows these are
    others: int = 0  # and at the other end
    edges: int = 0


class Preamble(NamedTuple):
    """What stands before the header, for the runtime alone."""

    length: int  # of the whole block
    kernel: int  # its address
    scratch_bytes: int  # for each worker
    itemsize: int


class Job(IntEnum):
    BLOCK = 0
    THREAD_NUMBER = auto()  # the address of OpenMP's function
    WORKERS = auto()
    CHUNKS = auto()
    SCRATCH = auto()
    SUMS = auto()
    FAILED = auto()  # set by a kernel that finds an index out of range
    ARRIVED = auto()  # how many workers have, where OpenMP does not number them
    FINISHED = auto()  # how many chunks are
    TAKEN = auto()  # for each worker, how many chunks of its share are


class Rows(NamedTuple):
    """A tensor whose rows are dense."""

    memory: Pointer
    stride: Value | int

    def __call__(self, row: Value) -> Pointer:
        return self.memory + row * self.stride


class Table(NamedTuple):
    """An output that all rows add to. Each chunk has a copy, and they are summed in order."""

    size: Value  # of a copy, in whole cache lines
    write: Callable[[Pointer], None]  # takes the sum to the output


def read_block(block: Pointer) -> tuple[Preamble, Header]:
    """Both hold values of the code that is being built."""
    first = len(Preamble._fields)
    values: list = [(block + n).load() for n in range(first + len(Header._fields))]
    return Preamble(*values[:first]), Header(*values[first:])


class Frame:
    """A kernel's function under construction, with its arguments and its scratch memory.

    The first index is the order of the edges, if the kernel walks any.
    """

    def __init__(
        self, itemsize: int, indices: int = 0, inputs: int = 0, outputs: int = 0, numbers: int = 0
    ) -> None:
        self.code = code = Code(ir.Module(), itemsize, "kernel", [POINTER, POINTER, INT])
        block, self._job = (Pointer(code, each, INT) for each in code.function.args[:2])
        self._worker = Value(code, code.function.args[2])
        preamble, header = read_block(block)
        self.header: dict[str, Value] = header._asdict()
        first = len(preamble) + len(header)
        self.numbers = [(block + first + n).load() for n in range(numbers)]
        places = iter(range(first + numbers, first + numbers + 2 * (indices + inputs + outputs), 2))

        def tensors(count: int, element: ir.Type) -> list[Rows]:
            entries = [block + next(places) for _ in range(count)]
            return [Rows(code.pointer(at.load(), element), (at + 1).load()) for at in entries]

        self.indices = [rows.memory for rows in tensors(indices, INT)]
        self.inputs, self.outputs = tensors(inputs, code.real), tensors(outputs, code.real)
        start = self._shared(Job.SCRATCH) + self._worker * preamble.scratch_bytes
        self._scratch = code.pointer(start, code.real)
        self.scratch_size = 0
        self.sums: dict[int, Pointer] = {}  # the current chunk's copy of each table

    def _shared(self, field: Job) -> Value:
        return (self._job + field.value).load()

    def fail(self) -> None:
        (self._job + Job.FAILED.value).store(self.code.integer(1))

    def scratch(self, size: int) -> Pointer:
        start = self.scratch_size
        self.scratch_size += round_up(size, CACHE_LINE // self.code.itemsize)
        return self._scratch + start

    @contextmanager
    def chunks(self, tables: Mapping[int, Table] | None = None) -> Iterator[tuple[Value, Value]]:
        """Take ranges of rows until none is left.

        A worker starts on its own share, where torch's threads left those rows in its cache, and
        then helps with the others. Whoever finishes the last chunk sums up the ``tables``.
        """
        code, rows, tables = self.code, self.header["rows"], tables or {}
        chunks, workers = self._shared(Job.CHUNKS), self._shared(Job.WORKERS)
        firsts, place = {}, code.pointer(self._shared(Job.SUMS), code.real)
        for key, table in tables.items():
            firsts[key], place = place, place + table.size
        taken = code.local(INT, 1)
        with code.loop(self._worker, self._worker + workers) as turn:
            share = turn % workers

            def take() -> Value:
                ticket = (self._job + Job.TAKEN.value + share).increment()
                taken.store(chunks * share // workers + ticket)
                return taken.load().compare("<", chunks * (share + 1) // workers)

            with code.repeat(take):
                chunk = taken.load()
                for key, table in tables.items():
                    self.sums[key] = firsts[key] + chunk * self.header["sums"]
                    code.clear(self.sums[key], table.size)
                yield rows * chunk // chunks, rows * (chunk + 1) // chunks
                if tables:
                    finished = (self._job + Job.FINISHED.value).increment() + 1
                    with code.when(finished.compare("==", chunks)):
                        for key, table in tables.items():
                            self._add_copies(firsts[key], table.size, chunks)
                            table.write(firsts[key])

    def _add_copies(self, first: Pointer, size: Value, chunks: Value) -> None:
        code = self.code
        with code.loop(1, chunks) as chunk, code.loop(0, size, code.vector) as start:
            total, addend = first + start, first + chunk * self.header["sums"] + start
            total.store(total.load(code.vector) + addend.load(code.vector))

    @contextmanager
    def rows(self, tables: Mapping[int, Table] | None = None) -> Iterator[Value]:
        with self.chunks(tables) as (start, stop), self.code.loop(start, stop) as row:
            yield row

    @property
    def order(self) -> "Order":
        return Order.at(self.indices[0], self.header["owners"], self.header["edges"])

    def span(self, row: Value) -> tuple[Value, Value, Value]:
        """Where a row's edges start and stop in the order, and its sample's first other row."""
        sample = row // self.header["owners"]
        bounds = self.order.first_edges + (row - sample * self.header["owners"])
        return bounds.load(), (bounds + 1).load(), sample * self.header["others"]

    def prefetch_ahead(self, tensor: Rows, width: int, position: Value, first_other: Value) -> None:
        """Ask for a coming neighbour's row. The processor does so itself only within wide rows."""
        line = CACHE_LINE // self.code.itemsize
        if width <= _PREFETCHED_LINES * line:
            ahead = (position + _PREFETCH_DISTANCE).minimum(self.header["edges"] - 1)
            row = tensor((self.order.neighbors + ahead).load() + first_other)
            for start in range(0, width, line):
                (row + start).prefetch()

    @contextmanager
    def edges(self, row: Value, width: int, *read: Rows) -> Iterator[tuple[Value, Value]]:
        """The number of each of a row's edges, and the row of the tensors ``read`` at its end."""
        (start, stop, first_other), order = self.span(row), self.order
        with self.code.loop(start, stop) as position:
            for tensor in read:
                self.prefetch_ahead(tensor, width, position, first_other)
            yield (order.edges + position).load(), (order.neighbors + position).load() + first_other


class Order(NamedTuple):
    """Edges grouped by the node that owns them, as three lists in one tensor."""

    first_edges: Pointer  # where each node's edges start in the other two, and where they all end
    edges: Pointer  # their numbers, with a spare one at the end since a kernel looks ahead
    neighbors: Pointer  # their other ends

    @staticmethod
    def length(owners: int, edges: int) -> int:
        return owners + 2 * edges + 3

    @classmethod
    def at(cls, memory: Pointer, owners: Value, edges: Value) -> "Order":
        return cls(memory, memory + (owners + 2), memory + (owners + edges + 3))
