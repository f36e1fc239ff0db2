"""Running kernels that are written out, not derived from a form."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from torch import Tensor

from .compiler import Kernel, load_kernel
from .frame import Frame
from .order import edge_order
from .threads import NO_GRAPH, count_chunks, run

# Writes a kernel for rows of some width. Its tensors, which are contiguous, are ``frame.inputs``.
Emit = Callable[[Frame, int], None]

_WORK_PER_ELEMENT = 8


@cache
def _kernel(emit: Emit, width: int, itemsize: int, tensors: int) -> Kernel:
    def build() -> Frame:
        emit(frame := Frame(itemsize, tensors), width)
        return frame

    return load_kernel((emit.__module__, emit.__name__, width, itemsize, tensors), build)


def _launch(
    emit: Emit, tensors: Sequence[Tensor], chunks: int, rows: int, graph: Sequence[int]
) -> None:
    kernel = _kernel(emit, tensors[0].size(-1), tensors[0].element_size(), len(tensors))
    operands = [n for each in tensors for n in (each.data_ptr(), 0, 0)]
    run(kernel, chunks, rows, graph, 0, operands)


def row_chunks(rows: Tensor) -> int:
    return count_chunks(_WORK_PER_ELEMENT * rows.numel(), len(rows))


def over_rows(emit: Emit, *tensors: Tensor) -> None:
    """The first tensor is ``[rows, width]``."""
    _launch(emit, tensors, row_chunks(tensors[0]), len(tensors[0]), NO_GRAPH)


def over_edges(
    emit: Emit, edge_index: Tensor, owner: int, receivers: int, *tensors: Tensor
) -> None:
    """Rows are the senders (``owner`` 0) or the receivers. The first tensor is the senders'."""
    *batch, senders, width = tensors[0].shape
    if edge_index.shape[:-1] != (2,):
        raise ValueError("Expected an 'edge_index' of shape [2, num_edges]")
    order = edge_order(edge_index, owner, (senders, receivers))
    rows, work = math.prod(batch) * order.graph[0], math.prod(batch) * edge_index.size(1) * width
    _launch(emit, tensors, count_chunks(_WORK_PER_ELEMENT * work, rows), rows, order.graph)
