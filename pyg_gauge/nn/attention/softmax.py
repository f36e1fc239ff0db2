"""A softmax over each receiver's edges that stays smooth as edges come and go."""

import torch
from torch import Tensor

from ...kernels import EdgeProduct, Index, Operand, Path, Segment, Slot, contract
from ...kernels.forms import monomial


class EdgeSoftmax(torch.nn.Module):
    """``prior * exp(logits)``, divided by 1 plus the sum of those at each receiver.

    The 1 is the option to attend to nothing. Without it, a last neighbour would keep all of the
    attention until its prior reached zero, and then lose it at once.
    """

    def __init__(self, heads: int) -> None:
        super().__init__()
        row = (Segment(heads),)
        operands = Operand("edges", Index.EDGE, row), Operand("nodes", Index.RECEIVER, row)
        self._form = EdgeProduct(
            operands, (Path(heads, (monomial(Slot(0, 0, 0), Slot(1, 0, 0)),)),)
        )

    def forward(self, logits: Tensor, prior: Tensor, edge_index: Tensor, receivers: int) -> Tensor:
        """From ``[..., E, heads]`` and ``[E, 1]`` to ``[..., E, heads]``."""

        def at_edges(rows: Tensor) -> Tensor:
            return contract(self._form, [None, rows], edge_index)

        logits = logits.to(prior.dtype)  # autocast's exponentials would be too coarse
        # Any shift gives the same result, and this one leaves no exponent above zero.
        nothing = logits.new_zeros(*logits.shape[:-2], receivers, logits.size(-1))
        places = edge_index[1, :, None].expand_as(logits)
        shift = nothing.scatter_reduce(-2, places, logits.detach(), "amax")
        scores = prior * (logits - at_edges(shift)).exp()
        totals = contract(self._form, [scores, None], edge_index, receivers=receivers)
        return scores / at_edges(totals + (-shift).exp())
