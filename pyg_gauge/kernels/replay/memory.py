"""The buffers of a program, and the tensors and numbers that follow their sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .steps import Affine, Buffer, View, find

_HEADROOM = 1.25  # so that a batch that is a little larger needs no new memory
_MOST_IDLE_BYTES = 64 << 20


def factor_matrix(numbers: Sequence[int | Affine], width: int) -> np.ndarray:
    """Its product with a point gives the numbers there."""
    padding = (0,) * (width - 1)
    rows = [each.factors if isinstance(each, Affine) else (each, *padding) for each in numbers]
    return np.array(rows, np.int64).reshape(len(rows), width)


class Memory:
    """One storage for each group of buffers, beside the ``external`` ones.

    Attributes:
        addresses: The start of each buffer, by its number.
    """

    def __init__(
        self,
        groups: Sequence[Sequence[Buffer]],
        buffer_bytes: Sequence[Any],
        external: dict[Buffer, Any],
        device: torch.device,
        point: tuple[int, ...],
    ) -> None:
        self._storages = dict(external)
        self._own = [torch.UntypedStorage(0, device=device) for _ in groups]
        for group, storage in zip(groups, self._own, strict=True):
            self._storages |= dict.fromkeys(group, storage)
        members = [buffer_bytes[buffer.number] for group in groups for buffer in group]
        self._needs = factor_matrix(members, len(point))
        self._starts = np.cumsum([0, *map(len, groups)])[:-1]
        self._capacity = np.zeros(len(groups), np.int64)
        self.addresses = np.zeros(len(buffer_bytes) + 1, np.int64)  # the last is for no buffer
        self._tensors: dict[View, Tensor] = {}
        self._varying: list[tuple[Tensor, View]] = []
        self._point: tuple[int, ...] = ()
        self.resize(point)

    def tensor(self, view: View) -> Tensor:
        """The one tensor for this view, which :meth:`resize` keeps up to date."""
        if view not in self._tensors:
            storage = self._storages[view.buffer]
            with torch.inference_mode(False):
                tensor = torch.empty(0, dtype=view.dtype, device=storage.device)
                self._tensors[view] = tensor.set_(storage, *self._layout(view))
            if any(find(Affine, view)):
                self._varying.append((tensor, view))
                self._layouts: np.ndarray | None = None
        return self._tensors[view]

    def _layout(self, view: View) -> tuple[int, list[int], list[int]]:
        def values(numbers: Sequence[Any]) -> list[int]:
            return [each.at(self._point) if isinstance(each, Affine) else each for each in numbers]

        return values([view.offset])[0], values(view.shape), values(view.strides)

    def resize(self, point: tuple[int, ...]) -> bool:
        """Make room for the sizes at ``point``. True if any buffer has moved."""
        needed = (
            np.maximum.reduceat(self._needs @ point, self._starts) if self._own else self._capacity
        )
        idle = self._capacity.sum() - 2 * needed.sum()
        moving = np.flatnonzero((needed > self._capacity) | (idle > _MOST_IDLE_BYTES)).tolist()
        for n in moving:  # a storage keeps its contents, and its tensors stay valid
            self._capacity[n] = needed[n] * (_HEADROOM if self._point else 1)
            self._own[n].resize_(int(self._capacity[n]))
        if moving or not self._point:
            for buffer, storage in self._storages.items():
                self.addresses[buffer.number] = storage.data_ptr()
        self._point = point
        if self._varying:
            self._reshape()
        return bool(moving)

    def _reshape(self) -> None:
        if self._layouts is None:
            numbers = [n for _, v in self._varying for n in (v.offset, *v.shape, *v.strides)]
            self._layouts = factor_matrix(numbers, len(self._point))
        numbers, start = (self._layouts @ self._point).tolist(), 0
        for tensor, view in self._varying:
            middle = start + 1 + len(view.shape)
            stop = middle + len(view.shape)
            tensor.as_strided_(numbers[start + 1 : middle], numbers[middle:stop], numbers[start])
            start = stop
