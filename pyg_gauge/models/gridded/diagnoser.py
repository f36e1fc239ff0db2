from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...readers.variables import Layout
from .base import GriddedModel, cellwise_map
from .climate import Climate


class Classes(NamedTuple):
    """The values that a variable of labels takes, and their names."""

    codes: Sequence[int]
    names: Sequence[str]

    def numbers(self, values: Tensor) -> Tensor:
        """Each value's place among the codes: -1 for NaN, and their count for any other."""
        matches = values[..., None] == values.new_tensor(self.codes)
        found = torch.where(matches.any(dim=-1), matches.byte().argmax(dim=-1), len(self.codes))
        return found.masked_fill(values.isnan(), -1)


class Diagnoser(GriddedModel):
    """Gives other variables or class labels from gridded fields of the same time.

    ``pyg-gauge train sphere`` makes one with ``--target`` or ``--classify``. Its results may be on
    another grid, as in downscaling. For the other arguments, see :class:`Forecaster`.

    Args:
        targets: The names, levels and units of the results. Labels are the first scalars.
        classes: The codes and names of each variable of labels.
        target_grid: The shape of the results' grid, unless that is the inputs'.
    """

    def __init__(
        self,
        variables: dict[str, Any],
        grid: dict[str, Any],
        targets: dict[str, Any],
        classes: Sequence[dict[str, Any]],
        target_grid: dict[str, Any] | None,
        static: Sequence[str],
        gaps: Sequence[int],
        cycles: Sequence[str],
        level: int,
        widths: Sequence[int],
        blocks: int,
    ) -> None:
        labels = [Classes(**each) for each in classes]
        scalars, vectors = Layout.from_config(targets).counts
        written = scalars + sum(len(each.codes) - 1 for each in labels), vectors
        climate = Climate(variables, grid)
        super().__init__(climate, 1, written, static, gaps, cycles, level, widths, blocks)
        self.config |= {
            "variables": variables,
            "grid": grid,
            "targets": targets,
            "classes": list(classes),
            "target_grid": target_grid,
        }
        self.classes, self.outputs = labels, Climate(targets, target_grid or grid, cycles)
        read = climate.layout.counts
        # A linear map makes scalars only of scalars, and vectors only of vectors.
        reached = written[0] * (read[0] > 0), written[1] * (read[1] > 0)
        self._unreached = written[0] - reached[0], 2 * (written[1] - reached[1])
        is_useful = target_grid is None and any(reached)
        self.cellwise = cellwise_map(read, reached) if is_useful else None

    def forward(self, state: Tensor, phases: Tensor) -> list[Tensor]:
        """The scores of each variable of labels, and last the anomalies of all other targets."""
        out = self._over_the_sphere([state], phases, self.outputs.grid)
        if self.cellwise is not None:
            local = self.cellwise(self._on_cells([state]))
            out = out + torch.nn.functional.pad(local, self._unreached)
        sizes = [len(each.codes) for each in self.classes]
        return list(out.split([*sizes, out.size(-1) - sum(sizes)], dim=-1))

    def diagnose(self, state: Tensor, phases: Tensor) -> Tensor:
        """The targets in their own units, with NaN in the cells where training never had them."""
        *scores, anomalies = self(state, phases)
        values = self.outputs.values(torch.nn.functional.pad(anomalies, (len(scores), 0)))
        for number, (each, classes) in enumerate(zip(scores, self.classes, strict=True)):
            values[..., number] = values.new_tensor(classes.codes)[each.argmax(dim=-1)]
        return values.masked_fill(~self.outputs.ever_known, torch.nan)
