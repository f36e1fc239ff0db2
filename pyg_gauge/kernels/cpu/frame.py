"""The calling convention of a kernel: ``kernel(int64* arguments, int64 worker)``."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from .code import INT, POINTER, Code, Pointer, Value
from .machine import round_up
from .staging import CACHE_LINE


class Header(NamedTuple):
    """The first arguments.

    Three follow for each operand (input, output, size of a chunk's sum), then a zero for each
    worker, which counts the chunks taken from its share.
    """

    workers: int
    chunks: int
    rows: int  # owning nodes in all samples of a batch
    owners: int  # nodes in one sample, at the end that owns the edges
    others: int  # and at the other end
    first_edges: int
    edges: int
    neighbors: int
    lookup: int
    scratch: int
    scratch_size: int  # in elements, for each worker


class Frame:
    """A kernel's function, with its arguments and its worker's scratch memory."""

    def __init__(self, itemsize: int, operands: int) -> None:
        self.code = code = Code(ir.Module(), itemsize, "kernel", [POINTER, INT])
        arguments, worker = code.function.args
        first, self._worker = Pointer(code, arguments, INT), Value(code, worker)
        values = [(first + i).load() for i in range(len(Header._fields) + 3 * operands)]
        self._counters = first + len(values)
        self.header = dict(zip(Header._fields, values, strict=False))
        rest = values[len(Header._fields) :]
        self.inputs = [self._pointer(value, code.real) for value in rest[::3]]
        self.outputs = [self._pointer(value, code.real) for value in rest[1::3]]
        self._sum_sizes = rest[2::3]
        scratch = self._pointer(self.header["scratch"], code.real)
        self._scratch = scratch + self._worker * self.header["scratch_size"]
        self.scratch_size = 0

    def _pointer(self, address: Value, element: Any) -> Pointer:
        return Pointer(self.code, self.code.builder.inttoptr(address.ir, POINTER), element)

    def indices(self, name: str) -> Pointer:
        return self._pointer(self.header[name], INT)

    def scratch(self, size: int) -> Pointer:
        start = self.scratch_size
        self.scratch_size += round_up(size, CACHE_LINE // self.code.itemsize)
        return self._scratch + start

    @contextmanager
    def chunks(self, tables: Sequence[int]) -> Iterator[tuple[Value, Value]]:
        """Take ranges of rows until none is left. Each sums into its own copy of ``tables``.

        A worker starts on its own share, where torch's threads left those rows in its cache, and
        then helps with the others.
        """
        code = self.code
        rows, chunks, workers = (self.header[name] for name in ("rows", "chunks", "workers"))
        taken = code.local(INT, 1)
        with code.loop(self._worker, self._worker + workers) as turn:
            share = turn % workers

            def take() -> Value:
                counter = (self._counters + share).ir
                ticket = Value(code, code.builder.atomic_rmw("add", counter, INT(1), "monotonic"))
                taken.store(chunks * share // workers + ticket)
                return taken.load().compare("<", chunks * (share + 1) // workers)

            with code.repeat(take):
                chunk = self.chunk = taken.load()
                for i in tables:
                    self.outputs[i] = self.outputs[i] + chunk * self._sum_sizes[i]
                    code.clear(self.outputs[i], self._sum_sizes[i])
                yield rows * chunk // chunks, rows * (chunk + 1) // chunks

    @contextmanager
    def rows(self, tables: Sequence[int] = ()) -> Iterator[Value]:
        with self.chunks(tables) as (start, stop), self.code.loop(start, stop) as row:
            yield row

    def span(self, row: Value) -> tuple[Value, Value, Value]:
        """Where a row's edges start and stop in the order, and its sample's first other row."""
        sample = row // self.header["owners"]
        bounds = self.indices("first_edges") + (row - sample * self.header["owners"])
        return bounds.load(), (bounds + 1).load(), sample * self.header["others"]

    @contextmanager
    def edges(self, row: Value) -> Iterator[tuple[Value, Value]]:
        """The number of each of a row's edges, and the row at its other end."""
        start, stop, first_other = self.span(row)
        with self.code.loop(start, stop) as position:
            edge, other = (
                (self.indices(name) + position).load() for name in ("edges", "neighbors")
            )
            yield edge, other + first_other
