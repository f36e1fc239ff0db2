"""Buffers that stay in float64, as reference energies must."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor


class ExactBuffers(torch.nn.Module):
    """The buffers named in ``exact`` follow the module's device, but ``.float()`` spares them."""

    exact: tuple[str, ...] = ()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        kept = {name: getattr(self, name) for name in self.exact if hasattr(self, name)}
        super()._apply(fn, recurse)
        for name, values in kept.items():
            setattr(self, name, values.to(getattr(self, name).device))
        return self
