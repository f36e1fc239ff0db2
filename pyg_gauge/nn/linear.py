from collections import Counter
from typing import Any

import torch
from torch import Tensor

from ..groups import Group, field_type
from ..kernels import Block, Link, Mixing, Slot, contract
from ..kernels.shortcut import has_shortcut
from ._layout import segments
from ._weights import matrices_by_output, reset_blocks
from .scalar_bias import ScalarBias

_SMALL = 2_000_000  # a product that torch finishes in less time than a kernel takes to start


class Linear(torch.nn.Module):
    """The most general equivariant linear map of each node's features.

    Args:
        in_fields: The input type: e3nn's ``Irreps``, or a string.
        out_fields: The output type. A field that no input can reach is refused.
        group: The group of a surface, such as ``"C6"``; O(3) by default.
        bias: Add a learned constant to scalar and regular fields.

    Shapes:
        ``[..., in_fields.dim]`` to ``[..., out_fields.dim]``
    """

    _scalars = 0  # if the map is one matrix on the input's first columns, how many those are

    def __init__(
        self, in_fields: Any, out_fields: Any, group: Group | str | None = None, bias: bool = True
    ) -> None:
        super().__init__()
        self.in_fields = field_type(in_fields, group)
        self.out_fields = field_type(out_fields, self.in_fields.group)
        blocks: list[Block] = []
        links: list[Link] = []
        fan_in: Counter[tuple[int, int]] = Counter()
        outputs = []
        for a, rows, i, source in self.in_fields.placed_irreps():
            for b, columns, j, target in self.out_fields.placed_irreps():
                for matrix in self.in_fields.group.intertwiners(source, target):
                    for m, n in matrix.nonzero().tolist():  # every entry is 1 or -1
                        slots = Slot(0, a, i + n), Slot(1, b, j + m)
                        links.append(Link(len(blocks), slots, int(matrix[m, n].sign())))
                    blocks.append(Block(rows, columns, 1.0))
                    outputs.append((b, j))
                    fan_in[b, j] += rows
        for b, (_, field) in enumerate(self.out_fields.runs):
            if all(run != b for run, _ in outputs):
                raise ValueError(f"No linear map takes {self.in_fields} to {field.name}")
        self._fan_ins: list[float] = [fan_in[output] for output in outputs]
        sides = segments(self.in_fields, True), segments(self.out_fields, True)
        self._mixing = Mixing.between(*sides, tuple(blocks), tuple(links))
        self.weight = torch.nn.Parameter(torch.empty(self._mixing.operands[2].width))
        self.bias = ScalarBias.where_possible(self.out_fields, bias)
        runs = self.in_fields.runs[:1] + self.out_fields.runs
        if len(blocks) == 1 and all(field.is_trivial for _, field in runs):
            self._scalars = blocks[0].rows
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_blocks(self.weight, self._mixing.blocks, self._fan_ins)
        if self.bias is not None:
            self.bias.reset_parameters()

    def weight_matrices(self, weight: Tensor) -> list[Tensor]:
        """The dense matrices in a tensor of the shape of ``self.weight``, for optimizers."""
        return matrices_by_output(weight, self._mixing)

    def forward(self, x: Tensor) -> Tensor:
        self.in_fields.check(x)
        plain = self._scalars and has_shortcut(x) and not torch.is_autocast_enabled("cpu")
        if plain and x.numel() * self.out_fields.dim < _SMALL:
            out = x[..., : self._scalars] @ self.weight.view(self._scalars, -1)
        else:
            out = contract(self._mixing, [x, None, self.weight])
        return out if self.bias is None else self.bias.add_to(out)

    def extra_repr(self) -> str:
        return f"{self.in_fields} -> {self.out_fields}"
