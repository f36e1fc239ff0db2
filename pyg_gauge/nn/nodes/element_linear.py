from collections import Counter
from typing import Any

import torch
from torch import Tensor

from ...groups import field_type
from ...kernels import Block, Index, Link, Mixing, Slot, contract
from ..base.layout import segments
from ..base.weights import block_views, matrices_by_output


class ElementLinear(torch.nn.Module):
    """e3nn's ``Linear`` without biases, with weights for each element if that is asked for.

    Each node reads its element's weights in place, where e3nn multiplies by a one-hot vector.
    As in e3nn, weights have variance 1, each output is divided by the root of its number of
    inputs, and an output run that no input reaches is zero.

    Args:
        in_fields: The input type.
        out_fields: The output type.
        elements: The number of elements. By default all nodes share their weights.
        gain: A constant factor.

    Attributes:
        weight: ``[elements, width]`` or ``[width]``. For each input run and then each output run
            of the same irrep, it holds a matrix ``[inputs, outputs]``, which is e3nn's order.
        pairs: Those input and output runs.

    Shapes:
        ``[..., N, in_fields.dim]`` and ``species`` ``[N]``, to ``[..., N, out_fields.dim]``
    """

    def __init__(
        self, in_fields: Any, out_fields: Any, elements: int | None = None, gain: float = 1.0
    ) -> None:
        super().__init__()
        self.in_fields, self.out_fields = field_type(in_fields, "O3"), field_type(out_fields, "O3")
        inputs, outputs, self.elements = self.in_fields.runs, self.out_fields.runs, elements
        self.pairs = tuple(
            (a, b)
            for a, (_, source) in enumerate(inputs)
            for b, (_, target) in enumerate(outputs)
            if source == target
        )
        if not self.pairs:
            raise ValueError(f"No linear map takes {self.in_fields} to {self.out_fields}")
        fan_in: Counter[int] = Counter()
        for a, b in self.pairs:
            fan_in[b] += inputs[a][0]
        blocks = tuple(
            Block(inputs[a][0], outputs[b][0], gain * fan_in[b] ** -0.5) for a, b in self.pairs
        )
        links = tuple(
            Link(n, (Slot(0, a, m), Slot(1, b, m)))
            for n, (a, b) in enumerate(self.pairs)
            for m in range(inputs[a][1].dim)
        )
        sides = segments(self.in_fields), segments(self.out_fields)
        index = Index.SHARED if elements is None else Index.SPECIES
        self._mixing = Mixing.between(*sides, blocks, links, index)
        rows = () if elements is None else (elements,)
        self.weight = torch.nn.Parameter(torch.empty(*rows, self._mixing.operands[2].width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.normal_(self.weight)

    def blocks(self) -> list[Tensor]:
        """Views ``[inputs, outputs]`` or ``[elements, inputs, outputs]``, one for each pair."""
        return block_views(self.weight, self._mixing.blocks)

    def weight_matrices(self, weight: Tensor) -> list[Tensor]:
        """The dense matrices that an optimizer may rotate. It must not mix the elements."""
        return matrices_by_output(weight, self._mixing) if self.elements is None else []

    def forward(self, x: Tensor, species: Tensor | None = None) -> Tensor:
        """``species`` holds each node's row of the weights. Shared weights ignore it."""
        self.in_fields.check(x)
        species = None if self.elements is None else species
        return contract(self._mixing, [x, None, self.weight], species=species)

    def extra_repr(self) -> str:
        return f"{self.in_fields} -> {self.out_fields}, elements={self.elements}"
