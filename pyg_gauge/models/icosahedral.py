"""Networks on the icosphere."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from .. import nn
from ..geometry import Hierarchy, icosphere_hierarchy
from ..groups import FieldType, field_type
from ._surface_nets import Classifier, UNet, resolutions_after


def _regular(widths: Sequence[int]) -> list[FieldType]:
    return [field_type(f"{width}xregular", "C6") for width in widths]


class _SphereNet(torch.nn.Module):
    """Holds its spheres, so that it needs nothing but a field."""

    def __init__(self, in_fields: Any, level: int, depth: int) -> None:
        super().__init__()
        self.in_fields = field_type(in_fields, "C6")
        self.geometry = torch.nn.Module()
        for name, tensor in icosphere_hierarchy(level, depth).items():
            self.geometry.register_buffer(name, tensor, persistent=False)

    @property
    def spheres(self) -> Hierarchy:
        return Hierarchy(**dict(self.geometry.named_buffers()))

    def _read(self, x: Tensor | Data, spheres: Hierarchy | None) -> tuple[Tensor, Hierarchy]:
        """Features and their geometry. A batch of plain spheres becomes ``[B, N, dim]``."""
        data, features = (x, x.x) if isinstance(x, Data) else (None, x)
        spheres = data if spheres is None and isinstance(data, Hierarchy) else spheres
        if spheres is not None:
            return features, spheres
        spheres = self.spheres
        count, given = spheres.count(0), features.size(-2) if features.dim() > 1 else 0
        if given != count * getattr(data, "num_graphs", 1):
            raise ValueError(
                f"This model takes fields on {count} nodes, got {list(features.shape)}"
            )
        if data is None or features.dim() > 2:
            return features, spheres
        if (
            "frame" in data
            and (data.frame.view(-1, count, 2, 3) - spheres.frame).abs().max() > 1e-4
        ):
            raise ValueError("A sphere in another gauge must come as a whole icosphere_hierarchy")
        return features.unflatten(-2, (-1, count)), spheres


class IcoClassifier(_SphereNet):
    """Class scores for a field on the icosphere, invariant under the 60 rotations.

    Args:
        in_fields: The input type.
        num_classes: The number of scores.
        level: The level of the input.
        widths: The number of regular fields after each convolution.
        strides: 1 or 2 for each convolution.
        hidden: The width of the layer after global pooling.

    Shapes:
        ``[B, N, dim]``, or a PyG batch with ``x``, to ``[B, num_classes]``
    """

    def __init__(
        self,
        in_fields: Any = "1xscalar",
        num_classes: int = 10,
        level: int = 4,
        widths: Sequence[int] = (16, 32, 32, 32, 48, 64),
        strides: Sequence[int] = (2, 2, 1, 1, 2, 1),
        hidden: int = 128,
    ) -> None:
        resolutions = resolutions_after(strides, len(widths), level)
        super().__init__(in_fields, level, resolutions[-1] + 1)
        self.config = {
            "in_fields": str(self.in_fields),
            "num_classes": num_classes,
            "level": level,
            "widths": list(widths),
            "strides": list(strides),
            "hidden": hidden,
        }
        types = [self.in_fields, *_regular(widths)]
        self.network = Classifier(nn.IcoConv, types, resolutions, hidden, num_classes, "max")

    def forward(self, x: Tensor | Data, spheres: Hierarchy | None = None) -> Tensor:
        return self.network(*self._read(x, spheres))


class IcoUNet(_SphereNet):
    """A field from a field: scalars for segmentation, vectors for wind, or any other type.

    Args:
        in_fields: The input type.
        out_fields: The output type.
        level: The level of both.
        widths: The number of regular fields at each resolution, finest first.

    Shapes:
        ``[B, N, in_fields.dim]``, or a PyG batch with ``x``, to the same with ``out_fields.dim``
    """

    def __init__(
        self, in_fields: Any, out_fields: Any, level: int = 4, widths: Sequence[int] = (8, 16, 32)
    ) -> None:
        super().__init__(in_fields, level, len(widths))
        self.out_fields = field_type(out_fields, "C6")
        self.config = {
            "in_fields": str(self.in_fields),
            "out_fields": str(self.out_fields),
            "level": level,
            "widths": list(widths),
        }
        self.network = UNet(nn.IcoConv, self.in_fields, _regular(widths), self.out_fields)

    def forward(self, x: Tensor | Data, spheres: Hierarchy | None = None) -> Tensor:
        shape = (x.x if isinstance(x, Data) else x).shape
        return self.network(*self._read(x, spheres)).reshape(*shape[:-1], self.out_fields.dim)
