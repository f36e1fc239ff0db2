"""Total charge and spin as inputs of a network."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .._expect import expect
from .._private import is_traced

CONDITIONS = "charge", "spin"


def state_name(state: Mapping[str, float]) -> str:
    return " and ".join(f"{name} {value:g}" for name, value in state.items())


def structure_sizes(batch: Tensor) -> Tensor:
    """For each atom, how many its structure has. No shape depends on the number of structures."""
    sizes = torch.zeros_like(batch).index_add(0, batch, torch.ones_like(batch))
    return sizes.index_select(0, batch)


class States(torch.nn.Module):
    """The combinations of charge and spin that a network knows, each with features of its own.

    They are categories, since nothing says that an ion lies between its neighbours in charge.

    Args:
        known: Such as ``[{"charge": 0}, {"charge": -1}]``.
        width: The number of features that are added to each atom's.
    """

    values: Tensor

    def __init__(self, known: Sequence[Mapping[str, int]], width: int) -> None:
        super().__init__()
        self.conditions = tuple(name for name in CONDITIONS if name in known[0])
        if not self.conditions or any(set(each) != set(self.conditions) for each in known):
            raise ValueError(f"Each state must name 'charge', 'spin' or both, alike: got {known}")
        self.known = tuple({name: int(each[name]) for name in self.conditions} for each in known)
        values = torch.tensor([list(each.values()) for each in self.known])
        self.register_buffer("values", values, persistent=False)
        self.features = torch.nn.Parameter(torch.zeros(len(known), width))

    def numbers(self, conditions: Tensor) -> Tensor:
        """The place among the known states of each row of ``[rows, len(conditions)]``."""
        if conditions.shape[1:] != (len(self.conditions),):
            raise ValueError(f"Expected a column for each of {self.conditions}")
        matches = (conditions[:, None] == self.values.to(conditions.device)).all(dim=2)
        is_known = matches.any(dim=1)
        if conditions.is_cpu and not is_traced() and not is_known.all():
            unknown = dict(zip(self.conditions, conditions[~is_known][0].tolist(), strict=True))
            raise ValueError(
                f"The model never saw {state_name(unknown)}. It knows "
                f"{'; '.join(map(state_name, self.known))}."
            )
        expect(is_known.all(), "The model never saw this charge or spin")
        return matches.long().argmax(dim=1)

    def are_neutral(self, numbers: Tensor) -> Tensor | bool:
        return "charge" not in self.conditions or self.values[:, 0].index_select(0, numbers) == 0
