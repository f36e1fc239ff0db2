"""The classifier and the U-Net that spheres and meshes share."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import nn
from ..geometry import Graph, Hierarchy
from ..groups import FieldType, field_type

# Makes a convolution from an input type, an output type and whether it has a bias.
MakeConv = Callable[..., Any]


class _Block(torch.nn.Module):
    def __init__(self, make_conv: MakeConv, in_fields: FieldType, out_fields: FieldType) -> None:
        super().__init__()
        self.conv = make_conv(in_fields, out_fields, bias=False)
        self.norm = nn.BatchNorm(out_fields)
        self.act = nn.Activation(out_fields, act=torch.nn.ReLU(inplace=out_fields.is_permutation))

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        return self.act(self.norm(self.conv(x, *graph)))


def frequencies(widths: Sequence[int], group: str) -> list[FieldType]:
    """The hidden types of SO(2) or O(2)."""
    return [field_type(f"{2 * width}x0+{width}x1+{width}x2", group) for width in widths]


def resolutions_after(strides: Sequence[int], layers: int, most: int) -> list[int]:
    """The resolution before each convolution, and after the last, up to ``most``."""
    if len(strides) != layers or not layers or not set(strides) <= {1, 2}:
        raise ValueError("Expected a stride of 1 or 2 for each width")
    return [min(count, most) for count in itertools.accumulate((s - 1 for s in strides), initial=0)]


class Classifier(torch.nn.Module):
    def __init__(
        self,
        make_conv: MakeConv,
        types: Sequence[FieldType],
        resolutions: Sequence[int],
        hidden: int,
        num_classes: int,
        aggr: str,
    ) -> None:
        super().__init__()
        self.steps = list(itertools.pairwise(resolutions))
        self.blocks = torch.nn.ModuleList(
            _Block(make_conv, *pair) for pair in itertools.pairwise(types)
        )
        self.pool = nn.GlobalPool(types[-1], aggr=aggr)
        self.head = torch.nn.Sequential(
            torch.nn.Linear(types[-1].num_fields, hidden),
            torch.nn.ReLU(),
            torch.nn.Linear(hidden, num_classes),
        )

    def forward(self, x: Tensor, surfaces: Hierarchy) -> Tensor:
        for block, (k, after) in zip(self.blocks, self.steps, strict=True):
            x = block(x, surfaces.within(k) if after == k else surfaces.down(k))
        graphs = len(surfaces.level_sizes)
        return self.head(self.pool(x, surfaces.batch_at(after) if graphs > 1 else None, graphs))


class UNet(torch.nn.Module):
    def __init__(
        self,
        make_conv: MakeConv,
        in_fields: FieldType,
        types: Sequence[FieldType],
        out_fields: FieldType,
    ) -> None:
        super().__init__()
        modules = torch.nn.ModuleList
        self.enter = modules(
            _Block(make_conv, *pair) for pair in itertools.pairwise([in_fields, *types])
        )
        self.refine = modules(_Block(make_conv, fields, fields) for fields in types)
        self.unpool = modules(nn.GaugeUnpool(fields, fields.group) for fields in types[1:])
        self.merge = modules(
            _Block(make_conv, fine + coarse, fine) for fine, coarse in itertools.pairwise(types)
        )
        self.head = make_conv(types[0], out_fields, bias=True)

    def forward(self, x: Tensor, surfaces: Hierarchy) -> Tensor:
        skips = []
        for k, (enter, refine) in enumerate(zip(self.enter, self.refine, strict=True)):
            x = enter(x, surfaces.down(k - 1) if k else surfaces.within(0))
            x = refine(x, surfaces.within(k))
            skips.append(x)
        for k in reversed(range(len(self.merge))):
            x = torch.cat([skips[k], self.unpool[k](x, *surfaces.up(k))], dim=-1)
            x = self.merge[k](x, surfaces.within(k))
        return self.head(x, *surfaces.within(0))
