"""Every form in plain torch operations, for devices and dtypes that have no kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .calculus import differentiate, product, total
from .forms import (
    EdgeProduct,
    Form,
    Index,
    MixedProduct,
    Mixing,
    Operand,
    Polynomial,
    Slot,
    block_offsets,
)
from .staged import partials_in_stages


def partials(
    form: Form,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    edge_index: Tensor | None,
    lookup: Tensor | None,
) -> list[Tensor]:
    if isinstance(form, MixedProduct):
        return partials_in_stages(partials, form, wanted, tensors, edge_index, lookup)
    with torch.autocast(tensors[0].device.type, enabled=False):
        if isinstance(form, Mixing):
            return _mixing_partials(form, wanted, tensors)
        assert isinstance(form, EdgeProduct)
        return _product_partials(form, wanted, tensors, edge_index, lookup)


def _unpack(operand: Operand, rows: Tensor) -> list[Tensor]:
    """Each segment as ``[..., dim, channels]``."""
    parts = []
    for segment, start in zip(operand.segments, operand.offsets, strict=False):
        part = rows.narrow(-1, start, segment.width)
        if segment.interleaved:
            part = part.unflatten(-1, (segment.channels, segment.dim)).mT
        else:
            part = part.unflatten(-1, (segment.dim, segment.channels))
        parts.append(part if segment.basis is None else part.new_tensor(segment.basis) @ part)
    return parts


def _pack(operand: Operand, parts: list[Tensor]) -> Tensor:
    """The transpose of :func:`_unpack`."""
    flat = []
    for segment, part in zip(operand.segments, parts, strict=True):
        if segment.basis is not None:
            part = part.new_tensor(segment.basis).T @ part
        flat.append((part.mT if segment.interleaved else part).flatten(-2))
    return torch.cat(flat, dim=-1)


def _zeros(operand: Operand, rows: Tensor) -> list[Tensor]:
    return [rows.new_zeros(*rows.shape[:-1], s.dim, s.channels) for s in operand.segments]


def _component(parts: list[Tensor], slot: Slot) -> Tensor:
    return parts[slot.segment][..., slot.component, :]


def _product_partials(
    form: EdgeProduct,
    wanted: tuple[int, ...],
    tensors: Sequence[Tensor],
    edge_index: Tensor | None,
    lookup: Tensor | None,
) -> list[Tensor]:
    indices: dict[int, Tensor] = {}
    for i, operand in enumerate(form.operands):
        if operand.index.is_node and edge_index is not None:
            indices[i] = edge_index[int(operand.index is Index.RECEIVER)]
        elif operand.index is Index.LOOKUP and lookup is not None:
            indices[i] = (lookup[:, None] + torch.arange(operand.span).to(lookup)).flatten()
    rows = list(tensors)
    for i, index in indices.items():
        gathered = tensors[i].index_select(-2, index)
        rows[i] = gathered.unflatten(-2, (-1, form.operands[i].span)).flatten(-2)
    parts = [_unpack(operand, row) for operand, row in zip(form.operands, rows, strict=True)]
    sums = {i: _zeros(form.operands[i], rows[i]) for i in wanted}
    edges = torch.broadcast_shapes(*(row.shape[:-1] for row in rows))

    def read(slot: Slot) -> Tensor:
        return _component(parts[slot.operand], slot)

    def weigh(polynomial: Polynomial) -> Tensor:
        return total(product([c, *map(read, slots)]) for c, slots in polynomial)

    for path in form.paths:
        for slot, addends in differentiate(path, form.operands, wanted, read, weigh):
            target = _component(sums[slot.operand], slot)
            target += total(addends).expand(*edges, path.channels).sum_to_size(target.shape)

    results = []
    for i in wanted:
        operand = form.operands[i]
        result = _pack(operand, sums[i])
        if i in indices:
            result = result.unflatten(-1, (operand.span, operand.width)).flatten(-3, -2)
            result = result.new_zeros(tensors[i].shape).index_add_(-2, indices[i], result)
        results.append(result)
    return results


def _mixing_partials(
    form: Mixing, wanted: tuple[int, ...], tensors: Sequence[Tensor]
) -> list[Tensor]:
    def matrices(flat: Tensor) -> list[Tensor]:
        return [
            flat.narrow(0, start, block.rows * block.columns).view(block.rows, block.columns)
            for block, start in zip(form.blocks, block_offsets(form.blocks), strict=False)
        ]

    count = tensors[0].shape[:-1].numel()
    rows = [tensors[side].reshape(count, form.operands[side].width) for side in (0, 1)]
    parts = [_unpack(form.operands[side], rows[side]) for side in (0, 1)]
    weights = matrices(tensors[2].contiguous())
    results = []
    for i in wanted:
        flat = tensors[2].new_zeros(tensors[2].shape)
        sums = matrices(flat) if i == 2 else _zeros(form.operands[i], rows[i])
        for block, slots, sign in form.links:
            left, right = (_component(parts[slot.operand], slot) for slot in slots)
            scale = sign * form.blocks[block].scale
            if i == 0:
                _component(sums, slots[0]).addmm_(right, weights[block].T, alpha=scale)
            elif i == 1:
                _component(sums, slots[1]).addmm_(left, weights[block], alpha=scale)
            else:
                sums[block].addmm_(left.T, right, alpha=scale)
        results.append(flat if i == 2 else _pack(form.operands[i], sums).view(tensors[i].shape))
    return results
