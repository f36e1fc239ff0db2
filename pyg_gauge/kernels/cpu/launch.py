"""Planning the sweeps that a set of derivatives takes, and running them on tensors."""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from ..forms import ENDS, EdgeProduct, Form, Index, MixedProduct, Mixing
from ..jit import jit
from ..staged import (
    cheaper_end,
    partials_in_stages,
    sample_by_sample,
    share_out,
    shares_edge_outputs,
)
from .compiler import load_kernel
from .dense import TILE
from .machine import round_up
from .memory import allocate
from .order import check_range, edge_order
from .programs import build, dense_stage
from .threads import NO_GRAPH, count_chunks, run


def partials(
    form: Form,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    edge_index: Tensor | None,
    lookup: Tensor | None,
) -> list[Tensor]:
    if shares_edge_outputs(form, wanted, tensors):
        return sample_by_sample(partials, form, wanted, tensors, edge_index, lookup)
    results: dict[int, Tensor] = {}
    cheaper, fused = None, wanted
    if isinstance(form, MixedProduct):
        # A tile's sums are gathered at the end that is written, so they suit no other derivative.
        cheaper = cheaper_end(form, tensors, edge_index)
        staged = tuple(i for i in wanted if form.operands[i].scalar or cheaper == 1 - i)
        if staged:
            found = partials_in_stages(partials, form, staged, tensors, edge_index, lookup)
            results = dict(zip(staged, found, strict=True))
            fused = tuple(i for i in wanted if i not in staged)
    for sweep in _plan(form, fused, tensors[0].dtype, cheaper) if fused else ():
        results |= sweep.run(tensors, edge_index, lookup)
    return [results[i] for i in wanted]


@cache
def _plan(
    form: Form, wanted: tuple[int, ...], dtype: torch.dtype, default: int | None
) -> list["_Sweep"]:
    ends = [operand.index for operand in form.operands]
    if not isinstance(form, EdgeProduct):
        ends[:2] = ENDS
    shares = share_out(ends, wanted, default)
    return [_Sweep(form, owner, share, dtype) for owner, share in shares.items()]


@jit
def _add_rows(rows: np.ndarray, count: int) -> np.ndarray:
    """The first ``count`` columns, summed in order whatever the number of threads."""
    total = rows[0, :count].copy()
    for row in rows[1:]:
        for i in range(count):
            total[i] += row[i]
    return total


@jit
def _gather(rows: np.ndarray, places: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """``rows.sum(0)[places] * scales``, on a cache line of its own."""
    total = rows[0] if len(rows) == 1 else _add_rows(rows, rows.shape[1])
    memory = np.empty(len(places) + 16, rows.dtype)
    start = np.int64(64 - memory.ctypes.data % 64) // rows.itemsize
    result = memory[start : start + len(places)]
    for i in range(len(places)):
        result[i] = total[places[i]] * scales[i]
    return result


class _Sweep:
    def __init__(self, form: Form, owner: int, wanted: tuple[int, ...], dtype: torch.dtype) -> None:
        self.operands, self.owner, self.wanted, self.dtype = form.operands, owner, wanted, dtype
        details = owner, wanted, dtype.itemsize
        self.kernel = load_kernel((form.key, *details), partial(build, form, *details))
        self.edge_work, self.node_work = form.work
        indices = [operand.index for operand in form.operands]
        self.ends = [indices.index(end) for end in ENDS if end in indices]
        self.tables = [i for i in wanted if indices[i].is_table]
        self.lookups = [i for i, index in enumerate(indices) if index is Index.LOOKUP]
        self.dense = None
        if isinstance(form, Mixing | MixedProduct):
            self.dense = dense_stage(form, owner, dtype.itemsize)
            self.packing, self.unpacking = self.dense.packing(), self.dense.unpacking()

    def run(
        self, tensors: Sequence[Tensor], edge_index: Tensor | None, lookup: Tensor | None
    ) -> dict[int, Tensor]:
        wanted, dtype, dense = self.wanted, self.dtype, self.dense
        inputs = [t if wanted == (i,) else t.contiguous() for i, t in enumerate(tensors)]
        addresses = [tensor.data_ptr() for tensor in inputs]
        if dense is not None and self.owner in wanted:
            packed = _gather(inputs[-1].detach().numpy()[None], *self.packing)
            addresses[-1] = packed.ctypes.data

        shapes = [tensors[i].shape for i in self.ends]
        graph: Sequence[int]
        if len(shapes) == 1:
            graph, rows = NO_GRAPH, math.prod(shapes[0][:-1])
            work = rows * (self.edge_work + self.node_work)
        else:
            assert edge_index is not None
            sizes, samples = (shapes[0][-2], shapes[1][-2]), math.prod(shapes[0][:-2])
            order = edge_order(edge_index, self.owner, sizes)
            graph = order.graph
            rows = samples * graph[0]
            work = samples * edge_index.size(1) * self.edge_work + rows * self.node_work
        knots = 0
        for i in self.lookups:
            assert lookup is not None
            lookup = lookup.contiguous()
            check_range("lookup", lookup.numpy(), len(tensors[i]) - self.operands[i].span + 1)
            knots = lookup.data_ptr()

        sum_sizes = [0] * len(tensors)
        for i in self.tables:
            sum_sizes[i] = round_up(tensors[i].numel(), 16) if dense is None else dense.sum_size
        chunks = self._count_chunks(rows, work, sum(sum_sizes))
        arguments: list[int] = []
        outputs = {}
        for i, address in enumerate(addresses):
            if i in wanted:
                shape = (chunks, sum_sizes[i]) if i in self.tables else tensors[i].shape
                outputs[i] = allocate(shape, dtype)
            arguments += address, outputs[i].data_ptr() if i in wanted else 0, sum_sizes[i]
        run(self.kernel, chunks, rows, graph, knots, arguments)

        for i in self.tables:
            if dense is None:
                total = _add_rows(outputs[i].numpy(), tensors[i].numel()).reshape(tensors[i].shape)
            else:
                total = _gather(outputs[i].numpy(), *self.unpacking)
            outputs[i] = torch.from_numpy(total)
        return outputs

    def _count_chunks(self, rows: int, work: int, sum_size: int) -> int:
        most = rows // (4 if self.dense is None else TILE // 2)
        if sum_size:  # clearing and adding a chunk's sums must stay a small part of its work
            most = min(most, max(work // (sum_size * (500 if self.dense is None else 4000)), 2))
        if self.dense is not None:  # whole tiles, and sums that take little memory beside the rows
            rows_per_chunk = max(2 * TILE, 16 * sum_size // self.operands[self.owner].width)
            most = min(most, max(rows // rows_per_chunk, 2))
        return count_chunks(work, most)
