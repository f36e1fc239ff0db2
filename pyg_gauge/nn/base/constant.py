from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor


class Constant(torch.nn.Module):
    """A fixed tensor that follows its model's device and dtype, and is not saved with it.

    Unlike a buffer it is rounded afresh from float64, so ``.double()`` loses nothing.
    """

    value: Tensor

    def __init__(self, exact: Tensor) -> None:
        super().__init__()
        self._exact = exact.double().contiguous().cpu().numpy()
        rounded = torch.tensor(self._exact, dtype=torch.get_default_dtype())
        self.register_buffer("value", rounded, persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self.value = torch.tensor(self._exact).to(self.value)
        return self

    def like(self, x: Tensor) -> Tensor:
        """The value for ``x``, for layers that have no parameters and take any dtype."""
        if self.value.dtype == x.dtype and self.value.device == x.device:
            return self.value
        return torch.tensor(self._exact).to(x)
