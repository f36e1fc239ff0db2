"""The processes that train together."""

from typing import Any

import torch
import torch.distributed as dist

from .. import _signals


class Team:
    """This process among the others. They talk on the CPU, so that no GPU has to wait."""

    def __init__(self, distributed: bool = False) -> None:
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
        self._group: Any = dist.new_group(backend="gloo") if distributed else None

    def gather(self, value: Any) -> list[Any]:
        """Everyone's ``value``, by rank."""
        values = [value] * self.size
        if self._group is not None:
            dist.all_gather_object(values, value, self._group)
        return values

    def largest(self, *numbers: float) -> list[float]:
        """For each of the numbers, the largest that anyone has."""
        if self._group is None:
            return list(numbers)
        shared = torch.tensor(numbers, dtype=torch.float64)
        dist.all_reduce(shared, dist.ReduceOp.MAX, self._group)
        return shared.tolist()

    def stop_signal(self) -> int:
        """The signal that has asked any member to stop, or else 0."""
        return int(self.largest(_signals.received())[0])

    def stop_if_asked(self) -> None:
        if number := self.stop_signal():
            raise _signals.Stopped(number)
