"""The loss and the metrics for any mix of a user's labels."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..models import Energetics

# Beside the error of a force, in 1/Å and in Å²
ENERGY_WEIGHT, STRESS_WEIGHT = 0.5, 5.0


@dataclass
class Target:
    """One label, and the model's outputs for it: a score for each class, or else the value."""

    key: str
    outputs: slice
    classes: list[str] | None = None
    is_energy: bool = False
    extensive: bool = False
    size: float = 1.0  # of its errors at the start; for one atom, if it is extensive


class Objective:
    """Absolute errors and cross-entropies, over the labels that are not NaN."""

    def __init__(self, targets: list[Target], force_size: float | None, stress: bool) -> None:
        self.targets, self.force_size = targets, force_size
        first = targets[0]
        # The first metric chooses the weights.
        self.units = {"loss": ""} if len(targets) > 1 or first.classes else {}
        self.units |= {"force_mae": "meV/Å"} if force_size else {}
        for target in targets:
            unit = "%" if target.classes else "meV" if target.is_energy else ""
            self.units[self._name(target)] = unit
        self.units |= {"mae_per_atom": "meV"} if first.is_energy else {}
        self.units |= {"stress_mae": "meV/Å³"} if stress else {}

    def _name(self, target: Target) -> str:
        name = "accuracy" if target.classes else "mae"
        return name if len(self.targets) == 1 or target.is_energy else f"{name}_{target.key}"

    def _pairs(self, out: Any, batch: Data) -> list[tuple[Target, Tensor, Tensor]]:
        """Each target with its outputs and its labels, both as ``[graphs, width]``."""
        values = (out.energy if isinstance(out, Energetics) else out).reshape(len(batch.y), -1)
        labels = batch.y.tensor_split(len(self.targets), dim=1)
        return [(t, values[:, t.outputs], y) for t, y in zip(self.targets, labels, strict=True)]

    def _losses(self, out: Any, batch: Data) -> Tensor:
        """The loss of each structure."""
        atoms = torch.zeros_like(batch.y[:, 0]).index_add_(
            0, batch.batch, batch.y.new_ones(len(batch.batch))
        )
        total: Any = 0
        for target, values, labels in self._pairs(out, batch):
            if target.classes:
                numbers = labels[:, 0].nan_to_num(-100).long()
                total = total + torch.nn.functional.cross_entropy(values, numbers, reduction="none")
            else:
                size = target.size * atoms.sqrt() if target.extensive else target.size
                total = total + _error(values, labels).abs().mean(dim=1) / size
        if self.force_size and "forces" in batch:
            lengths = torch.linalg.vector_norm(_error(out.forces, batch.forces), dim=1)
            total = total.index_add(0, batch.batch, lengths / (atoms.mean() * self.force_size))
        if "stress_mae" in self.units and "stress" in batch:
            errors = _error(out.stress, batch.stress).abs().mean(dim=(1, 2))
            total = total + errors * (STRESS_WEIGHT / (self.force_size or self.targets[0].size))
        return total

    def loss(self, out: Any, batch: Data) -> Tensor:
        return self._losses(out, batch).mean()

    def metrics(self, out: Any, batch: Data) -> dict[str, Tensor]:
        found = {"loss": self._losses(out, batch)} if "loss" in self.units else {}
        for name, key in (("force_mae", "forces"), ("stress_mae", "stress")):
            if name in self.units and key in batch:
                found[name] = 1000 * (getattr(out, key) - batch[key]).abs()[~batch[key].isnan()]
        for target, values, labels in self._pairs(out, batch):
            known = ~labels.isnan()
            if target.classes:
                errors = 100.0 * (values.argmax(dim=1, keepdim=True) == labels)
            else:
                errors = (values - labels).abs() * (1000 if target.is_energy else 1)
            found[self._name(target)] = errors[known]
            if target.is_energy:
                found["mae_per_atom"] = (errors / batch.batch.bincount()[:, None])[known]
        return {name: found[name] for name in self.units if name in found}


def _error(values: Tensor, labels: Tensor) -> Tensor:
    return (values - labels.nan_to_num()) * ~labels.isnan()
