"""Planning the sweeps that a set of derivatives takes, and running them on tensors."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..forms import EdgeProduct, Form, Index, MixedProduct, Mixing
from ..jit import available_threads
from ..staged import partials_in_stages, share_out
from .compiler import load_kernel
from .dense import TILE
from .frame import Header
from .machine import round_up
from .memory import allocate
from .order import check_range, edge_order
from .programs import ENDS, dense_stage
from .threads import run

# Multiply-adds that are worth waking a thread for.
_CHUNK_WORK = 400_000
_MOST_CHUNKS = 64


def partials(
    form: Form,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    edge_index: Tensor | None,
    lookup: Tensor | None,
) -> list[Tensor]:
    on_edges = any(form.operands[i].index is Index.EDGE for i in wanted)
    if on_edges and tensors[0].dim() > 2:
        return _sample_by_sample(form, wanted, tensors, edge_index, lookup)
    if isinstance(form, MixedProduct) and any(form.operands[i].scalar for i in wanted):
        return partials_in_stages(partials, form, wanted, tensors, edge_index, lookup)
    results: dict[int, Tensor] = {}
    for sweep in _plan(form, wanted, tensors[0].dtype):
        results |= sweep.run(tensors, edge_index, lookup)
    return [results[i] for i in wanted]


def _sample_by_sample(
    form: Form,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    edge_index: Tensor | None,
    lookup: Tensor | None,
) -> list[Tensor]:
    """Samples share their edges, so only one at a time may write an edge's gradient."""
    on_nodes = [operand.index.is_node for operand in form.operands]
    results = [tensors[i].new_zeros(tensors[i].shape) for i in wanted]
    for n in range(len(tensors[0])):
        sample = [t[n] if node else t for t, node in zip(tensors, on_nodes, strict=True)]
        found = partials(form, wanted, sample, edge_index, lookup)
        for i, result, part in zip(wanted, results, found, strict=True):
            (result[n] if on_nodes[i] else result).add_(part)
    return results


@cache
def _plan(form: Form, wanted: tuple[int, ...], dtype: torch.dtype) -> list["_Sweep"]:
    ends = [operand.index for operand in form.operands]
    if not isinstance(form, EdgeProduct):
        ends[:2] = ENDS
    shares = share_out(ends, wanted)
    return [_Sweep(form, owner, share, dtype) for owner, share in shares.items()]


def _work(form: Form) -> tuple[int, int]:
    """Multiply-adds for each edge, and for each node."""
    if isinstance(form, EdgeProduct):
        terms = sum(path.channels * sum(map(len, path.factors)) for path in form.paths)
        return terms, sum(operand.width for operand in form.operands if operand.index.is_node) * 4
    if isinstance(form, Mixing):
        blocks = [form.blocks[link.block] for link in form.links]
        return 0, sum(block.rows * block.columns for block in blocks)
    assert isinstance(form, MixedProduct)
    product, mixing = form.stages[1]
    return _work(product)[0], _work(mixing)[1]


class _Sweep:
    def __init__(self, form: Form, owner: int, wanted: tuple[int, ...], dtype: torch.dtype) -> None:
        self.operands, self.owner, self.wanted, self.dtype = form.operands, owner, wanted, dtype
        self.kernel = load_kernel(form, owner, wanted, dtype.itemsize)
        self.edge_work, self.node_work = _work(form)
        indices = [operand.index for operand in form.operands]
        self.ends = [indices.index(end) for end in ENDS if end in indices]
        self.tables = [i for i in wanted if indices[i].is_table]
        self.lookups = [i for i, index in enumerate(indices) if index is Index.LOOKUP]
        self.dense = None
        if isinstance(form, Mixing | MixedProduct):
            self.dense = dense_stage(form, owner, dtype.itemsize)
            self.packing, self.unpacking = (
                (torch.from_numpy(places), torch.from_numpy(scales).to(dtype))
                for places, scales in (self.dense.packing(), self.dense.unpacking())
            )

    def run(
        self, tensors: Sequence[Tensor], edge_index: Tensor | None, lookup: Tensor | None
    ) -> dict[int, Tensor]:
        inputs = [t if self.wanted == (i,) else t.contiguous() for i, t in enumerate(tensors)]
        sum_sizes = {i: round_up(tensors[i].numel(), 16) for i in self.tables}
        if self.dense is not None:
            sum_sizes = dict.fromkeys(self.tables, self.dense.sum_size)
            if self.owner in self.wanted:
                inputs[-1] = inputs[-1].index_select(0, self.packing[0]).mul_(self.packing[1])

        owners = tensors[self.ends[self.owner] if len(self.ends) == 2 else self.ends[0]]
        rows = edges = owners.shape[:-1].numel()
        graph = 0, 0, 0, 0, 0
        if len(self.ends) == 2:
            assert edge_index is not None
            sizes = tensors[self.ends[0]].size(-2), tensors[self.ends[1]].size(-2)
            order = edge_order(edge_index, self.owner, sizes)
            graph = sizes[self.owner], sizes[1 - self.owner], *order[1:]
            edges = edge_index.size(1) * owners.shape[:-2].numel()
        if lookup is not None:
            lookup = lookup.contiguous()
            for i in self.lookups:
                limit = len(tensors[i]) - self.operands[i].span + 1
                check_range("lookup", lookup.numpy(), limit)

        work = edges * self.edge_work + rows * self.node_work
        chunks = self._count_chunks(rows, work, sum(sum_sizes.values()))
        workers = min(available_threads(), chunks)
        outputs = {
            i: allocate((chunks, sum_sizes[i]) if i in sum_sizes else tensors[i].shape, self.dtype)
            for i in self.wanted
        }
        scratch = allocate((workers, self.kernel.scratch_size), self.dtype)
        knots = 0 if lookup is None else lookup.data_ptr()
        arguments = [
            *Header(0, chunks, rows, *graph, knots, scratch.data_ptr(), self.kernel.scratch_size)
        ]
        for i, tensor in enumerate(inputs):
            output = outputs[i].data_ptr() if i in outputs else 0
            arguments += tensor.data_ptr(), output, sum_sizes.get(i, 0)
        run(self.kernel.address, arguments, workers)

        for i in self.tables:
            # NumPy adds the chunks in order, whatever the number of threads.
            total = torch.from_numpy(np.add.reduce(outputs[i].numpy(), axis=0))
            if self.dense is None:
                outputs[i] = total[: tensors[i].numel()].view(tensors[i].shape).clone()
            else:
                outputs[i] = total.index_select(0, self.unpacking[0]).mul_(self.unpacking[1])
        return outputs

    def _count_chunks(self, rows: int, work: int, sum_size: int) -> int:
        """A power of two that depends on the problem alone, and so do the results' last bits."""
        most = min(work // _CHUNK_WORK, rows // (4 if self.dense is None else TILE // 2))
        if sum_size:  # clearing and adding a chunk's sums must stay a small part of its work
            most = min(most, max(work // (sum_size * (1000 if self.dense is None else 4000)), 2))
        if self.dense is not None:
            most = min(most, max(rows // (2 * TILE), 2))
        return 1 << (min(max(most, 1), _MOST_CHUNKS).bit_length() - 1)
