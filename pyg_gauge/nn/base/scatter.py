"""Aggregation on the ``message()`` path, with the derivatives that the libraries get wrong."""

import importlib.util
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import degree

from ...kernels.indices import sort_edges

INSTALLED = importlib.util.find_spec("torch_scatter") is not None
REDUCTIONS = ("sum", "add", "mean", "max", "min")


class _Segments(torch.autograd.Function):
    """Sum consecutive rows, or repeat a row over them: each is the other's derivative."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, pointer: Tensor, edges: int, repeat: bool) -> Tensor:
        import torch_scatter

        ctx.pointer, ctx.edges, ctx.repeat = pointer, edges, repeat
        if not repeat:
            return torch_scatter.segment_csr(rows.contiguous(), pointer, reduce="sum")
        # Given its output, it need not ask the device for the number of edges.
        out = rows.new_empty(edges, *rows.shape[1:])
        return torch_scatter.gather_csr(rows.contiguous(), pointer, out)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Segments.apply(gradient, ctx.pointer, ctx.edges, not ctx.repeat), None, None, None


def aggregate(messages: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    """Reduce ``[..., E, dim]`` at the nodes in ``index``."""
    import torch_scatter

    pointer, order = sort_edges(index, size)
    is_sorted = index.is_cpu and bool((order.diff() == 1).all())
    rows = messages.movedim(-2, 0)

    def total(values: Tensor) -> Tensor:
        values = values if is_sorted else values.index_select(0, order)
        return _Segments.apply(values, pointer, len(values), False)

    if reduce in ("max", "min"):
        search = torch_scatter.scatter_max if reduce == "max" else torch_scatter.scatter_min
        out, _ = search(rows.detach(), index, dim=0, dim_size=size)
        if rows.requires_grad:
            # Equal messages share the gradient, as in torch: picking one would break symmetry.
            best = (rows == out[index]) & rows.isfinite()
            change = torch.where(best, rows - rows.detach(), 0)
            out = out + total(change) / total(best.to(rows.dtype)).clamp(min=1)
    else:
        out = total(rows)
        if reduce == "mean":
            out = out / pointer.diff().clamp(min=1).view(-1, *[1] * (out.dim() - 1))
    return out.movedim(0, -2)


def extremes(messages: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    """PyG's starts from zeros, and torch then gives those a share of the gradient of a zero."""
    start = messages.new_full((*messages.shape[:-2], size, messages.size(-1)), torch.nan)
    places = index[:, None].expand_as(messages)
    out = start.scatter_reduce(-2, places, messages, reduce, include_self=False)
    return out.masked_fill(degree(index, size)[:, None] == 0, 0)
