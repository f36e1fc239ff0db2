"""Every op in plain torch operations, for devices that have no kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .forms import (
    ENDS,
    LEFT,
    RIGHT,
    WEIGHT,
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
from .forms.calculus import Arithmetic, differentiate, product, total
from .indices import in_range
from .splitting import partials_in_stages
from .wiring import Shuffle, Wiring


def partials(
    form: Form, wanted: tuple[int, ...], tensors: Sequence[Tensor], wiring: Wiring
) -> list[Tensor]:
    """The derivatives of ``form`` by the ``wanted`` operands, each shaped like its operand."""
    if isinstance(form, MixedProduct):
        return partials_in_stages(partials, form, wanted, tensors, wiring)
    with torch.autocast(tensors[0].device.type, enabled=False):
        if isinstance(form, Mixing):
            return _mixing_partials(form, wanted, tensors, wiring)
        assert isinstance(form, EdgeProduct)
        return _product_partials(form, wanted, tensors, wiring)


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


def _pack(operand: Operand, parts: list[Tensor], rows: Tensor) -> Tensor:
    """The transpose of :func:`_unpack`."""
    flat = []
    for segment, part in zip(operand.segments, parts, strict=True):
        if segment.basis is not None:
            part = part.new_tensor(segment.basis).T @ part
        flat.append((part.mT if segment.interleaved else part).flatten(-2))
    return torch.cat(flat, dim=-1) if flat else rows.new_empty(*rows.shape[:-1], 0)


def _zeros(operand: Operand, rows: Tensor) -> list[Tensor]:
    return [rows.new_zeros(*rows.shape[:-1], s.dim, s.channels) for s in operand.segments]


def _component(parts: list[Tensor], slot: Slot) -> Tensor:
    return parts[slot.segment][..., slot.component, :]


def _selection(form: Form, i: int, tensor: Tensor, wiring: Wiring) -> Tensor | None:
    """The rows of an operand that the edges read, ``[edges, span]``, unless they are in order."""
    index, span = form.indices[i], form.operands[i].span
    if index.is_node and form.needs_graph:
        return in_range("edge_index", wiring.edges()[ENDS.index(index)], tensor.size(-2))[:, None]
    if not index.is_looked_up:
        return None
    first = in_range(index.value, wiring.table_rows(index), len(tensor) - span + 1)
    if index is Index.SPECIES and form.needs_graph:
        first = first[in_range("edge_index", wiring.edges()[1], len(first))]
    return first[:, None] + torch.arange(span, device=first.device)


def _product_partials(
    form: EdgeProduct, wanted: tuple[int, ...], tensors: Sequence[Tensor], wiring: Wiring
) -> list[Tensor]:
    selections = [_selection(form, i, tensor, wiring) for i, tensor in enumerate(tensors)]
    rows = []
    for index, tensor, selection in zip(form.indices, tensors, selections, strict=True):
        if selection is not None:
            tensor = tensor[..., selection, :].flatten(-2)
        elif index.is_node:
            tensor = tensor.reshape(tensor.shape[:-1].numel(), tensor.size(-1))
        rows.append(tensor)
    parts = [_unpack(operand, row) for operand, row in zip(form.operands, rows, strict=True)]
    sums = {i: _zeros(form.operands[i], rows[i]) for i in wanted}
    edges, one = torch.broadcast_shapes(*(row.shape[:-1] for row in rows)), rows[0].new_ones(())

    def read(slot: Slot) -> Tensor:
        return _component(parts[slot.operand], slot)

    def weigh(polynomial: Polynomial) -> Tensor:
        return total(product([c * one, *map(read, slots)]) for c, slots in polynomial)

    arithmetic = Arithmetic(read, weigh, lambda value, mask: torch.where(mask <= 0, 0, value))
    for path in form.paths:
        for slot, addends in differentiate(path, form.operands, wanted, arithmetic):
            target = _component(sums[slot.operand], slot)
            target += total(addends).expand(*edges, path.channels).sum_to_size(target.shape)

    results = []
    for i in wanted:
        operand, selection = form.operands[i], selections[i]
        result = _pack(operand, sums[i], rows[i])
        if selection is not None:
            result = result.unflatten(-1, (operand.span, operand.width)).flatten(-3, -2)
            result = result.new_zeros(tensors[i].shape).index_add_(-2, selection.flatten(), result)
        results.append(result.view(tensors[i].shape).detach())  # autograd forbids editing a view
    return results


def _mixing_partials(
    form: Mixing, wanted: tuple[int, ...], tensors: Sequence[Tensor], wiring: Wiring
) -> list[Tensor]:
    def matrices(flat: Tensor) -> list[Tensor]:
        """Each block as ``[groups, rows, columns]``."""
        return [
            flat.narrow(1, start, block.rows * block.columns).unflatten(1, block[:2])
            for block, start in zip(form.blocks, block_offsets(form.blocks), strict=False)
        ]

    # A group of rows shares its weights: all of them, or each row alone with those of its species.
    count, weight = tensors[LEFT].shape[:-1].numel(), tensors[WEIGHT]
    selection = _selection(form, WEIGHT, weight, wiring)
    weight = weight[None] if selection is None else weight[selection[:, 0]]
    groups = (1, count) if selection is None else (count, 1)
    rows = [tensors[side].reshape(*groups, form.operands[side].width) for side in (LEFT, RIGHT)]
    parts = [_unpack(form.operands[side], rows[side]) for side in (LEFT, RIGHT)]
    weights, results = matrices(weight), []
    for i in wanted:
        flat = weight.new_zeros(weight.shape if i == WEIGHT else 0)
        sums = matrices(flat) if i == WEIGHT else _zeros(form.operands[i], rows[i])
        for block, slots, sign in form.links:
            left, right = (_component(parts[slot.operand], slot) for slot in slots)
            scale = sign * form.blocks[block].scale
            if i == LEFT:
                _component(sums, slots[LEFT]).baddbmm_(right, weights[block].mT, alpha=scale)
            elif i == RIGHT:
                _component(sums, slots[RIGHT]).baddbmm_(left, weights[block], alpha=scale)
            else:
                sums[block].baddbmm_(left.mT, right, alpha=scale)
        if i != WEIGHT:
            flat = _pack(form.operands[i], sums, rows[i])
        elif selection is not None:
            flat = flat.new_zeros(tensors[i].shape).index_add_(0, selection[:, 0], flat)
        results.append(flat.view(tensors[i].shape).detach())
    return results


def _shuffled(rows: Tensor, shuffle: Shuffle | None, back: bool = False) -> Tensor:
    """Overwrite the regular fields of each edge's row with their moved values."""
    if shuffle is None:
        return rows
    fields, (first, last) = rows[..., shuffle.columns], shuffle.sources[shuffle.kinds].unbind(-1)
    components = torch.arange(first.size(1), device=first.device)
    takes = (first[..., None] <= components) & (components <= last[..., None])
    takes, counts = takes[:, None], takes.sum(dim=-1)[:, None]
    fields, takes = (fields / counts, takes.mT) if back else (fields, takes)
    # No product with the mask, since a component that is not taken may be infinite.
    sums = total(fields[..., n, None].where(takes[..., n], 0) for n in range(len(components)))
    rows[..., shuffle.columns] = sums if back else sums / counts
    return rows


def _messages(x: Tensor, edge_index: Tensor, shuffle: Shuffle | None) -> Tensor:
    return _shuffled(x.index_select(-2, in_range("edge_index", edge_index[0], x.size(-2))), shuffle)


def maximum(
    x: Tensor, edge_index: Tensor, receivers: int, shuffle: Shuffle | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Two copies of each receiver's largest message, and how many reach it: at least one."""
    messages = _messages(x, edge_index, shuffle)
    receiver = in_range("edge_index", edge_index[1], receivers)
    zeros = x.new_zeros(*x.shape[:-2], receivers, x.size(-1))
    places = receiver[:, None].expand_as(messages)
    best = zeros.scatter_reduce(-2, places, messages, "amax", include_self=False)
    ties = zeros.index_add_(-2, receiver, (messages == best[..., receiver, :]).to(x.dtype))
    return best, best.clone(), ties.clamp_(min=1)


def _winners(x: Tensor, best: Tensor, edge_index: Tensor, shuffle: Shuffle | None) -> Tensor:
    return _messages(x, edge_index, shuffle) == best.index_select(-2, edge_index[1])


def hand_on(
    values: Tensor, x: Tensor, best: Tensor, edge_index: Tensor, shuffle: Shuffle | None
) -> Tensor:
    """The sum at each receiver of the ``values`` of the senders whose ``x`` won."""
    won = _messages(values, edge_index, shuffle).where(_winners(x, best, edge_index, shuffle), 0)
    return best.new_zeros(best.shape).index_add_(-2, edge_index[1], won)


def hand_back(
    values: Tensor, x: Tensor, best: Tensor, edge_index: Tensor, shuffle: Shuffle | None
) -> Tensor:
    """The transpose of :func:`hand_on`."""
    won = values.index_select(-2, edge_index[1]).where(_winners(x, best, edge_index, shuffle), 0)
    return x.new_zeros(x.shape).index_add_(-2, edge_index[0], _shuffled(won, shuffle, back=True))


def multiply(left: Tensor, right: Tensor, out: Tensor, keep: float) -> None:
    out.baddbmm_(left, right, beta=keep)
