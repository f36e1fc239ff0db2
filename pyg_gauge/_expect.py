"""Checks of values that never make a GPU or a compiler wait."""

from collections.abc import Callable

import torch
from torch import Tensor

from ._private import assert_later, in_func_transform, is_eager, is_traced, plain_values


def expect(holds: Tensor, problem: str, advice: Callable[[int], str] | None = None) -> None:
    """Raise ``problem`` unless all of ``holds`` is true. It is one value, or one for each edge."""
    if not torch.compiler.is_compiling() and in_func_transform():
        if plain_values(holds) is None:  # vmap has no single answer
            return
    elif is_traced() or not holds.is_cpu:
        assert_later(holds.all(), problem)
        return
    if not holds.all():
        edge = int(holds.int().argmin())
        place = f" at edge {edge}" if holds.dim() else ""
        raise ValueError(problem + place + (f". {advice(edge)}" if advice else ""))


def expect_below(
    values: Tensor, limit: float, problem: str, advice: Callable[[int], str] | None = None
) -> None:
    """``expect(values < limit)``, by one pass where looking at a result costs nothing."""
    if not (values.is_cpu and is_eager(values) and values.numel() and values.max().item() < limit):
        expect(values < limit, problem, advice)
