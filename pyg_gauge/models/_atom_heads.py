"""Outputs for each atom, such as partial charges or atomic dipoles."""

from collections.abc import Mapping

import torch
from torch import Tensor

from .. import nn
from ..groups import FieldType
from ._exact import ExactBuffers
from ._interaction import perceptron


class AtomHeads(ExactBuffers):
    """A number or a polar vector for each atom and key.

    Args:
        widths: 1 or 3 for each key.
        fields: The type of the atoms' features.
        scalars: How many scalars they come with.
        elements: How many elements there are.

    Attributes:
        shift: Each element's typical value of each key, which is zero for a vector.
        scale: How far each element's values stray from that.
    """

    shift: Tensor
    scale: Tensor
    exact = "shift", "scale"

    def __init__(
        self, widths: Mapping[str, int], fields: FieldType, scalars: int, elements: int
    ) -> None:
        super().__init__()
        if not set(widths.values()) <= {1, 3}:
            raise ValueError(f"A label for each atom has 1 or 3 numbers, got {dict(widths)}")
        self.widths = dict(widths)
        self.heads = torch.nn.ModuleList(
            perceptron(scalars, scalars, 1) if width == 1 else nn.VectorReadout(fields, None)
            for width in widths.values()
        )
        self.register_buffer("shift", torch.zeros(len(widths), elements, dtype=torch.float64))
        self.register_buffer("scale", torch.ones_like(self.shift))

    def forward(self, scalars: Tensor, x: Tensor, species: Tensor) -> dict[str, Tensor]:
        shift, scale = (each.index_select(1, species) for each in (self.shift, self.scale))
        outputs = {}
        for n, ((key, width), head) in enumerate(zip(self.widths.items(), self.heads, strict=True)):
            if width == 1:
                outputs[key] = head(scalars)[:, 0].double() * scale[n] + shift[n]
            else:
                outputs[key] = head(x).double() * scale[n, :, None]
        return outputs
