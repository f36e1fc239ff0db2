import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...readers.dates import Calendar
from .base import GriddedModel, cellwise_map
from .climate import Climate
from .errors import area_mean

# A field's mean over the grid hardly varies in training, so the network has nothing that stops it
# from drifting. Each step takes back this share of its drift against the seasons.
_PULL = 0.05


class Forecaster(GriddedModel):
    """Steps gridded weather forward in time. ``pyg-gauge train sphere`` makes one.

    The state stays on its own grid, and only its change goes through a U-Net on the icosphere, so
    resampling smooths nothing that persists. :func:`predict_grid` runs it on files.

    Args:
        variables: The names, levels and units of the state.
        grid: The shape of its grid.
        step: The time step, in seconds.
        months: The same in calendar months, or 0 if it has a fixed length.
        history: The number of consecutive states that it reads.
        static: The names of the static fields.
        gaps: The channels that may have missing values.
        cycles: Which of ``"day"`` and ``"year"`` it is told the time of.
        level: The level of the sphere.
        widths: The number of regular fields at each resolution, finest first.
        blocks: The residual blocks at each resolution, each way.
    """

    step_scale: Tensor

    def __init__(
        self,
        variables: dict[str, Any],
        grid: dict[str, Any],
        step: float,
        months: int,
        history: int,
        static: Sequence[str],
        gaps: Sequence[int],
        cycles: Sequence[str],
        level: int,
        widths: Sequence[int],
        blocks: int,
    ) -> None:
        climate = Climate(variables, grid, cycles)
        counts = climate.layout.counts
        super().__init__(climate, history, counts, static, gaps, cycles, level, widths, blocks)
        self.config |= {
            "variables": variables,
            "grid": grid,
            "step": step,
            "months": months,
            "history": history,
        }
        self.step, self.months, self.history = step, months, history
        self.cellwise = cellwise_map((history * counts[0], history * counts[1]), counts)
        # The usual change of each channel's anomaly in one step
        self.register_buffer("step_scale", torch.ones_like(climate.scale))

    @property
    def outputs(self) -> Climate:
        return self.inputs

    def valid_time(self, start: float, count: int, calendar: Calendar) -> float:
        """The time ``count`` steps after ``start``."""
        if self.months:
            return calendar.add_months(start, count * self.months)
        return start + count * self.step

    def change(self, features: Sequence[Tensor], phases: Tensor) -> Tensor:
        """On the cells, in usual steps, from the latest lifted state and its past changes."""
        change = self._over_the_sphere(features, phases, self.inputs.grid)
        return change + self.cellwise(self._on_cells(features))

    def forward(self, states: Sequence[Tensor], phases: Tensor, pull: Tensor | float = 0) -> Tensor:
        """The next lifted state, from the last ones ``[B, rows, channels]``, oldest first.

        ``phases`` are those of the latest. A cell that is unknown in it stays unknown. ``pull`` is
        added to the change.
        """
        latest = states[-1]
        changes = [(b - a).nan_to_num() / self.step_scale for a, b in itertools.pairwise(states)]
        change = self.change([latest, *changes], phases) * self.step_scale + pull
        return latest + self.lift(change.masked_fill(latest[:, : self.cells].isnan(), torch.nan))

    def rollout(
        self, states: Sequence[Tensor], times: np.ndarray, calendar: Calendar
    ) -> Iterator[Tensor]:
        """The anomalies on the cells after each step, without end. ``times`` are the latest's."""
        shares = self.inputs.shares()
        for count in itertools.count():
            phases = torch.from_numpy(calendar.phases(times + count * self.step))
            departures = states[-1][:, : self.cells].detach() - self.inputs.usual(phases)
            means = area_mean(departures, shares).nan_to_num()[:, None]
            if count == 0:
                first_means = means
            states = [*states[1:], self(states, phases, _PULL * (first_means - means))]
            yield states[-1][:, : self.cells]
