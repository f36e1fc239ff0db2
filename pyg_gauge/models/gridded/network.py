"""The network between the fields of a gridded model."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from ... import nn
from ...geometry import Graph, Hierarchy
from ...groups import FieldType


def _regular(width: int) -> str:
    return f"{width}xregular"


class _Residual(torch.nn.Module):
    """A gate gives the products that advection needs, yet grows no faster than its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.IcoConv(_regular(width), _regular(2 * width))
        self.mix = nn.Linear(_regular(width), _regular(width), "C6", bias=False)
        self.mix.weight.data *= 0.5

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        return self.mix(torch.nn.functional.glu(self.conv(x, *graph))) + x


class _Stage(torch.nn.ModuleList):
    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        for block in self:
            x = block(x, graph)
        return x


class GatedUNet(torch.nn.Module):
    """A residual U-Net without norms, so that training and a long rollout run the same function.

    It has ``blocks`` at each resolution on the way down, and as many on the way up.
    """

    def __init__(
        self,
        in_fields: FieldType,
        fixed_fields: FieldType,
        out_fields: FieldType,
        widths: Sequence[int],
        blocks: int,
    ) -> None:
        super().__init__()
        modules, steps = torch.nn.ModuleList, list(itertools.pairwise(map(_regular, widths)))
        self.enter = nn.IcoConv(in_fields, _regular(widths[0]), bias=False)
        self.enter_fixed = nn.IcoConv(fixed_fields, _regular(widths[0]))
        self.falling, self.rising = (
            modules(_Stage(_Residual(width) for _ in range(blocks)) for width in widths)
            for _ in range(2)
        )
        self.down = modules(nn.IcoConv(fine, coarse) for fine, coarse in steps)
        self.narrow = modules(nn.Linear(coarse, fine, "C6") for fine, coarse in steps)
        self.up = modules(nn.GaugeUnpool(fine) for fine, _ in steps)
        self.head = nn.IcoConv(_regular(widths[0]), out_fields)
        self.head.weight.data *= 0.05

    def forward(self, x: Tensor, fixed: Tensor, spheres: Hierarchy) -> Tensor:
        """``fixed`` is ``[N, dim]``, the same for every sample."""
        x = self.enter(x, *spheres.within(0)) + self.enter_fixed(fixed, *spheres.within(0))
        skips = []
        for k, stage in enumerate(self.falling):
            x = stage(self.down[k - 1](x, *spheres.down(k - 1)) if k else x, spheres.within(k))
            skips.append(x)
        for k in reversed(range(len(skips))):
            if k < len(self.up):
                x = self.up[k](self.narrow[k](x), *spheres.up(k)) + skips[k]
            x = self.rising[k](x, spheres.within(k))
        return self.head(x, *spheres.within(0))
