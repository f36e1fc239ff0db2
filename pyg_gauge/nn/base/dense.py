"""Plain matrix products as forms, so that a replay runs them among the other kernels."""

from functools import cache

import torch
from torch import Tensor

from ...kernels import Block, Link, Mixing, Segment, Slot, contract


@cache
def matrix_form(rows: int, columns: int) -> Mixing:
    """For a weight of this shape, flattened. Either side may be the one that is left out."""
    link = Link(0, (Slot(0, 0, 0), Slot(1, 0, 0)))
    return Mixing.between(
        (Segment(rows),), (Segment(columns),), (Block(rows, columns, 1.0),), (link,)
    )


class Dense(torch.nn.Linear):
    """torch's ``Linear`` with a bias, with the same weights."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features)
        self._form = matrix_form(out_features, in_features)

    def forward(self, input: Tensor) -> Tensor:
        return contract(self._form, [None, input, self.weight.flatten()]) + self.bias
