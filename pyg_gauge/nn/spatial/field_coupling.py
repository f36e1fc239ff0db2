import itertools
import math
from typing import Any

import torch
from torch import Tensor

from ...groups import field_type
from ...groups._e3nn import o3
from ...groups.spatial import coupling
from ...kernels import Index, Operand, contract
from ..base.layout import segments
from .products import Instruction, Weights, tensor_product


class FieldCoupling(torch.nn.Module):
    """The Clebsch-Gordan product of two features at each node, channel by channel.

    It couples every three runs of l > 0 that have equally many channels and that the selection
    rules allow. Products with scalars are :class:`FieldProduct`. On sums of messages it raises
    the body order, as in MACE (arXiv 2206.07697), at no cost for each edge.

    Args:
        irreps: The type of both inputs and of the output.

    Shapes:
        Two of ``[..., irreps.dim]`` and invariant weights ``[..., num_weights]``, to
        ``[..., irreps.dim]``
    """

    def __init__(self, irreps: Any) -> None:
        super().__init__()
        self.fields = field_type(irreps, "O3")
        runs = o3.Irreps(str(self.fields))
        rotating = [n for n, run in enumerate(runs) if run.ir.l]
        instructions = []
        for a, b, c in itertools.product(rotating, repeat=3):
            if runs[a].mul == runs[b].mul == runs[c].mul and runs[c].ir in runs[a].ir * runs[b].ir:
                table = coupling(runs[a].ir.l, runs[b].ir.l, runs[c].ir.l)
                instructions.append(Instruction(a, b, c, table * math.sqrt(runs[c].ir.dim)))
        if not instructions:
            raise ValueError(
                f"No three fields of {runs} couple. Give runs such as 1o and 2e equal widths."
            )
        x, out, other = (
            Operand(name, Index.RECEIVER, segments(self.fields)) for name in ("x", "out", "other")
        )
        self._form = tensor_product(
            x, out, other, instructions, [Weights("weight", Index.RECEIVER)]
        )
        self.num_weights = self._form.operands[-1].width

    def forward(self, x: Tensor, other: Tensor, weight: Tensor) -> Tensor:
        self.fields.check(x)
        return contract(self._form, [x, None, other, weight.to(x.dtype).expand(*x.shape[:-1], -1)])

    def extra_repr(self) -> str:
        return str(self.fields)
