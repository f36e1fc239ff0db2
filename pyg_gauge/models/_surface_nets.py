"""The classifier and the U-Net that spheres and meshes share."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import nn
from ..geometry import Graph, Hierarchy
from ..geometry.hierarchy import resolution_key
from ..groups import FieldType, field_type

# Makes a convolution from an input type, an output type and whether it has a bias.
MakeConv = Callable[..., Any]
MakeAct = Callable[[FieldType], torch.nn.Module]


def _exact_activation(fields: FieldType) -> torch.nn.Module:
    return nn.Activation(fields, act=torch.nn.ReLU(inplace=fields.is_permutation))


class _Block(torch.nn.Module):
    def __init__(
        self, make_conv: MakeConv, make_act: MakeAct, in_fields: FieldType, out_fields: FieldType
    ) -> None:
        super().__init__()
        self.conv = make_conv(in_fields, out_fields, bias=False)
        self.norm, self.act = nn.BatchNorm(out_fields), make_act(out_fields)

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        return self.act(self.norm(self.conv(x, *graph)))


def frequencies(widths: Sequence[int], group: str) -> list[FieldType]:
    """The hidden types of SO(2) or O(2)."""
    return [field_type(f"{2 * width}x0+{width}x1+{width}x2", group) for width in widths]


def circles(widths: Sequence[int], group: str) -> list[FieldType]:
    """The same for :class:`~pyg_gauge.nn.FourierActivation`, in the kernels' own layout."""
    return [field_type(f"{n}x0+{n}x1+{n}x2", group).by_component() for n in widths]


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
        make_act: MakeAct = _exact_activation,
    ) -> None:
        super().__init__()
        self.steps = list(itertools.pairwise(resolutions))
        self.blocks = torch.nn.ModuleList(
            _Block(make_conv, make_act, *pair) for pair in itertools.pairwise(types)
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
        return self.head(self.read_out(x, surfaces, after))

    def read_out(self, x: Tensor, surfaces: Hierarchy, k: int) -> Tensor:
        graphs = len(surfaces.level_sizes)
        return self.pool(x, surfaces.batch_at(k) if graphs > 1 else None, graphs)


class _SampleNorm(torch.nn.BatchNorm1d):
    """Means differ little between samples, beside their size. A lone sample has no statistics."""

    def forward(self, x: Tensor) -> Tensor:
        state = self.running_mean, self.running_var, self.weight, self.bias
        return torch.nn.functional.batch_norm(x, *state, training=self.training and len(x) > 1)


class AreaClassifier(Classifier):
    """It ends in ``hidden`` scalars, and reads out their mean by area."""

    def __init__(
        self,
        make_conv: MakeConv,
        types: Sequence[FieldType],
        resolutions: Sequence[int],
        hidden: int,
        num_classes: int,
    ) -> None:
        types = [*types, types[0].scalars(hidden)]
        super().__init__(
            make_conv, types, resolutions, hidden, num_classes, "sum", nn.FourierActivation
        )
        self.head.insert(0, _SampleNorm(hidden))

    def read_out(self, x: Tensor, surfaces: Hierarchy, k: int) -> Tensor:
        area = surfaces[resolution_key("area", k)][:, None].to(x)
        totals = super().read_out(area.expand(-1, x.size(-1)), surfaces, k)
        return super().read_out(x * area, surfaces, k) / totals


class UNet(torch.nn.Module):
    def __init__(
        self,
        make_conv: MakeConv,
        in_fields: FieldType,
        types: Sequence[FieldType],
        out_fields: FieldType,
        make_act: MakeAct = _exact_activation,
    ) -> None:
        super().__init__()
        modules, block = torch.nn.ModuleList, partial(_Block, make_conv, make_act)
        self.enter = modules(block(*pair) for pair in itertools.pairwise([in_fields, *types]))
        self.refine = modules(block(fields, fields) for fields in types)
        self.unpool = modules(nn.GaugeUnpool(fields, fields.group) for fields in types[1:])
        self.merge = modules(
            block(fine + coarse, fine) for fine, coarse in itertools.pairwise(types)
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
