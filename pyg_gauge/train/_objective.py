"""The loss and the metrics for any mix of a user's labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

# Beside the error of a force, in 1/Å and in Å²
ENERGY_WEIGHT, STRESS_WEIGHT = 0.5, 5.0
FORCES, STRESS = "the forces", "the stress"  # unlike the key of any target


@dataclass
class Target:
    """One label, and the model's outputs for it: a score for each class, or else the value."""

    key: str
    outputs: slice  # for a label of each atom, its columns of atom_y
    classes: list[str] | None = None
    is_energy: bool = False
    extensive: bool = False
    size: float = 1.0  # of its errors at the start; for one atom, if it is extensive


class Objective:
    """Absolute errors and cross-entropies, over the labels that are not NaN.

    Args:
        targets: The labels of whole structures.
        atom_targets: Those of each atom.
        force_size: That of the forces, if they are learned.
        stress: Whether it is learned.
        weighted: The names of the columns of a batch's ``weights``, if it has any.
    """

    def __init__(
        self,
        targets: list[Target],
        atom_targets: list[Target],
        force_size: float | None,
        stress: bool,
        weighted: Sequence[str] = (),
    ) -> None:
        self.targets, self.atom_targets, self.force_size = targets, atom_targets, force_size
        self._columns: Mapping[str, int] = {name: n for n, name in enumerate(weighted)}
        self._labels = [*targets, *atom_targets]
        first = self._labels[0]
        # The first metric chooses the weights.
        self.units = {"loss": ""} if self._labels[1:] or first.classes or weighted else {}
        self.units |= {"force_mae": "meV/Å"} if force_size else {}
        for target in self._labels:
            unit = "%" if target.classes else "meV" if target.is_energy else ""
            self.units[self._name(target)] = unit
        self.units |= {"mae_per_atom": "meV"} if first.is_energy else {}
        self.units |= {"stress_mae": "meV/Å³"} if stress else {}

    def _name(self, target: Target) -> str:
        name = "accuracy" if target.classes else "mae"
        return name if len(self._labels) == 1 or target.is_energy else f"{name}_{target.key}"

    def _pairs(self, out: Any, batch: Data) -> list[tuple[Target, Tensor, Tensor]]:
        """Each target with its outputs and its labels, both as ``[graphs, width]``."""
        if not self.targets:
            return []
        values = (out if isinstance(out, Tensor) else out.energy).reshape(len(batch.y), -1)
        labels = batch.y.tensor_split(len(self.targets), dim=1)
        return [(t, values[:, t.outputs], y) for t, y in zip(self.targets, labels, strict=True)]

    def _atom_pairs(self, out: Any, batch: Data) -> list[tuple[Target, Tensor, Tensor]]:
        """The same as ``[atoms, width]``."""
        return [
            (each, out.of_atoms[each.key].view(len(batch.z), -1), batch.atom_y[:, each.outputs])
            for each in self.atom_targets
        ]

    def _terms(self, out: Any, batch: Data) -> dict[str, Tensor]:
        """Each label's part of the loss of each structure."""
        zeros = batch.y.new_zeros(len(batch.y))
        atoms = zeros.index_add(0, batch.batch, zeros.new_ones(len(batch.batch)))

        def over_atoms(errors: Tensor, size: float) -> Tensor:
            lengths = torch.linalg.vector_norm(errors, dim=1)
            return zeros.index_add(0, batch.batch, lengths / (atoms.mean() * size))

        terms = {}
        for target, values, labels in self._pairs(out, batch):
            if target.classes:
                numbers = labels[:, 0].nan_to_num(-100).long()
                term = torch.nn.functional.cross_entropy(values, numbers, reduction="none")
            else:
                size = target.size * atoms.sqrt() if target.extensive else target.size
                term = _error(values, labels).abs().mean(dim=1) / size
            terms[target.key] = term
        for target, values, labels in self._atom_pairs(out, batch):
            terms[target.key] = over_atoms(_error(values, labels), target.size)
        if self.force_size and "forces" in batch:
            terms[FORCES] = over_atoms(_error(out.forces, batch.forces), self.force_size)
        if "stress_mae" in self.units and "stress" in batch:
            errors = _error(out.stress, batch.stress).abs().mean(dim=(1, 2))
            terms[STRESS] = errors * (STRESS_WEIGHT / (self.force_size or self.targets[0].size))
        return terms

    def _losses(self, out: Any, batch: Data) -> Tensor:
        """The loss of each structure."""
        terms = self._terms(out, batch)
        if "weights" in batch:
            terms = {key: terms[key] * batch.weights[:, self._columns[key]] for key in terms}
        first, *others = terms.values()
        return sum(others, first)

    def loss(self, out: Any, batch: Data) -> Tensor:
        return self._losses(out, batch).mean()

    def metrics(self, out: Any, batch: Data) -> dict[str, Tensor]:
        found = {"loss": self._losses(out, batch)} if "loss" in self.units else {}
        for name, key in (("force_mae", "forces"), ("stress_mae", "stress")):
            if name in self.units and key in batch:
                found[name] = 1000 * (getattr(out, key) - batch[key]).abs()[~batch[key].isnan()]
        for target, values, labels in self._pairs(out, batch) + self._atom_pairs(out, batch):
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
