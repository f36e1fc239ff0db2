"""Compiled CPU loops for operations that are no forms, such as a maximum or a batch norm.

They give a value and its gradient. Higher derivatives, other devices, compilers and function
transforms get the operation's definition in torch.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from .memo import is_eager

# The output, and then results that have no gradient.
Definition = Callable[..., Sequence[Tensor]]


class Loops(Protocol):
    def forward(self, *tensors: Any) -> Sequence[Tensor]:
        """As the definition, perhaps with further results for ``backward``."""

    def backward(self, gradient: Tensor, *tensors_and_results: Any) -> Sequence[Tensor | None]:
        """The gradient of each tensor."""


def has_shortcut(x: Tensor) -> bool:
    return x.is_cpu and x.dtype in (torch.float32, torch.float64) and is_eager(x)


def shortcut(
    loops: Loops, definition: Definition, *tensors: Tensor, edge_index: Tensor | None = None
) -> Sequence[Tensor]:
    """``definition(*tensors)``, by ``loops`` if they can take the tensors.

    Give the ``edge_index`` that both read, so that autograd notices if it is edited too early.
    """
    first = tensors[0]
    alike = all(each.is_cpu and each.dtype == first.dtype for each in tensors)
    if not (alike and has_shortcut(first) and is_eager(*tensors)):
        return definition(*tensors)
    return _Shortcut.apply(loops, definition, edge_index, *tensors)


class _Shortcut(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, loops: Loops, definition: Definition, edge_index: Any, *tensors: Tensor
    ) -> Any:
        out, *results = loops.forward(*(each.detach().contiguous() for each in tensors))
        ctx.loops, ctx.definition, ctx.count = loops, definition, len(tensors)
        ctx.save_for_backward(edge_index, *tensors, *results)
        ctx.mark_non_differentiable(*results)
        ctx.set_materialize_grads(False)
        return out, *results

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: None) -> Any:
        if gradient is None:
            return (None,) * (3 + ctx.count)
        saved, again = ctx.saved_tensors[1:], torch.is_grad_enabled()
        if not again and is_eager(gradient):
            plain = (each.detach().contiguous() for each in (gradient, *saved))
            return None, None, None, *ctx.loops.backward(*plain)
        with torch.enable_grad():
            # Aliases, so that a tensor that was computed from another counts as independent.
            tensors = [
                each.view_as(each) if each.requires_grad else each.detach().requires_grad_()
                for each in saved[: ctx.count]
            ]
            out = ctx.definition(*tensors)[0]
        return None, None, None, *torch.autograd.grad(out, tensors, gradient, create_graph=again)
