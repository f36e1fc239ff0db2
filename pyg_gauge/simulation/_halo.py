"""The atoms of other MPI ranks that send messages to this rank's."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


class Halo:
    """Fills their rows, which follow this rank's own. Every rank must make the same calls.

    Args:
        comm: mpi4py's communicator.
        owned: The ids of this rank's atoms, in the order of their rows.
        wanted: The ids of the others, sorted.
    """

    def __init__(self, comm: Any, owned: np.ndarray, wanted: np.ndarray) -> None:
        self.comm, self.owned = comm, len(owned)
        # For each rank: which of our rows it wants, and where they come in its list.
        shared = [
            np.intersect1d(owned, theirs, assume_unique=True, return_indices=True)[1:]
            for theirs in comm.allgather(wanted)
        ]
        sent = [rows for rows, _ in shared]
        received = comm.alltoall([places for _, places in shared])
        self._sent_counts, self._received_counts = (
            np.array(list(map(len, each))) for each in (sent, received)
        )
        self._sent = torch.from_numpy(np.concatenate(sent))
        self._received = torch.from_numpy(np.concatenate(received)) + self.owned

    def __call__(self, x: Tensor) -> Tensor:
        return _Exchange.apply(x, self)

    def fill(self, x: Tensor) -> Tensor:
        rows = self._swap(x[self._sent], self._sent_counts, self._received_counts)
        return x.index_copy(0, self._received.to(x.device), rows)

    def return_gradients(self, gradient: Tensor) -> Tensor:
        rows = self._swap(gradient[self._received], self._received_counts, self._sent_counts)
        total = gradient.index_add(0, self._sent.to(gradient.device), rows)
        total[self.owned :] = 0
        return total

    def _swap(self, rows: Tensor, counts: np.ndarray, expected: np.ndarray) -> Tensor:
        width = rows.shape[1:].numel()
        arrived = torch.empty(expected.sum(), *rows.shape[1:], dtype=rows.dtype)
        self.comm.Alltoallv(
            [rows.contiguous().numpy(force=True), counts * width],
            [arrived.numpy(), expected * width],
        )
        return arrived.to(rows.device)


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, halo: Halo) -> Tensor:
        ctx.halo = halo
        return halo.fill(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.halo.return_gradients(gradient), None
