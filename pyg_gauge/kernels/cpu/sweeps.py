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
from .sparse import INDEX_PLACES

# Clearing and adding a chunk's copy of a table must stay a small part of the chunk's work.
_SPARSE_WORK_PER_SUM, _DENSE_WORK_PER_SUM = 500, 4000
_FEWEST_ROWS = 4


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
        self.own_operand = form.indices.index(ENDS[owner] if form.needs_graph else Index.RECEIVER)
        self.work, self.read = (
            form.work,
            [i for i in range(len(form.operands)) if form.reads(i, wanted)],
        )
        self.tables = [i for i in wanted if form.indices[i].is_table]
        self.looked_up = {
            index: [i for i, each in enumerate(form.indices) if each is index]
            for index in (Index.LOOKUP, Index.SPECIES)
            if index in form.indices
        }
        self.by_species = isinstance(form, Mixing) and Index.SPECIES in form.indices
        self.dense = None
        if isinstance(form, Mixing | MixedProduct):
            self.dense = dense_stage(form, owner, dtype.itemsize)
            self.read = [i for i in self.read if i != len(form.operands) - 1]  # that is packed
            if owner in wanted:
                name = "packing", self.dense.form.key, owner, dtype.itemsize
                self.packing = load_kernel(name, self.dense.emit_packing)

    def run(self, tensors: Sequence[Tensor], wiring: Wiring) -> dict[int, Tensor]:
        inputs: list[Tensor | None] = [None] * len(tensors)
        outputs, results = inputs.copy(), {}
        for i in self.read:
            inputs[i] = as_rows(tensors[i])
        if self.dense is not None and self.owner in self.wanted:
            inputs[-1] = self._pack(tensors[-1])
        for i in self.wanted:
            results[i] = allocate(tensors[i].shape, self.dtype)
            outputs[i] = as_rows(results[i])

        rows, work, sizes, order = self._survey(tensors, wiring)
        indices = [order, None, None]
        for index, tables in self.looked_up.items():
            limit = min(tensors[i].size(0) - self.form.operands[i].span + 1 for i in tables)
            indices[INDEX_PLACES[index]] = in_range(index, wiring.table_rows(index), limit)
            for i in set(tables).intersection(self.read):  # a span runs on into the next row
                inputs[i] = tensors[i].contiguous()
        table_rows = [tensors[i].shape[:-1].numel() for i in self.tables]
        header = Header(rows, work, *self._chunk_sizes(table_rows), *sizes)
        launch(Call(self.kernel, header, indices, inputs, outputs, table_rows))
        return results

    def _pack(self, weight: Tensor) -> Tensor:
        assert self.dense is not None
        rows = weight.shape[:-1].numel()
        packed = allocate((rows, self.dense.packed_size), self.dtype)
        header = Header(rows, weight.numel(), CHUNK_WORK)
        launch(Call(self.packing, header, (), [as_rows(weight)], [packed]))
        return packed

    def _survey(
        self, tensors: Sequence[Tensor], wiring: Wiring
    ) -> tuple[int, int, tuple[int, int, int], Tensor | None]:
        """The header's rows, work, and owners, others and edges, and the order of those edges."""
        (per_edge, per_node), nodes = self.work, tensors[self.own_operand].shape[:-1]
        rows = nodes.numel()
        if self.form.needs_graph:
            edge_index, counts = wiring.edges(), node_counts(self.form, tensors)
            edges, order = edge_index.size(1), edge_order(edge_index, self.owner, counts)
            work = nodes[:-1].numel() * edges * per_edge + rows * per_node
            return rows, work, (nodes[-1], counts[1 - self.owner] or 0, edges), order
        work = rows * (per_edge + per_node)
        if not self.by_species:
            return rows, work, (rows, 0, 0), None
        # The rows of a tile share their weights, so each species owns its rows as if edges.
        species, count = wiring.table_rows(Index.SPECIES), len(tensors[WEIGHT])
        return rows, work, (count, 0, rows), group_by("species", species, species, count, count)

    def _chunk_sizes(self, table_rows: list[int]) -> tuple[int, int, int]:
        """The header's least work and rows in a chunk, and the size of a chunk's sums."""
        operands = self.form.operands
        if self.dense is None:
            sums, line = 0, CACHE_LINE // self.dtype.itemsize
            for i, rows in zip(self.tables, table_rows, strict=True):
                sums += rows * round_up(operands[i].width, line)
            return CHUNK_WORK + _SPARSE_WORK_PER_SUM * sums, _FEWEST_ROWS, sums
        # Whole tiles, and sums that take little memory beside the rows
        sums = sum(table_rows) * self.dense.sum_size
        rows = max(2 * TILE, 16 * sums // max(operands[self.owner].width, 1))
        return CHUNK_WORK + _DENSE_WORK_PER_SUM * sums, rows, sums
