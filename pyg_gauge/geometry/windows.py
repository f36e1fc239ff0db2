"""The windows that slide over an image, as a graph from its pixels to those of the result."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..groups import PlanarGroup
from ._limits import check_memory
from .hierarchy import Graph
from .lattice import lattice_edges

# The pixel that stands at a place, which may be outside of an axis of this length
_PADDINGS: dict[str, Callable[[int, int], int]] = {
    "zeros": lambda place, length: place,
    "circular": lambda place, length: place % length,
    "reflect": lambda place, length: abs(
        (place + length - 1) % max(2 * length - 2, 1) - length + 1
    ),
    "replicate": lambda place, length: min(max(place, 0), length - 1),
}


class Windows(NamedTuple):
    """The arguments of ``conv2d`` that say which pixels it reads."""

    size: int
    stride: int
    padding: int
    mode: str = "zeros"

    def check(self) -> None:
        if not all(isinstance(each, int) for each in self[:3]):
            raise ValueError("Give one integer for each of 'kernel_size', 'stride' and 'padding'")
        if min(self.size, self.stride) < 1 or self.padding < 0:
            raise ValueError("'kernel_size' and 'stride' must be positive, and 'padding' 0 or more")
        if self.mode not in _PADDINGS:
            raise ValueError(f"'padding_mode' must be one of {list(_PADDINGS)}, got {self.mode!r}")

    def count(self, length: int) -> int:
        """The number of windows along an axis."""
        if length + 2 * self.padding < self.size:
            raise ValueError(f"{length} pixels and their padding are fewer than the kernel's size")
        return (length + 2 * self.padding - self.size) // self.stride + 1

    def check_symmetry(self, shape: tuple[int, ...], group: PlanarGroup) -> None:
        """Refuse windows that leave out more at one end of an axis that the group turns over."""
        turned = (group.order > 1, group.rotations > 1)
        for length, is_turned in zip(shape, turned, strict=True):
            if is_turned and (length + 2 * self.padding - self.size) % self.stride:
                raise ValueError(
                    f"Windows of {self.size} with stride {self.stride} and padding {self.padding} "
                    f"do not lie symmetrically on {length} pixels, which breaks the symmetry "
                    f"{group}. Change the kernel's size or the image's, or pass strict=False."
                )

    def graph(self, shape: tuple[int, ...], group: PlanarGroup) -> Graph:
        height, width = shape
        counts = self.count(height), self.count(width)
        check_memory(math.prod(counts) * self.size**2, f"An image of {height} x {width}", "tiles")
        # Each edge is one tap of the rows with one tap of the columns.
        row, down, source_row = self._taps(height).T[:, :, None]
        column, across, source_column = self._taps(width).T
        ends = source_row * width + source_column, row * counts[1] + column
        middle = (self.size - 1) / 2
        offsets = torch.broadcast_tensors(down - middle, across - middle)
        edges = lattice_edges(offsets[0].flatten(), offsets[1].flatten(), torch.tensor(0), group)
        size = height * width, math.prod(counts)
        return Graph(torch.stack(ends).flatten(1), edges.pack(), None, size)

    def _taps(self, length: int) -> Tensor:
        """Along one axis, ``[taps, 3]``: a window, a place in it, and the pixel that it reads."""
        taps = []
        for window in range(self.count(length)):
            for place in range(self.size):
                pixel = _PADDINGS[self.mode](window * self.stride + place - self.padding, length)
                if 0 <= pixel < length:
                    taps.append((window, place, pixel))
        return torch.tensor(taps)
