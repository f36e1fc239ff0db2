"""Equivariance on surfaces."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

from ..geometry import Hierarchy, change_gauge, group_of, icosahedral_rotations, rotate_field
from ..groups import FieldType, field_type, planar_group
from ._compare import compare, declared, prepare, seeded_float64, to_float64


class _Trial:
    """A float64 copy of a function, with its input and output and the surfaces they lie on."""

    def __init__(
        self, function: Any, x: Tensor, surface: Data, in_fields: Any, out_fields: Any
    ) -> None:
        self.group, self.x, self.surface = (
            group_of(surface.edge_geom),
            to_float64(x),
            to_float64(surface),
        )
        self._function, self._call = function, prepare(function)
        self.levels = [self.surface]
        if isinstance(self.surface, Hierarchy):
            self.levels = list(map(self.surface.surface, range(self.surface.depth)))
        in_fields = in_fields or declared(function, "in_fields", "fields")
        if in_fields is None:
            raise ValueError("Say what the input is, as in in_fields='1xscalar+1xvector'")
        if isinstance(in_fields, FieldType):  # O2 layers run on meshes that SO2 would do for
            self.group = planar_group(in_fields.group)
        self.in_fields = field_type(in_fields, self.group)
        self.out = self(self.x, self.surface)
        out_fields = out_fields or declared(function, "out_fields", "fields") or self.out.size(-1)
        self.out_fields: FieldType = field_type(out_fields, self.group)
        self.source, self.target = self._level_of(self.x), self._level_of(self.out)
        if self.source is None:
            raise ValueError(f"'x' of shape {list(x.shape)} is no field on this surface")

    def __call__(self, x: Tensor, surface: Data) -> Tensor:
        if isinstance(self._function, MessagePassing):
            return self._call(x, surface.edge_index, surface.edge_geom)
        is_module = isinstance(self._function, torch.nn.Module)
        takes_surface = not is_module or isinstance(surface, Hierarchy)
        return self._call(x, surface) if takes_surface else self._call(x)

    def _level_of(self, x: Tensor) -> int | None:
        sizes = [level.num_nodes for level in self.levels]
        return sizes.index(x.size(-2)) if x.dim() == self.x.dim() and x.size(-2) in sizes else None


def assert_gauge_equivariant(
    function: Callable[..., Tensor],
    x: Tensor,
    surface: Data,
    in_fields: Any = None,
    out_fields: Any = None,
    tolerance: float = 1e-10,
    seed: int = 0,
) -> float:
    """Check ``function`` under an independent random gauge at each node, and return the error.

    It runs in float64, as :func:`assert_equivariant` does. A ``MessagePassing`` layer is called
    with the surface's edges. Another module is called with ``x`` alone, or with ``(x, surface)``
    if that is a ``Hierarchy``. A plain function always gets ``(x, surface)``. An output that lies
    on no resolution of the surface must be invariant.

    Args:
        function: A module or function.
        x: A field ``[..., N, dim]``.
        surface: Its geometry.
        in_fields: The input type, if the function has no such attribute.
        out_fields: The output type, likewise; scalars by default.
        tolerance: The largest error, as a share of the largest output.
        seed: Chooses the gauges and the disturbance of the parameters.
    """
    errors = []
    with seeded_float64(seed):
        trial = _Trial(function, x, surface, in_fields, out_fields)
        counts = [level.num_nodes for level in trial.levels]
        for _ in range(2):
            angle, flip = trial.group.sample(sum(counts))
            gauges = list(zip(angle.split(counts), flip.split(counts), strict=True))
            moved = trial.in_fields.transform(trial.x, *gauges[trial.source or 0])
            expected = trial.out
            if trial.target is not None:
                expected = trial.out_fields.transform(expected, *gauges[trial.target])
            found = trial(moved, change_gauge(trial.surface, angle, flip))
            errors.append(compare(found, expected, tolerance, "a change of gauge"))
    return max(errors)


def assert_icosahedral_equivariant(
    function: Callable[..., Tensor],
    x: Tensor,
    sphere: Data,
    in_fields: Any = None,
    out_fields: Any = None,
    tolerance: float = 1e-10,
    seed: int = 0,
) -> float:
    """Check ``function`` under all 60 rotations. See :func:`assert_gauge_equivariant`."""
    errors = []
    with seeded_float64(seed):
        trial = _Trial(function, x, sphere, in_fields, out_fields)
        for number, rotation in enumerate(icosahedral_rotations()):
            moved = rotate_field(
                trial.x, trial.in_fields, trial.levels[trial.source or 0], rotation
            )
            expected = trial.out
            if trial.target is not None:
                expected = rotate_field(
                    expected, trial.out_fields, trial.levels[trial.target], rotation
                )
            errors.append(
                compare(trial(moved, trial.surface), expected, tolerance, f"rotation {number}")
            )
    return max(errors)
