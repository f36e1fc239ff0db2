"""Networks on the sphere's exact geometry, which hardly change under any rotation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from .. import nn
from ..geometry import Hierarchy, icosphere, sphere_hierarchy
from ..geometry.icosahedral import draw_rotations
from ..geometry.latlon import node_spacing
from ..groups import field_type
from ..kernels.prepared import adopt
from ._sphere_net import SphereNet
from ._surface_nets import AreaClassifier, UNet, circles, resolutions_after

_conv = partial(nn.MeshConv, continuous=True)
_PLACEMENTS = 32


def _hierarchy(points: Any, level: int, depth: int, reach: float) -> Hierarchy:
    return sphere_hierarchy(points, depth, node_spacing(10 * 4**level + 2), reach)


class _GraphNet(SphereNet):
    """In training, each call puts the coarser lattices in one of several places on the sphere.

    A network whose lattices stood still would learn to tell north by their irregularities.
    """

    def __init__(self, in_fields: Any, level: int, depth: int, reach: float) -> None:
        self._shape, sphere = (level, depth, reach), icosphere(level)
        points = Data(pos=sphere.pos, frame=sphere.frame)
        super().__init__(field_type(in_fields, "SO2"), _hierarchy(points, *self._shape))
        self._placements: dict[tuple[Any, ...], dict[str, Tensor]] = {}

    def _spheres_for_a_call(self) -> Hierarchy:
        spheres = self.spheres
        if not self.training or spheres.depth == 1:
            return spheres
        number = int(torch.randint(_PLACEMENTS, ()))
        key = number, spheres.pos.device, spheres.pos.dtype
        if key not in self._placements:
            # Only the graphs between the input's nodes and the next resolution change.
            turn = draw_rotations("random", 1, np.random.default_rng(number))[0].to(spheres.pos)
            points = Data(pos=spheres.pos @ turn, frame=spheres.frame @ turn, area=spheres.area)
            turned = _hierarchy(points, self._shape[0], 2, self._shape[2])
            indices = {name: adopt(turned[name]) for name in ("down_index", "up_index")}
            self._placements[key] = indices | {n: turned[n] for n in ("down_geom", "up_geom")}
        return spheres.update(self._placements[key])

    def spheres_on(self, points: Any) -> Hierarchy:
        """The model's graphs on other points, for ``model(x, spheres)``.

        The points are as for :func:`~pyg_gauge.geometry.sphere_graph`, and should be about as
        dense as those of the model's level.
        """
        weight = next(self.parameters())
        spheres = _hierarchy(points, *self._shape).to(weight.device)
        dtype = torch.promote_types(weight.dtype, torch.float32)
        return spheres.apply(lambda each: each.to(dtype) if each.is_floating_point() else each)


class SphereClassifier(_GraphNet):
    """Class scores for a field on the sphere, nearly invariant under every rotation.

    It takes fields on ``icosphere(level)``, or on any points through :meth:`spheres_on`.

    Args:
        in_fields: The input type, of SO(2).
        num_classes: The number of scores.
        level: The icosphere whose spacing sets the size of the kernels.
        widths: After each convolution, the number of fields of each frequency up to 2.
        strides: 1 or 2 for each of them.
        hidden: The number of scalars that one more convolution gives for global pooling.
        reach: The radius of a kernel, in spacings of its resolution.

    Shapes:
        ``[B, N, dim]``, or a PyG batch with ``x``, to ``[B, num_classes]``
    """

    def __init__(
        self,
        in_fields: Any = "1xscalar",
        num_classes: int = 10,
        level: int = 4,
        widths: Sequence[int] = (16, 16, 24, 32),
        strides: Sequence[int] = (2, 2, 1, 1),
        hidden: int = 128,
        reach: float = 2.6,
    ) -> None:
        resolutions = resolutions_after(strides, len(widths), level)
        super().__init__(in_fields, level, resolutions[-1] + 1, reach)
        self.config = {
            "in_fields": str(self.in_fields),
            "num_classes": num_classes,
            "level": level,
            "widths": list(widths),
            "strides": list(strides),
            "hidden": hidden,
            "reach": reach,
        }
        types = [self.in_fields, *circles(widths, "SO2")]
        resolutions.append(resolutions[-1])
        self.network = AreaClassifier(_conv, types, resolutions, hidden, num_classes)


class SphereUNet(_GraphNet):
    """A field from a field, nearly equivariant under every rotation.

    Args:
        in_fields: The input type, of SO(2).
        out_fields: The output type.
        level: As for :class:`SphereClassifier`.
        widths: The same, with one for each resolution, finest first.
        reach: The same.

    Shapes:
        ``[B, N, in_fields.dim]``, or a PyG batch with ``x``, to the same with ``out_fields.dim``
    """

    def __init__(
        self,
        in_fields: Any,
        out_fields: Any,
        level: int = 4,
        widths: Sequence[int] = (8, 16, 16),
        reach: float = 2.6,
    ) -> None:
        super().__init__(in_fields, level, len(widths), reach)
        self.out_fields = field_type(out_fields, "SO2")
        self.config = {
            "in_fields": str(self.in_fields),
            "out_fields": str(self.out_fields),
            "level": level,
            "widths": list(widths),
            "reach": reach,
        }
        types = circles(widths, "SO2")
        self.network = UNet(_conv, self.in_fields, types, self.out_fields, nn.FourierActivation)
