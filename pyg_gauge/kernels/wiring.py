"""The index tensors of a call, and the shapes that they demand of its operands."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .forms import ENDS, Form, Index

_REALS = torch.float32, torch.float64
_NAMED_BY = (Index.LOOKUP, Index.EDGE), (Index.SPECIES, Index.RECEIVER)


class Wiring(NamedTuple):
    """Which rows of its operands a form reads together. A form needs only those that it names."""

    edge_index: Tensor | None = None  # [2, edges]: senders, then receivers
    lookup: Tensor | None = None  # [edges]
    species: Tensor | None = None  # [receivers]

    def table_rows(self, index: Index) -> Tensor:
        """The row of a lookup or species table that each edge or receiver names."""
        rows = self.lookup if index is Index.LOOKUP else self.species
        if rows is None or rows.dtype != torch.long or rows.dim() != 1:
            raise ValueError(f"This form needs an int64 '{index}' of one dimension")
        return rows

    def edges(self) -> Tensor:
        edges = self.edge_index
        if edges is None or edges.shape[:-1] != (2,) or edges.dtype != torch.long:
            raise ValueError("This form needs an int64 'edge_index' of shape [2, num_edges]")
        return edges


class Shuffle(NamedTuple):
    """How each edge permutes the components of the regular fields in its message."""

    columns: Tensor  # [fields, dim]: the column of each component of each regular field
    # [kinds, dim, 2]: the first and the last of the components whose mean each one becomes. They
    # are the same, except at a corner.
    sources: Tensor
    kinds: Tensor  # [edges]; kind 0 must be the identity


def node_counts(form: Form, tensors: Sequence[Tensor]) -> tuple[int | None, int | None]:
    """The numbers of senders and of receivers in a graph, where the form has such an operand."""
    senders, receivers = (
        tensors[form.indices.index(end)].size(-2) if end in form.indices else None for end in ENDS
    )
    return senders, receivers


def batch_shape(form: Form, tensors: Sequence[Tensor | None]) -> torch.Size:
    """The dimensions before the nodes or edges, over which one graph is shared."""
    for index, tensor in zip(form.indices, tensors, strict=True):
        if tensor is not None and not index.is_table and tensor.dim() > 2:
            return tensor.shape[:-2]
    return torch.Size()


def missing_rows(
    form: Form, missing: int, tensors: Sequence[Tensor | None], wiring: Wiring, count: int | None
) -> Sequence[int]:
    """The shape of an operand before its width, as the other operands and ``count`` imply."""
    index = form.indices[missing]
    if index.is_table:
        if not index.is_looked_up:
            return ()
        if count is None:
            raise ValueError(f"Give the number of rows of '{form.operands[missing].name}'")
        return (count,)
    given = [(i, t) for i, t in zip(form.indices, tensors, strict=True) if t is not None]
    for other, tensor in given:
        if other is index:
            return tensor.shape[:-1]
    if index is Index.EDGE:
        count = (wiring.edges() if form.needs_graph else wiring.table_rows(Index.LOOKUP)).size(-1)
    elif count is None:  # a square graph
        nodes = [tensor.size(-2) for other, tensor in given if other.is_node and tensor.dim() > 1]
        if not nodes:
            raise ValueError("No operand tells the number of nodes: give 'receivers'")
        count = nodes[0]
    return *batch_shape(form, tensors), count


def check_arguments(form: Form, tensors: Sequence[Tensor], wiring: Wiring) -> None:
    """Refuse any shape that would let a kernel stray outside a tensor."""
    dtype, device, needs_graph = tensors[0].dtype, tensors[0].device, form.needs_graph
    batch, edges = (
        (batch_shape(form, tensors), wiring.edges().shape[1:]) if needs_graph else ((), ())
    )
    rows: dict[Index, Sequence[int]] = {}  # the shape before the width, for each kind of row
    for operand, tensor in zip(form.operands, tensors, strict=True):
        index, shape = operand.index, tensor.shape
        if tensor.dtype != dtype or tensor.device != device:
            raise TypeError(
                f"'{operand.name}' is {tensor.dtype} on {tensor.device}, "
                f"but '{form.operands[0].name}' is {dtype} on {device}. "
                "Move the layer or its input with .to()."
            )
        expected: Sequence[int]
        if index.is_table:
            expected = (shape[:1] or (1,)) if index.is_looked_up else ()
        elif not needs_graph:
            expected = rows.setdefault(index, shape[:-1])
        elif index.is_node:
            expected = rows.setdefault(index, (*batch, *(shape[-2:-1] or (1,))))
        else:  # all samples may share the rows of the edges
            expected = (*batch, *edges) if len(shape) > 2 else edges
        if shape != (*expected, operand.width):
            raise ValueError(
                f"Expected '{operand.name}' of shape {[*expected, operand.width]}, "
                f"got {list(shape)}"
            )
    if dtype not in _REALS:
        raise TypeError(f"Expected floating-point features, got {dtype}")
    if needs_graph or form.looks_up:
        _check_wiring(form, wiring, device, {Index.EDGE: edges} | rows)


def _check_wiring(
    form: Form, wiring: Wiring, device: torch.device, rows: dict[Index, Sequence[int]]
) -> None:
    for name, indices in zip(wiring._fields, wiring, strict=True):
        if indices is not None and indices.device != device:
            raise TypeError(f"'{name}' is on {indices.device}, but features are on {device}")
    for table, owner in _NAMED_BY:
        if table in form.indices and wiring.table_rows(table).shape != tuple(rows[owner][-1:]):
            raise ValueError(f"Expected one entry of '{table}' for each {owner}")


def out_of_range(name: str, index: Tensor, size: int) -> IndexError:
    """The error for a 1-D ``index`` that has an entry outside ``range(size)``."""
    position = int(((index < 0) | (index >= size)).int().argmax())
    place = "node" if name == "species" else "edge"
    return IndexError(
        f"'{name}' holds {int(index[position])} at {place} {position}, "
        f"outside the valid range [0, {size})"
    )
