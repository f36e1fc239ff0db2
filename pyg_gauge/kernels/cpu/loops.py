"""Running kernels that are written out, not derived from a form."""

from collections.abc import Callable, Sequence
from functools import cache

from torch import Tensor

from .compiler import Kernel, load_kernel
from .frame import Frame
from .order import edge_order
from .threads import NO_GRAPH, count_chunks, run

# Writes a kernel, given a frame, the width of a row and any options. The frame's inputs are the
# tensors, which must be contiguous.
Emit = Callable[..., None]

_WORK_PER_ELEMENT = 8


@cache
def _kernel(emit: Emit, itemsize: int, tensors: int, *constants: int) -> Kernel:
    def build() -> Frame:
        emit(frame := Frame(itemsize, tensors), *constants)
        return frame

    return load_kernel((emit.__module__, emit.__name__, itemsize, tensors, constants), build)


def _prepare(emit: Emit, tensors: Sequence[Tensor], *options: int) -> tuple[Kernel, list[int]]:
    kernel = _kernel(emit, tensors[0].element_size(), len(tensors), tensors[0].size(-1), *options)
    return kernel, [n for each in tensors for n in (each.data_ptr(), 0, 0)]


def row_chunks(rows: Tensor) -> int:
    return count_chunks(_WORK_PER_ELEMENT * rows.numel(), len(rows))


def over_rows(emit: Emit, *tensors: Tensor) -> None:
    """The first tensor is ``[rows, width]``."""
    kernel, operands = _prepare(emit, tensors)
    run(kernel, row_chunks(tensors[0]), len(tensors[0]), NO_GRAPH, 0, operands)


def edge_chunks(x: Tensor, edge_index: Tensor, rows: int) -> int:
    elements = x.shape[:-2].numel() * edge_index.size(1) * x.size(-1)
    return count_chunks(_WORK_PER_ELEMENT * elements, rows)


def over_edges(
    emit: Emit,
    edge_index: Tensor,
    owner: int,
    receivers: int,
    *tensors: Tensor,
    options: Sequence[int] = (),
) -> None:
    """Rows are the senders (``owner`` 0) or the receivers. The first tensor is the senders'."""
    if edge_index.shape[:-1] != (2,):
        raise ValueError("Expected an 'edge_index' of shape [2, num_edges]")
    x, (kernel, operands) = tensors[0], _prepare(emit, tensors, *options)
    order = edge_order(edge_index, owner, (x.size(-2), receivers))
    rows = x.shape[:-2].numel() * order.graph[0]
    run(kernel, edge_chunks(x, edge_index, rows), rows, order.graph, 0, operands)
