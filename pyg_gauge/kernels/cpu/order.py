"""Checking indices, and grouping edges by one of their ends."""

from functools import cache

import torch
from torch import Tensor

from ..memory import allocate
from ..prepared import derive
from ..wiring import out_of_range
from .code import INT, Code, Pointer, Value
from .compiler import Kernel, load_kernel
from .frame import Frame, Header, Order
from .runtime import Call, launch

_ANY_NODE = 1 << 62  # the limit for an end that has no operand, and so is never followed


def _is_outside(index: Value, size: Value) -> Value:
    return index.compare("<", index.code.integer(0)) | index.compare(">=", size)


def _fail_unless_within(frame: Frame, indices: Pointer, size: Value) -> None:
    code = frame.code
    with (
        code.loop(0, frame.header["edges"]) as n,
        code.when(_is_outside((indices + n).load(), size)),
    ):
        frame.fail()
        code.builder.ret_void()


def _emit_check() -> Frame:
    frame = Frame(8, indices=1)
    _fail_unless_within(frame, frame.indices[0], frame.header["owners"])
    return frame


def _count_up(place: Pointer) -> Value:
    place.store((before := place.load()) + 1)
    return before


def _emit_sort() -> Frame:
    """A counting sort. Counts start two places on, so that filling leaves the starts in place."""
    frame = Frame(8, indices=2, outputs=1)
    code: Code = frame.code
    (owners, others), nodes, count = frame.indices, frame.header["owners"], frame.header["edges"]
    _fail_unless_within(frame, owners, nodes)
    _fail_unless_within(frame, others, frame.header["others"])
    first_edges, edges, neighbors = Order.at(frame.outputs[0].memory.of(INT), nodes, count)
    with code.loop(0, nodes + 2) as node:
        (first_edges + node).store(code.integer(0))
    with code.loop(0, count) as edge:
        _count_up(first_edges + (owners + edge).load() + 2)
    with code.loop(2, nodes + 2) as node:
        (first_edges + node).store((first_edges + node).load() + (first_edges + node + -1).load())
    with code.loop(0, count) as edge:
        position = _count_up(first_edges + (owners + edge).load() + 1)
        (edges + position).store(edge)
        (neighbors + position).store((others + edge).load())
    (edges + count).store(code.integer(0))
    return frame


@cache
def _kernel(sorts: bool) -> Kernel:
    return load_kernel(("order", sorts), _emit_sort if sorts else _emit_check)


def in_range(name: str, index: Tensor, size: int) -> Tensor:
    """A contiguous 1-D ``index``, once all of it is known to be in ``range(size)``."""
    index = index.contiguous()
    if not launch(Call(_kernel(False), Header(1, owners=size, edges=len(index)), [index])):
        raise out_of_range(name, index, size)
    return index


def group_by(name: str, owners: Tensor, others: Tensor, count: int, other_count: int) -> Tensor:
    """The :class:`~.frame.Order` of a stable sort by ``owners``."""
    order = allocate((Order.length(count, len(owners)),), torch.long)
    header = Header(1, owners=count, others=other_count, edges=len(owners))
    ends = owners.contiguous(), others.contiguous()
    if not launch(Call(_kernel(True), header, ends, outputs=[order])):
        in_range(name, owners, count)
        raise out_of_range(name, others, other_count)
    return order


def _sort(edge_index: Tensor, owner: int, counts: tuple[int | None, int | None]) -> Tensor:
    sizes = [_ANY_NODE if count is None else count for count in counts]
    ends = edge_index.unbind()
    return group_by("edge_index", ends[owner], ends[1 - owner], sizes[owner], sizes[1 - owner])


def edge_order(edge_index: Tensor, owner: int, counts: tuple[int | None, int | None]) -> Tensor:
    """Check the edges against the numbers of nodes, and sort them by the end ``owner``."""
    return derive(_sort, edge_index, owner, counts)
