"""Planning the sweeps that a set of derivatives takes, and running them on tensors."""

from collections.abc import Sequence
from functools import cache, partial

import torch
from torch import Tensor

from ..forms import ENDS, WEIGHT, EdgeProduct, Form, Index, MixedProduct, Mixing
from ..memory import allocate
from ..splitting import cheaper_end, partials_in_stages, share_out
from ..wiring import Wiring, node_counts
from .compiler import load_kernel
from .dense import TILE
from .frame import Header
from .machine import CACHE_LINE, round_up
from .order import edge_order, group_by, in_range
from .programs import build, dense_stage
from .runtime import CHUNK_WORK, Call, as_rows, launch

# Clearing and adding a chunk's copy of a table must stay a small part of the chunk's work.
_SPARSE_WORK_PER_SUM, _DENSE_WORK_PER_SUM = 500, 4000


def partials(
    form: Form, wanted: tuple[int, ...], tensors: Sequence[Tensor], wiring: Wiring
) -> list[Tensor]:
    results: dict[int, Tensor] = {}
    cheaper, fused = None, wanted
    if isinstance(form, MixedProduct):
        # A tile's sums are taken at the end that is written, so they suit no other derivative.
        cheaper = cheaper_end(form, tensors, wiring)
        staged = tuple(i for i in wanted if form.operands[i].scalar or cheaper == 1 - i)
        if staged:
            found = partials_in_stages(partials, form, staged, tensors, wiring)
            results = dict(zip(staged, found, strict=True))
            fused = tuple(i for i in wanted if i not in staged)
    for sweep in _plan(form, fused, tensors[0].dtype, cheaper) if fused else ():
        results |= sweep.run(tensors, wiring)
    return [results[i] for i in wanted]


@cache
def _plan(
    form: Form, wanted: tuple[int, ...], dtype: torch.dtype, default: int | None
) -> list["_Sweep"]:
    # A mixing writes one side at a time, as if its sides were the ends of an edge.
    indices = form.indices if isinstance(form, EdgeProduct) else (*ENDS, *form.indices[len(ENDS) :])
    shares = share_out(indices, wanted, default)
    return [_Sweep(form, owner, share, dtype) for owner, share in shares.items()]


class _Sweep:
    """One pass over the nodes at the end ``owner``, which gives the ``wanted`` derivatives."""

    def __init__(self, form: Form, owner: int, wanted: tuple[int, ...], dtype: torch.dtype) -> None:
        self.form, self.owner, self.wanted, self.dtype = form, owner, wanted, dtype
        details = owner, wanted, dtype.itemsize
        self.kernel = load_kernel((form.key, *details), partial(build, form, *details))
        self.own_operand = form.indices.index(ENDS[owner]) if form.needs_graph else None
        self.read = [form.reads(i, wanted) for i in range(len(form.operands))]
        self.tables = [i for i in wanted if form.indices[i].is_table]
        self.looked_up = [
            [i for i, index in enumerate(form.indices) if index is kind]
            for kind in (Index.LOOKUP, Index.SPECIES)
        ]
        self.dense = None
        if isinstance(form, Mixing | MixedProduct):
            self.dense = dense_stage(form, owner, dtype.itemsize)
            if owner in wanted:
                name = "packing", self.dense.form.key, owner, dtype.itemsize
                self.packing = load_kernel(name, self.dense.emit_packing)

    def run(self, tensors: Sequence[Tensor], wiring: Wiring) -> dict[int, Tensor]:
        form, dense = self.form, self.dense
        inputs = [
            None if not is_read else as_rows(tensor.contiguous() if index.is_table else tensor)
            for tensor, index, is_read in zip(tensors, form.indices, self.read, strict=True)
        ]
        if dense is not None:
            inputs[-1] = self._pack(tensors[-1]) if self.owner in self.wanted else None
        results = {i: allocate(tensors[i].shape, self.dtype) for i in self.wanted}
        outputs = [as_rows(results[i]) if i in results else None for i in range(len(tensors))]

        table_rows = [tensors[i].shape[:-1].numel() for i in self.tables]
        header, order = self._survey(tensors, wiring)
        lookups = map(partial(self._checked, tensors, wiring), self.looked_up)
        header = self._with_chunk_sizes(header, table_rows)
        launch(Call(self.kernel, header, [order, *lookups], inputs, outputs, table_rows))
        return results

    def _pack(self, weight: Tensor) -> Tensor:
        assert self.dense is not None
        weight = as_rows(weight)
        packed = allocate((len(weight), self.dense.packed_size), self.dtype)
        header = Header(len(weight), weight.numel(), CHUNK_WORK)
        launch(Call(self.packing, header, inputs=[weight], outputs=[packed]))
        return packed

    def _survey(self, tensors: Sequence[Tensor], wiring: Wiring) -> tuple[Header, Tensor | None]:
        """How much there is to do, and the order to do it in."""
        form, (per_edge, per_node) = self.form, self.form.work
        if self.own_operand is not None:
            edge_index, counts = wiring.edges(), node_counts(form, tensors)
            *batch, owners, _ = tensors[self.own_operand].shape
            samples, edges = torch.Size(batch).numel(), edge_index.size(1)
            work = samples * (edges * per_edge + owners * per_node)
            others = counts[1 - self.owner] or 0
            header = Header(samples * owners, work, owners=owners, others=others, edges=edges)
            return header, edge_order(edge_index, self.owner, counts)
        rows = tensors[form.indices.index(Index.RECEIVER)].shape[:-1].numel()
        header = Header(rows, rows * (per_edge + per_node), owners=rows)
        if not (isinstance(form, Mixing) and Index.SPECIES in form.indices):
            return header, None
        # The rows of a tile share their weights, so each species owns its rows as if edges.
        species, count = wiring.table_rows(Index.SPECIES), len(tensors[WEIGHT])
        order = group_by("species", species, species, count, count)
        return header._replace(owners=count, edges=rows), order

    def _checked(
        self, tensors: Sequence[Tensor], wiring: Wiring, tables: list[int]
    ) -> Tensor | None:
        if not tables:
            return None
        index = self.form.indices[tables[0]]
        limit = min(len(tensors[i]) - self.form.operands[i].span + 1 for i in tables)
        return in_range(index.value, wiring.table_rows(index), limit)

    def _with_chunk_sizes(self, header: Header, table_rows: list[int]) -> Header:
        operands, line = self.form.operands, CACHE_LINE // self.dtype.itemsize
        if self.dense is None:
            widths = [round_up(operands[i].width, line) for i in self.tables]
            sums = sum(rows * width for rows, width in zip(table_rows, widths, strict=True))
            chunk_work, chunk_rows = CHUNK_WORK + _SPARSE_WORK_PER_SUM * sums, 4
        else:  # whole tiles, and sums that take little memory beside the rows
            sums = sum(table_rows) * self.dense.sum_size
            chunk_work = CHUNK_WORK + _DENSE_WORK_PER_SUM * sums
            chunk_rows = max(2 * TILE, 16 * sums // max(operands[self.owner].width, 1))
        return Header(*header[:2], chunk_work, chunk_rows, sums, *header[5:])
