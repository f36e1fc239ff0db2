"""What a forecaster and a diagnoser share: the way from a grid, over the sphere, to a grid."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import nn
from ...geometry import icosphere_hierarchy, vectors_from_3d
from ...geometry.earth_grid import EarthGrid
from ...readers.variables import scalars_and_vectors
from .._sphere_net import HoldsSpheres
from .climate import Climate, harmonics, per_field
from .network import GatedUNet

Counts = tuple[int, int]  # of scalar fields, and of vector fields

# A node is known if this share of it is, so that coasts and small regions reach the network.
MIN_VALID = 0.05
_LEARNED: Counts = 4, 2


def joined(states: Sequence[Tensor], scalars: int, *more_scalars: Tensor) -> Tensor:
    """Several arrays of one layout as one, with all scalars before all vectors."""
    firsts, lasts = [x[..., :scalars] for x in states], [x[..., scalars:] for x in states]
    return torch.cat([*firsts, *more_scalars, *lasts], dim=-1)


class GriddedModel(HoldsSpheres):
    """It reads *lifted* states: anomalies on the grid's cells, followed by the same on the nodes.

    So data are resampled once, however often a state is used. NaN marks what is unknown.
    """

    config: dict[str, Any]
    fixed: Tensor
    covered: Tensor

    def __init__(
        self,
        inputs: Climate,
        copies: int,
        outputs: Counts,
        static: Sequence[str],
        gaps: Sequence[int],
        cycles: Sequence[str],
        level: int,
        widths: Sequence[int],
        blocks: int,
    ) -> None:
        super().__init__(icosphere_hierarchy(level, len(widths)))
        self.config = {
            "static": list(static),
            "gaps": list(gaps),
            "cycles": list(cycles),
            "level": level,
            "widths": list(widths),
            "blocks": blocks,
        }
        self.inputs, self.gaps, self.cycles = inputs, list(gaps), list(cycles)
        self._scalars, vectors = inputs.layout.counts
        self.cells, self.nodes = len(inputs.mean), self.spheres.count(0)
        self._written = outputs
        read = copies * self._scalars, copies * vectors
        in_fields = scalars_and_vectors(read[0] + len(gaps) + 2 * len(cycles), read[1])
        # The static fields, the inputs' means, the latitude, the grid's extent, and north
        fixed = len(static) + self._scalars + 2, vectors + 1
        self.register_buffer("fixed", torch.zeros(self.nodes, fixed[0] + 2 * fixed[1]))
        self.register_buffer("covered", torch.ones(self.nodes, dtype=torch.bool))
        # What else sets a place apart, such as mountains that no file describes
        self.learned = torch.nn.Parameter(torch.zeros(self.nodes * (_LEARNED[0] + 2 * _LEARNED[1])))
        fixed_fields = scalars_and_vectors(_LEARNED[0] + fixed[0], _LEARNED[1] + fixed[1])
        out_fields = scalars_and_vectors(*outputs)
        self.network = GatedUNet(in_fields, fixed_fields, out_fields, widths, blocks)
        self._resamplers: dict[Any, tuple[EarthGrid, Any]] = {}

    def _resample(self, kind: Any, grid: EarthGrid, counts: Counts, x: Tensor) -> Tensor:
        """Resamplers are made when they are needed, since a grid arrives with the weights."""
        key = kind, counts, grid.size, x.device, x.dtype
        if key not in self._resamplers or self._resamplers[key][0] is not grid:
            with torch.inference_mode(False):
                fields = scalars_and_vectors(*counts)
                made = kind.for_grid(self.config["level"], grid, fields, min_valid=MIN_VALID)
                self._resamplers[key] = grid, made.to(x.device, x.dtype)
        return self._resamplers[key][1].resample_rows(x)

    def to_nodes(self, x: Tensor) -> Tensor:
        return self._resample(nn.LatLonToSphere, self.inputs.grid, self.inputs.layout.counts, x)

    def lift(self, anomalies: Tensor) -> Tensor:
        return torch.cat([anomalies, self.to_nodes(anomalies)], dim=-2)

    @torch.no_grad()
    def describe_places(self, static: Sequence[tuple[EarthGrid, Tensor]]) -> None:
        """Store the static fields, each ``[cells, channels]``, once the inputs' means are known."""
        scalars, sphere = self._scalars, self.spheres
        maps = [self._resample(nn.LatLonToSphere, g, (x.size(1), 0), x) for g, x in static]
        means = self.to_nodes(self.inputs.mean)
        self.covered.copy_(~means.isnan().all(dim=1))
        plain, winds = torch.cat([*maps, means[:, :scalars]], dim=1), means[:, scalars:]
        centered = plain - plain.nanmean(dim=0)
        # The floor keeps the rounding errors of a uniform field from becoming its pattern.
        spread = centered.square().nanmean(dim=0).sqrt() + 1e-4 * plain.abs().nanmean(dim=0)
        speed = per_field(means.square().nanmean(dim=0), self.inputs.layout)[scalars:].sqrt()
        north = vectors_from_3d(sphere.pos.new_tensor([0, 0, 1]).expand_as(sphere.pos), sphere)
        parts = centered / spread, sphere.pos[:, 2:], self.covered[:, None], winds / speed, north
        self.fixed.copy_(torch.cat(parts, dim=1).nan_to_num(0, 0, 0))
        self._resamplers = {k: v for k, v in self._resamplers.items() if v[0] is self.inputs.grid}

    def unusable_channel(self, state: Tensor) -> int | None:
        """One that a lifted state lacks wholly, or has holes in although training had none."""
        unknown = state[self.cells :][self.covered].isnan()
        is_bad = unknown.any(dim=0)
        is_bad[self.gaps] = unknown[:, self.gaps].all(dim=0)
        return int(is_bad.int().argmax()) if is_bad.any() else None

    def _clock(self, phases: Tensor) -> Tensor:
        """``[B, N, 2 * cycles]``. The time of day is local, and fades out at the poles."""
        terms = harmonics(phases, self.cycles)[:, None, 1:].to(self.fixed)
        cos, sin = terms.tensor_split(2, dim=-1)
        is_daily = torch.tensor([cycle == "day" for cycle in self.cycles]).to(self.covered)
        x, y, _ = self.spheres.pos.split(1, dim=1)
        x, y = torch.where(is_daily, x, 1), torch.where(is_daily, y, 0)
        return torch.cat([cos * x - sin * y, sin * x + cos * y], dim=-1)

    def _over_the_sphere(self, states: Sequence[Tensor], phases: Tensor, grid: EarthGrid) -> Tensor:
        """From lifted states ``[B, rows, channels]`` to the network's output on ``grid``."""
        nodes = [state[:, self.cells :] for state in states]
        holes = nodes[0][..., self.gaps].isnan().to(self.fixed)
        x = joined(nodes, self._scalars, holes, self._clock(phases)).nan_to_num()
        learned = self.learned.view(self.nodes, -1).split([_LEARNED[0], 2 * _LEARNED[1]], dim=1)
        out = self.network(x, torch.cat([learned[0], self.fixed, learned[1]], dim=1), self.spheres)
        return self._resample(nn.SphereToLatLon, grid, self._written, out)

    def _on_cells(self, states: Sequence[Tensor]) -> Tensor:
        return joined([state[:, : self.cells] for state in states], self._scalars).nan_to_num()


def cellwise_map(source: Counts, target: Counts) -> nn.Linear:
    """A linear map within each cell, which reaches the scales that the sphere cannot resolve."""
    in_fields, out_fields = (scalars_and_vectors(*each, "SO2") for each in (source, target))
    linear = nn.Linear(in_fields, out_fields, bias=False)
    torch.nn.init.zeros_(linear.weight)
    return linear
