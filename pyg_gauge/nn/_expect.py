"""Checks of values that never make a GPU or a compiler wait."""

from collections.abc import Callable

import torch
from torch import Tensor


def expect(holds: Tensor, problem: str, advice: Callable[[int], str] | None = None) -> None:
    """Raise ``problem`` unless all of ``holds``, which has one entry for each edge, is true."""
    if torch.compiler.is_compiling() or not holds.is_cpu:
        torch._assert_async(holds.all(), problem)
        return
    try:
        fine = bool(holds.all())
    except RuntimeError:  # vmap has no single answer
        return
    if not fine:
        edge = int(holds.int().argmin())
        raise ValueError(f"{problem} at edge {edge}" + (f". {advice(edge)}" if advice else ""))
