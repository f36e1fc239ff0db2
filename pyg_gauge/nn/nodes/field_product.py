from typing import Any

import torch
from torch import Tensor

from ...groups import Group, field_type
from ...kernels import EdgeProduct, Index, Operand, Path, Segment, Slot, Term, contract
from ..base.layout import segments


class FieldProduct(torch.nn.Module):
    """Scale each field by an invariant, or take the inner product of each pair of fields.

    Both are derivatives of one form. Gates, norms and dropout are built from them.

    Args:
        fields: The type of the features.
        group: The group of a surface; O(3) by default.
    """

    def __init__(self, fields: Any, group: Group | str | None = None) -> None:
        super().__init__()
        self.fields = field_type(fields, group)
        layout = segments(self.fields)
        operands = (
            Operand("x", Index.RECEIVER, layout),
            Operand("other", Index.RECEIVER, layout),
            Operand("scale", Index.RECEIVER, tuple(Segment(run.channels) for run in layout)),
        )
        paths = []
        for n, run in enumerate(layout):
            pairs = tuple(Term(1.0, (Slot(0, n, m), Slot(1, n, m))) for m in range(run.dim))
            paths.append(Path(run.channels, (pairs, (Term(1.0, (Slot(2, n, 0),)),))))
        self._form = EdgeProduct(operands, tuple(paths))

    def scale(self, x: Tensor, scale: Tensor) -> Tensor:
        """``[..., dim]`` times ``[..., num_fields]``."""
        self.fields.check(x)
        return contract(self._form, [x, None, scale.to(x.dtype).expand(*x.shape[:-1], -1)])

    def dot(self, x: Tensor, other: Tensor) -> Tensor:
        """Two of ``[..., dim]`` to the invariants ``[..., num_fields]``."""
        self.fields.check(x)
        return contract(self._form, [x, other, None])

    def norm(self, x: Tensor, eps: float = 1e-6) -> Tensor:
        """The length of each field, rounded off near zero so that derivatives stay finite."""
        return (self.dot(x, x) + eps).sqrt()

    def extra_repr(self) -> str:
        return str(self.fields)
