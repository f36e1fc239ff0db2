"""The largest of each receiver's messages: the one op that is no form.

Equal messages share the gradient, as symmetry demands. Once the winners are known a maximum is
linear, so a second op, which follows them in either direction, gives all derivatives.
"""

from typing import Any

import torch
from torch import Tensor

from .. import _private
from . import portable
from .backends import backend_for
from .ops import HALF_DTYPES, library, map_samples
from .prepared import prepared
from .wiring import Shuffle, Wiring

_GRAPH = "Tensor edge_index, Tensor? columns, Tensor? sources, Tensor? kinds"
library.define(f"maximum(Tensor x, SymInt receivers, {_GRAPH}) -> (Tensor, Tensor, Tensor)")
library.define(
    f"follow_winners(Tensor values, Tensor x, Tensor best, bool back, {_GRAPH}) -> Tensor"
)


def maximum(
    x: Tensor, edge_index: Tensor, receivers: int, shuffle: Shuffle | None = None
) -> Tensor:
    """From ``[..., senders, width]`` to ``[..., receivers, width]``, with zero for no message."""
    if x.dtype in HALF_DTYPES:
        return maximum(x.float(), edge_index, receivers, shuffle).to(x.dtype)
    arguments = x, receivers, prepared(edge_index), *(shuffle or (None, None, None))
    if torch.compiler.is_dynamo_compiling():
        return torch.ops.pyg_gauge.maximum(*arguments)[0]
    return _Maximum.apply(*arguments)[0]


class _Maximum(torch.autograd.Function):
    """The maximum, a copy that the caller cannot overwrite, and how many messages reach it."""

    @staticmethod
    def forward(*arguments: Any) -> Any:
        with _private.below_autograd():
            return torch.ops.pyg_gauge.maximum(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        (x, _, *graph), (_, best, ties) = inputs, output
        ctx.mark_non_differentiable(best, ties)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, best, ties, *graph)
        ctx.save_for_forward(x, best, ties, *graph)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: None) -> Any:
        x, best, ties, *graph = ctx.saved_tensors
        if gradient is not None:
            gradient = _Follow.apply(gradient / ties, x.detach(), best, True, *graph)
        return gradient, *[None] * 5

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Any:
        x, best, ties, *graph = ctx.saved_tensors
        return _Follow.apply(tangent, x.detach(), best, False, *graph) / ties, None, None

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *arguments: Any) -> Any:
        return map_samples(_Maximum.apply, info.batch_size, in_dims, arguments), (0, 0, 0)


class _Follow(torch.autograd.Function):
    """Sum ``values`` along the winning messages: to the receivers, or ``back`` to the senders."""

    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        with _private.below_autograd():
            return torch.ops.pyg_gauge.follow_winners(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _, x, best, ctx.back, *graph = inputs
        ctx.save_for_backward(x, best, *graph)
        ctx.save_for_forward(x, best, *graph)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, best, *graph = ctx.saved_tensors
        return _Follow.apply(gradient, x, best, not ctx.back, *graph), *[None] * 7

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        x, best, *graph = ctx.saved_tensors
        return _Follow.apply(tangent, x, best, ctx.back, *graph)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *arguments: Any) -> Any:
        def follow(*sample: Any) -> list[Tensor]:
            return [_Follow.apply(*sample)]

        return map_samples(follow, info.batch_size, in_dims, arguments)[0], 0


def _checked(x: Tensor, edge_index: Tensor, *parts: Any) -> Shuffle | None:
    edges = Wiring(edge_index).edges().size(1)
    if x.dim() < 2 or x.dtype not in (torch.float32, torch.float64):
        raise TypeError(f"Expected floating-point features [..., nodes, width], got {x.dtype}")
    if any(each is not None and each.device != x.device for each in (edge_index, *parts)):
        raise TypeError(f"The graph is not on {x.device}, where the features are")
    if parts[0] is None:
        return None
    columns, sources, kinds = shuffle = Shuffle(*parts)
    fits = (
        columns.dim() == 2 and sources.shape[1:] == (columns.size(1), 2) and kinds.shape == (edges,)
    )
    if not fits or any(each.dtype != torch.long for each in shuffle):
        raise ValueError("Expected int64 [fields, dim], [kinds, dim, 2] and [edges] as the shuffle")
    return shuffle


def _maximum(x: Tensor, receivers: int, edge_index: Tensor, *shuffle: Any) -> Any:
    return backend_for(x).maximum(x, edge_index, receivers, _checked(x, edge_index, *shuffle))


def _follow_winners(values: Tensor, x: Tensor, best: Tensor, back: bool, *graph: Any) -> Tensor:
    shuffle, like = _checked(x, *graph), best if back else x
    rows_fit = (best.shape[:-2], best.shape[-1:]) == (x.shape[:-2], x.shape[-1:])
    if not (rows_fit and values.shape == like.shape and values.dtype == best.dtype == x.dtype):
        raise ValueError(f"Expected values of shape {list(like.shape)} and dtype {x.dtype}")
    # Only second and forward derivatives go on to the receivers, so those have no kernel.
    follow = backend_for(x).hand_back if back else portable.hand_on
    return follow(values, x, best, graph[0], shuffle)


def _describe_maximum(x: Tensor, receivers: int, *graph: Any) -> Any:
    return tuple(x.new_empty(*x.shape[:-2], receivers, x.size(-1)) for _ in range(3))


def _describe_following(values: Tensor, x: Tensor, best: Tensor, back: bool, *graph: Any) -> Any:
    return values.new_empty((x if back else best).shape)


def _vectorized_following(values: Tensor, *others: Any) -> Tensor:
    def on_sample(sample: list[Tensor]) -> list[Tensor]:
        return [torch.ops.pyg_gauge.follow_winners(*sample, *others)]

    return _private.map_old_batches(on_sample, [values])[0]


library.impl("maximum", _maximum, "CompositeExplicitAutograd")
library.impl("maximum", _Maximum.apply, "Autograd")
library.impl("follow_winners", _follow_winners, "CompositeExplicitAutograd")
library.impl("follow_winners", _Follow.apply, "Autograd")
library.impl("follow_winners", _vectorized_following, "Batched")
torch.library.register_fake("pyg_gauge::maximum", _describe_maximum, lib=library)
torch.library.register_fake("pyg_gauge::follow_winners", _describe_following, lib=library)
