import itertools
import math
from typing import Any

import torch
from e3nn import o3
from torch import Tensor

from ..groups import field_type
from ..kernels import EdgeProduct, Index, Operand, Path, Segment, Slot, contract
from ._layout import coupling_terms, irreps_segments, single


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
        paths: list[Path] = []
        for a, b, c in itertools.product(rotating, repeat=3):
            if runs[a].mul == runs[b].mul == runs[c].mul and runs[c].ir in runs[a].ir * runs[b].ir:
                degrees = runs[a].ir.l, runs[b].ir.l, runs[c].ir.l
                firsts = Slot(0, a, 0), Slot(1, b, 0), Slot(2, c, 0)
                terms = coupling_terms(degrees, firsts, math.sqrt(runs[c].ir.dim))
                paths.append(Path(runs[a].mul, (terms, single(Slot(3, len(paths), 0)))))
        if not paths:
            raise ValueError(
                f"No three fields of {runs} couple. Give runs such as 1o and 2e equal widths."
            )
        layout, weights = irreps_segments(runs), tuple(Segment(path.channels) for path in paths)
        operands = [Operand(name, Index.RECEIVER, layout) for name in ("x", "other", "out")]
        operands.append(Operand("weight", Index.RECEIVER, weights))
        self._form = EdgeProduct(tuple(operands), tuple(paths))
        self.num_weights = operands[-1].width

    def forward(self, x: Tensor, other: Tensor, weight: Tensor) -> Tensor:
        self.fields.check(x)
        return contract(self._form, [x, other, None, weight.to(x.dtype).expand(*x.shape[:-1], -1)])

    def extra_repr(self) -> str:
        return str(self.fields)
