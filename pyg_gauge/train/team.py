"""The processes that train together."""

from typing import Any

import torch
import torch.distributed as dist


class Team:
    """This process among the others. They talk on the CPU, so that no GPU has to wait."""

    def __init__(self, distributed: bool = False) -> None:
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
        self._group = dist.new_group(backend="gloo") if distributed else None

    def gather(self, value: Any) -> list[Any]:
        """Everyone's ``value``, by rank."""
        values = [value] * self.size
        if self._group is not None:
            dist.all_gather_object(values, value, self._group)
        return values

    def leaders(self, number: float) -> float:
        """The number that rank 0 has."""
        if self._group is None:
            return number
        shared = torch.tensor(number, dtype=torch.float64)
        dist.broadcast(shared, 0, self._group)
        return float(shared)
