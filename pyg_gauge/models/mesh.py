"""Networks on triangle meshes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from .. import nn
from ..geometry import MESH_FEATURES, Hierarchy
from ..groups import field_type
from ..transforms import MeshGauge
from ._surface_nets import Classifier, UNet, frequencies, resolutions_after


class _MeshNet(torch.nn.Module):
    network: torch.nn.Module

    def __init__(self, in_fields: Any, group: str, depth: int) -> None:
        super().__init__()
        self.in_fields, self.depth = field_type(in_fields, group), depth

    def prepare(self, mesh: Data) -> Data:
        """The mesh with its hierarchy, and with ``mesh_features`` unless it has an ``x``.

        What this adds has the model's dtype, or at least float32. ``pos`` stays as it is.
        """
        dtype = torch.promote_types(next(self.parameters()).dtype, torch.float32)
        return MeshGauge(depth=self.depth, features=mesh.x is None, dtype=dtype)(mesh)

    def forward(self, x: Tensor | Data, meshes: Hierarchy | None = None) -> Tensor:
        x, meshes = (x.x, x) if isinstance(x, Data) else (x, meshes)
        if x is None or not isinstance(meshes, Hierarchy) or meshes.depth < self.depth:
            raise ValueError(
                f"Expected 'x' on a hierarchy of depth {self.depth}: see model.prepare"
            )
        return self.network(x, meshes)


class MeshClassifier(_MeshNet):
    """Class scores ``[graphs, num_classes]`` for meshes that went through ``model.prepare``.

    Args:
        num_classes: The number of scores.
        in_fields: The input type; by default that of ``geometry.mesh_features``.
        widths: After each convolution, the number of fields of frequency 1 and of 2. There are
            twice as many scalars.
        strides: 1 or 2 for each convolution, with at least one 2.
        hidden: The width of the layer after global pooling.
        group: ``"O2"`` works on every mesh. ``"SO2"`` also tells mirror images apart.
    """

    def __init__(
        self,
        num_classes: int,
        in_fields: Any = MESH_FEATURES,
        widths: Sequence[int] = (16, 16, 16, 32),
        strides: Sequence[int] = (1, 2, 1, 2),
        hidden: int = 128,
        group: str = "O2",
    ) -> None:
        resolutions = resolutions_after(strides, len(widths), len(widths))
        super().__init__(in_fields, group, max(resolutions[-1] + 1, 2))
        self.config = {
            "num_classes": num_classes,
            "in_fields": str(self.in_fields),
            "widths": list(widths),
            "strides": list(strides),
            "hidden": hidden,
            "group": str(group),
        }
        types = [self.in_fields, *frequencies(widths, group)]
        self.network = Classifier(
            partial(nn.MeshConv, group=group), types, resolutions, hidden, num_classes, "mean"
        )


class MeshUNet(_MeshNet):
    """A field at each vertex: scalars for labels, or tangent vectors. See :class:`MeshClassifier`.

    Args:
        out_fields: The output type, such as ``"8xscalar"`` or ``"1xvector"``.
        in_fields: The input type.
        widths: One for each resolution, finest first.
        group: ``"O2"`` or ``"SO2"``.
    """

    def __init__(
        self,
        out_fields: Any,
        in_fields: Any = MESH_FEATURES,
        widths: Sequence[int] = (8, 16, 16),
        group: str = "O2",
    ) -> None:
        super().__init__(in_fields, group, max(len(widths), 2))
        self.out_fields = field_type(out_fields, group)
        self.config = {
            "out_fields": str(self.out_fields),
            "in_fields": str(self.in_fields),
            "widths": list(widths),
            "group": str(group),
        }
        self.network = UNet(
            partial(nn.MeshConv, group=group),
            self.in_fields,
            frequencies(widths, group),
            self.out_fields,
        )
