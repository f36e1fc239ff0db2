"""How radial functions depend on the elements at both ends of an edge."""

import torch
from torch import Tensor

from ...kernels import EdgeProduct, Index, Operand, Path, Segment, Slot, contract
from ...kernels.forms import monomial
from ..base.fused_message_passing import Ends

Species = Tensor | tuple[Tensor, Tensor]


class ElementGains(torch.nn.Module):
    """A factor for each function and element as a sender, and another as a receiver.

    Args:
        elements: The number of elements.
        functions: The number of functions.

    Attributes:
        weight: ``[2, elements, functions]``, for senders and then for receivers. It holds each
            factor minus 1, so weight decay draws the elements together.
    """

    def __init__(self, elements: int, functions: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(2, elements, functions))
        row = (Segment(functions),)
        operands = Operand("rows", Index.RECEIVER, row), Operand("gains", Index.SPECIES, row)
        product = monomial(Slot(0, 0, 0), Slot(1, 0, 0))
        self._look_up = EdgeProduct(operands, (Path(functions, (product,)),))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.normal_(self.weight, std=0.2)

    def weight_matrices(self, weight: Tensor) -> list[Tensor]:
        """None that an optimizer may rotate, since that would mix the elements."""
        return []

    def forward(self, senders: Tensor, receivers: Tensor) -> Tensor:
        """``[E, functions]``, from the species at the two ends of each edge."""
        sending, receiving = (1 + self.weight).unbind()
        return self._rows(sending, senders) * self._rows(receiving, receivers)

    def operands(self, senders: Tensor, batch: torch.Size) -> list[Tensor]:
        """What a kernel multiplies instead: a row for each sender, and the receivers' table."""
        sending, receiving = (1 + self.weight).unbind()
        return [self._rows(sending, senders).expand(*batch, -1, -1), receiving]

    def _rows(self, gains: Tensor, species: Tensor) -> Tensor:
        return contract(self._look_up, [None, gains], receivers=species.size(0), species=species)

    def extra_repr(self) -> str:
        return f"elements={self.weight.size(1)}"


def check_species(
    species: Species | None, elements: int | None, senders: int, receivers: int
) -> Ends | None:
    """The species of each end as a column, which is how PyG hands nodes' values to edges."""
    if species is None:
        if elements:
            raise ValueError(f"This layer was built with elements={elements} and needs 'species'")
        return None
    if not elements:
        raise ValueError("Build the layer with the number of 'elements' to use 'species'")
    ends = (species, species) if isinstance(species, Tensor) else species
    for end, count, name in zip(ends, (senders, receivers), Ends._fields, strict=True):
        if end.shape != (count,) or end.is_floating_point():
            raise ValueError(
                f"Expected an integer in 'species' for each of {count} {name}, got {end.dtype} of "
                f"shape {list(end.shape)}. Give a pair if senders and receivers differ."
            )
    return Ends(*(end.long()[:, None] for end in ends))
