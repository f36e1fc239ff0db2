import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._private import is_eager
from ...groups import FieldType


class ScalarBias(torch.nn.Module):
    """One learned constant for each scalar or regular field; no other field may have one."""

    source: Tensor
    _padding: int | None = None

    def __init__(self, fields: FieldType) -> None:
        super().__init__()
        biased = torch.tensor([field.is_permutation for n, field in fields.runs for _ in range(n)])
        source = (biased.cumsum(0) * biased)[fields.component_fields()]
        self.register_buffer("source", source, persistent=False)
        self.weight = torch.nn.Parameter(torch.zeros(int(biased.sum())))
        # As a rule, scalars come first and nothing else has a bias.
        count = len(self.weight)
        if source.count_nonzero() == count == source[:count].count_nonzero():
            self._padding = len(source) - count

    @classmethod
    def where_possible(cls, fields: FieldType, wanted: bool) -> "ScalarBias | None":
        possible = any(field.is_permutation for _, field in fields.runs)
        return cls(fields) if wanted and possible else None

    def reset_parameters(self) -> None:
        torch.nn.init.zeros_(self.weight)

    def add_to(self, fresh: Tensor) -> Tensor:
        """In place where that is safe, so ``fresh`` must be nobody else's."""
        return fresh.add_(self()) if is_eager(fresh) else fresh + self()

    def forward(self) -> Tensor:
        """The bias of each component, ``[fields.dim]``."""
        if self._padding is not None:
            return pad(self.weight, (0, self._padding)) if self._padding else self.weight
        return pad(self.weight, (1, 0)).index_select(0, self.source)
