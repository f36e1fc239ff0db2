"""Networks on the icosphere."""

from collections.abc import Sequence
from typing import Any

from .. import nn
from ..geometry import icosphere_hierarchy
from ..groups import FieldType, field_type
from ._sphere_net import SphereNet
from ._surface_nets import Classifier, UNet, resolutions_after


def _regular(widths: Sequence[int]) -> list[FieldType]:
    return [field_type(f"{width}xregular", "C6") for width in widths]


class IcoClassifier(SphereNet):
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
        super().__init__(
            field_type(in_fields, "C6"), icosphere_hierarchy(level, resolutions[-1] + 1)
        )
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


class IcoUNet(SphereNet):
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
        super().__init__(field_type(in_fields, "C6"), icosphere_hierarchy(level, len(widths)))
        self.out_fields = field_type(out_fields, "C6")
        self.config = {
            "in_fields": str(self.in_fields),
            "out_fields": str(self.out_fields),
            "level": level,
            "widths": list(widths),
        }
        self.network = UNet(nn.IcoConv, self.in_fields, _regular(widths), self.out_fields)
