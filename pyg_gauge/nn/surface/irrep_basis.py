from collections.abc import Callable

import torch
from torch import Tensor

from ...groups import FieldType
from ...groups.group import Irrep

Action = Callable[[Irrep], Tensor]


class IrrepBasis:
    """Fields written as irreps, in plain torch: the ``message()`` path's change of basis."""

    def __init__(self, fields: FieldType) -> None:
        self.fields = fields

    def positions(self, run: int, start: int, dim: int) -> Tensor:
        """Where a row holds the ``dim`` components from ``start`` on, of each field of a run."""
        columns = self.fields.split(torch.arange(self.fields.dim))
        return columns[run][:, start : start + dim].flatten()

    def decompose(self, x: Tensor, action: Action) -> Tensor:
        """Change to irreps, then multiply each by ``action(irrep)``, a matrix for each row."""
        return self._map(x, action, into_irreps=True)

    def compose(self, x: Tensor, action: Action) -> Tensor:
        """Multiply each irrep by ``action(irrep)``, then change back."""
        return self._map(x, action, into_irreps=False)

    def _map(self, x: Tensor, action: Action, into_irreps: bool) -> Tensor:
        parts = []
        for part, (_, field) in zip(self.fields.split(x), self.fields.runs, strict=True):
            matrices = x.new_zeros(x.size(-2), field.dim, field.dim)
            for start, irrep in field.placed_irreps():
                matrices[:, start : start + irrep.dim, start : start + irrep.dim] = action(irrep)
            if field.basis is not None:
                basis = x.new_tensor(field.basis)
                matrices = matrices @ basis if into_irreps else basis.T @ matrices
            parts.append(torch.einsum("...eui,eji->...euj", part, matrices))
        return self.fields.join(parts)
