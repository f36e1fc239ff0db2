"""The two passes over all rows that a batch norm is made of, as forms."""

import torch
from torch import Tensor

from ...kernels import EdgeProduct, Index, Operand, Path, Segment, Slot, Term, contract
from ...kernels.forms import Polynomial, monomial

_A, _RESULT, _CONSTANTS, _B = range(4)


def _slot(operand: int, segment: int = 0) -> Slot:
    return Slot(operand, segment, 0)


def _centered(operand: int, center: int) -> Polynomial:
    return Term(1.0, (_slot(operand),)), Term(-1.0, (_slot(_CONSTANTS, center),))


class ColumnForms:
    """For matrices ``[rows, width]``, with constants ``[width]``."""

    def __init__(self, width: int) -> None:
        row = (Segment(width),)
        a, b = (Operand(name, Index.RECEIVER, row, polynomial=True) for name in ("x", "other"))
        out = Operand("out", Index.RECEIVER, row)

        def form(result: Operand, constants: int, *paths: tuple[Polynomial, ...]) -> EdgeProduct:
            shared = Operand("constants", Index.SHARED, row * constants, polynomial=True)
            return EdgeProduct((a, result, shared, b), tuple(Path(width, each) for each in paths))

        sums = [monomial(_slot(_RESULT, n)) for n in range(2)]
        self._sums = form(
            Operand("sums", Index.SHARED, row * 2),
            2,
            (_centered(_A, 0), sums[0]),
            (_centered(_A, 0), _centered(_B, 1), sums[1]),
        )
        scaled = _centered(_A, 0), monomial(_slot(_CONSTANTS, 1), _slot(_RESULT))
        shift = (monomial(_slot(_CONSTANTS, 2), _slot(_RESULT)),)
        second = (monomial(_slot(_B), _slot(_CONSTANTS, 3), _slot(_RESULT)),)
        self._affine = form(out, 3, scaled, shift)
        self._affine_plus = form(out, 4, scaled, shift, second)

    def means(self, a: Tensor, a_center: Tensor, b: Tensor, b_center: Tensor) -> Tensor:
        """``[2, width]``: each column's mean of ``a``, and of ``a * b``, with both centred."""
        sums = contract(self._sums, [a, None, torch.cat([a_center, b_center]), b])
        return sums.view(2, -1) / a.size(0)

    def affine(
        self,
        x: Tensor,
        center: Tensor,
        scale: Tensor,
        shift: Tensor,
        plus: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """``(x - center) * scale + shift``, ``plus`` another matrix times its own scale."""
        if plus is None:
            return contract(self._affine, [x, None, torch.cat([center, scale, shift]), x])
        constants = torch.cat([center, scale, shift, plus[1]])
        return contract(self._affine_plus, [x, None, constants, plus[0]])
