"""Ops that only move values, as the fills and copies that the CPU has kernels for.

Each returns ``NotImplemented`` for arguments that it leaves to torch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Any:
    first = tensors[0]
    if any((each.dtype, each.dim()) != (first.dtype, first.dim()) for each in tensors):
        return NotImplemented
    sizes, shape = [each.size(dim) for each in tensors], list(first.shape)
    shape[dim] = sum(sizes)
    out = first.new_empty(shape)
    places = out.split(sizes, dim)
    if any(place.shape != each.shape for place, each in zip(places, tensors, strict=True)):
        return NotImplemented  # for torch to raise
    for place, tensor in zip(places, tensors, strict=True):
        place.copy_(tensor)
    return out


def _pad(x: Tensor, widths: Sequence[int], value: float = 0) -> Any:
    if len(widths) == 2 and max(widths) <= 0:  # the gradient of a padding
        return x.narrow(-1, -widths[0], x.size(-1) + sum(widths)).clone()
    if len(widths) != 2 or min(widths) < 0:
        return NotImplemented
    out = x.new_empty(*x.shape[:-1], x.size(-1) + sum(widths))
    before, middle, after = out.split([widths[0], x.size(-1), widths[1]], dim=-1)
    middle.copy_(x)
    for margin, width in zip((before, after), widths, strict=True):
        if width:
            margin.fill_(value)
    return out


def _slice_backward(gradient: Tensor, shape: Sequence[int], *place: int) -> Tensor:
    out = gradient.new_empty(shape).fill_(0)
    aten.slice(out, *place).copy_(gradient)
    return out


def _select_backward(gradient: Tensor, shape: Sequence[int], *place: int) -> Tensor:
    out = gradient.new_empty(shape).fill_(0)
    out.select(*place).copy_(gradient)
    return out


DECOMPOSITIONS: dict[Any, Any] = {
    aten.cat.default: _cat,
    aten.constant_pad_nd.default: _pad,
    aten.slice_backward.default: _slice_backward,
    aten.select_backward.default: _select_backward,
}
