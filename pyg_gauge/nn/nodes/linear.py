from collections import Counter, defaultdict
from typing import Any

import torch
from torch import Tensor

from ...groups import Group, field_type
from ...kernels import Block, Link, Mixing, Slot, contract
from ...kernels.forms import block_offsets
from ..base.layout import segments
from ..base.scalar_bias import ScalarBias
from ..base.weights import block_views, reset_blocks, stack_by_output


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

    _shared: Tensor | None

    def __init__(
        self, in_fields: Any, out_fields: Any, group: Group | str | None = None, bias: bool = True
    ) -> None:
        super().__init__()
        self.in_fields = field_type(in_fields, group)
        self.out_fields = field_type(out_fields, self.in_fields.group)
        # A matrix of weights for each intertwiner, and a block for each size among its entries.
        matrices: list[Block] = []
        blocks: list[Block] = []
        links: list[Link] = []
        uses, self._outputs = [], []
        for a, rows, i, source in self.in_fields.placed_irreps():
            for b, columns, j, target in self.out_fields.placed_irreps():
                for intertwiner in self.in_fields.group.intertwiners(source, target):
                    for size, entries in _entries_by_size(intertwiner).items():
                        for m, n, sign in entries:
                            slots = Slot(0, a, i + n), Slot(1, b, j + m)
                            links.append(Link(len(blocks), slots, sign))
                        blocks.append(Block(rows, columns, size))
                        uses.append(len(matrices))
                    matrices.append(Block(rows, columns, 1.0))
                    self._outputs.append((b, j))
        for b, (_, field) in enumerate(self.out_fields.runs):
            if all(run != b for run, _ in self._outputs):
                raise ValueError(f"No linear map takes {self.in_fields} to {field.name}")
        sides = segments(self.in_fields, True), segments(self.out_fields, True)
        self._matrices = tuple(matrices)
        self._mixing = Mixing.between(*sides, tuple(blocks), tuple(links))
        self.weight = torch.nn.Parameter(torch.empty(block_offsets(self._matrices)[-1]))
        self.bias = ScalarBias.where_possible(self.out_fields, bias)
        shared = None
        if uses != list(range(len(matrices))):
            places = block_views(torch.arange(len(self.weight)), self._matrices)
            shared = torch.cat([places[use].flatten() for use in uses])
        self.register_buffer("_shared", shared, persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fan_in: Counter[tuple[int, int]] = Counter()
        for output, matrix in zip(self._outputs, self._matrices, strict=True):
            fan_in[output] += matrix.rows
        reset_blocks(self.weight, self._matrices, [fan_in[output] for output in self._outputs])
        if self.bias is not None:
            self.bias.reset_parameters()

    def weight_matrices(self, weight: Tensor) -> list[Tensor]:
        """The dense matrices in a tensor of the shape of ``self.weight``, for optimizers."""
        return stack_by_output(weight, self._matrices, self._outputs)

    def forward(self, x: Tensor) -> Tensor:
        self.in_fields.check(x)
        weight = self.weight if self._shared is None else self.weight[self._shared]
        out = contract(self._mixing, [x, None, weight])
        return out if self.bias is None else self.bias.add_to(out)

    def extra_repr(self) -> str:
        return f"{self.in_fields} -> {self.out_fields}"


def _entries_by_size(matrix: Tensor) -> dict[float, list[tuple[int, int, int]]]:
    """The row, column and sign of each entry that is more than rounding noise."""
    found = defaultdict(list)
    for m, n in (matrix.abs() > 1e-13 * matrix.abs().max()).nonzero().tolist():
        value = float(matrix[m, n])
        found[float(f"{abs(value):.13g}")].append((m, n, 1 if value > 0 else -1))
    return found
