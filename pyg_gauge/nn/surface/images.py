"""Layers that take and give images ``[B, C, H, W]``, whose channels are fields."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.inits import reset

from ...geometry import Graph
from ...geometry.windows import Windows
from ...groups import FieldType, Group, PlanarGroup, field_type, planar_group
from ...groups.stencil import MAX_RINGS, square_offsets, stencil
from ...kernels.prepared import adopt
from ..base.fused_message_passing import PathChoice
from .finite_kernel import FiniteKernel
from .surface_conv import SurfaceConv


def _pixel_group(group: Group | str) -> PlanarGroup:
    if (found := planar_group(group)).rotations not in (1, 2, 4):
        raise ValueError(f"Pixels do not have the symmetry {found}. Use C1, C2, C4, D1, D2 or D4.")
    return found


def _check_images(x: Tensor, fields: FieldType) -> None:
    if x.dim() not in (3, 4) or x.size(-3) != fields.dim:
        raise ValueError(
            f"Fields {fields} need images [B, {fields.dim}, H, W], got {list(x.shape)}"
        )


def _graph(
    windows: Windows, shape: tuple[int, ...], group: PlanarGroup, device: torch.device
) -> Graph:
    edge_index, edge_geom, _, size = windows.graph(shape, group)
    return Graph(adopt(edge_index.to(device)), edge_geom.to(device), None, size)


_kept_graph = lru_cache(maxsize=16)(torch.inference_mode(False)(_graph))


class _WindowConv(SurfaceConv):
    def __init__(
        self,
        in_fields: Any,
        out_fields: Any,
        group: PlanarGroup,
        size: int,
        bias: bool,
        path: PathChoice,
    ) -> None:
        super().__init__(in_fields, out_fields, group, None, path)
        taps = stencil(group, tuple(square_offsets(size)))
        self._build(FiniteKernel(taps, self.in_fields, self.out_fields), bias)


class ImageConv(torch.nn.Module):
    """A group convolution of images, such as p4 or p4m (arXiv 1602.07576), with any fields.

    It is :class:`GaugeConv` with the arguments of ``torch.nn.Conv2d``, and its weights span every
    equivariant kernel of its size. A vector's components point right and down. The result is
    stored with its channels last.

    Args:
        in_fields: The input type, such as ``"3xscalar"``.
        out_fields: The output type, such as ``"16xregular"``.
        group: ``"C4"`` for p4, ``"D4"`` for p4m, or one of their subgroups.
        kernel_size: From 1 to 9.
        stride: The step between windows.
        padding: The pixels added on each side; by default ``(kernel_size - 1) // 2``.
        padding_mode: ``"zeros"``, ``"circular"``, ``"reflect"`` or ``"replicate"``.
        bias: Add a learned constant to scalar and regular fields.
        strict: Refuse an image on which a stride's windows do not lie symmetrically, since the
            layer is not equivariant there.
        path: See :class:`FusedMessagePassing`.

    Shapes:
        ``[B, in_fields.dim, H, W]`` to ``[B, out_fields.dim, H', W']``, as for ``Conv2d``
    """

    def __init__(
        self,
        in_fields: Any,
        out_fields: Any,
        group: Group | str,
        kernel_size: int = 3,
        stride: int = 1,
        padding: int | None = None,
        padding_mode: str = "zeros",
        bias: bool = True,
        strict: bool = True,
        path: PathChoice = "auto",
    ) -> None:
        super().__init__()
        if kernel_size not in range(1, 2 * MAX_RINGS + 2):
            raise ValueError(
                f"'kernel_size' must be from 1 to {2 * MAX_RINGS + 1}, got {kernel_size}"
            )
        padding = (kernel_size - 1) // 2 if padding is None else padding
        self.windows, self.strict = Windows(kernel_size, stride, padding, padding_mode), strict
        self.windows.check()
        self.group = _pixel_group(group)
        self.conv = _WindowConv(in_fields, out_fields, self.group, kernel_size, bias, path)
        self.in_fields, self.out_fields = self.conv.in_fields, self.conv.out_fields

    def reset_parameters(self) -> None:
        self.conv.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        _check_images(x, self.in_fields)
        shape = tuple(map(int, x.shape[-2:]))
        out_shape = [self.windows.count(length) for length in shape]
        if self.strict:
            self.windows.check_symmetry(shape, self.group)
        build = _graph if torch.compiler.is_compiling() else _kept_graph
        graph = build(self.windows, shape, self.group, x.device)
        return self.conv((x.flatten(-2).mT, None), *graph).unflatten(-2, out_shape).movedim(-1, -3)

    def extra_repr(self) -> str:
        return str(self.windows)


class ImagePool(torch.nn.Module):
    """The mean or the maximum of each window of an image. Padding counts in neither.

    Args:
        fields: The type of the channels.
        group: As for :class:`ImageConv`.
        kernel_size: The side of a window.
        stride: By default the kernel's size.
        padding: The pixels added on each side.
        aggr: ``"mean"``, or ``"max"`` if all fields are scalar or regular.
        strict: As for :class:`ImageConv`.
    """

    def __init__(
        self,
        fields: Any,
        group: Group | str,
        kernel_size: int = 2,
        stride: int | None = None,
        padding: int = 0,
        aggr: str = "mean",
        strict: bool = True,
    ) -> None:
        super().__init__()
        self.group, self.aggr, self.strict = _pixel_group(group), aggr, strict
        self.fields = field_type(fields, self.group)
        self.windows = Windows(kernel_size, kernel_size if stride is None else stride, padding)
        self.windows.check()
        if aggr != "mean" and (aggr != "max" or not self.fields.is_permutation):
            raise ValueError(f"aggr={aggr!r} is not equivariant on {self.fields}. Use 'mean'.")

    def forward(self, x: Tensor) -> Tensor:
        _check_images(x, self.fields)
        if self.strict:
            self.windows.check_symmetry(x.shape[-2:], self.group)
        if self.aggr == "max":
            return torch.nn.functional.max_pool2d(x, *self.windows[:3])
        return torch.nn.functional.avg_pool2d(x, *self.windows[:3], count_include_pad=False)

    def extra_repr(self) -> str:
        return f"{self.fields}, {self.windows}, aggr={self.aggr}"


class Pixelwise(torch.nn.Sequential):
    """Layers for each node, such as :class:`BatchNorm`, applied in turn to images."""

    def reset_parameters(self) -> None:
        for layer in self:
            reset(layer)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(-3, -1)).movedim(-1, -3)
