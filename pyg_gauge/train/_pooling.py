"""Whether a label is better read out as a sum over the atoms or as their mean.

Composition alone cannot tell: a hydration energy adds up over groups of atoms, not over elements.
So a small model of the atoms' surroundings is fitted in closed form with each read-out, and both
are validated on formulas that they did not see. That takes about a second, and needs no state.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from ..elements import MAX_ATOMIC_NUMBER
from ..geometry import edge_vectors, find_neighbors
from ._portions import Portion
from ._structures import batches_of

_MOST_STRUCTURES, _MOST_ATOMS = 2000, 40_000
_REACH, _SHELLS, _CHANNELS, _FEATURES = 3.6, 8, 8, 256  # the first in Å
_FOLDS, _RIDGES = 5, (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e3)
_CLEARLY = 0.9  # a sum must win by this, since a wrong one errs ever more on larger structures


class Pooling(NamedTuple):
    """The validation error of each read-out, in the label's unit."""

    sum: float
    mean: float

    @property
    def best(self) -> str:
        return "sum" if self.sum < _CLEARLY * self.mean else "mean"


def compare_poolings(portion: Portion, column: int) -> Pooling | None:
    """Cross-validate both on one column of ``y``. ``None`` if all structures have one size."""
    generator = torch.Generator().manual_seed(0)
    describe = _Surroundings(generator)
    elements = torch.tensor(portion.survey.elements)
    parts = []
    for batch in batches_of(portion.structures, _sample(portion, column, generator)):
        of_atoms = torch.cat([batch.z[:, None] == elements, describe(batch)], dim=1)
        pooled = (scatter(of_atoms, batch.batch, reduce=how).double() for how in ("sum", "max"))
        parts.append((*pooled, batch.y[:, column]))
    sums, largest, labels = map(torch.cat, zip(*parts, strict=True))
    counts, features = sums[:, : len(elements)], sums[:, len(elements) :]
    sizes = counts.sum(dim=1, keepdim=True)
    if sizes.min() == sizes.max():
        return None
    formulas = counts.unique(dim=0, return_inverse=True)[1]
    groups = formulas if formulas.max() >= 2 * _FOLDS else torch.arange(len(labels))
    folds = torch.randperm(int(groups.max()) + 1, generator=generator)[groups] % _FOLDS
    # A deep network's mean can also follow one group of atoms, which the maxima stand in for.
    intensive = torch.cat([features / sizes, largest[:, len(elements) :]], dim=1)
    designs = (counts, features), (counts / sizes, intensive)
    return Pooling(*(_error(*design, labels, folds) for design in designs))


def _sample(portion: Portion, column: int, generator: torch.Generator) -> Tensor:
    """Members that have the label, and few enough to be quick."""
    has_label = torch.cat([~batch.y[:, column].isnan() for batch in portion.batches()])
    members = portion.members[has_label] if has_label.any() else portion.members[:1]
    count = min(_MOST_STRUCTURES, max(int(_MOST_ATOMS / portion.survey.atoms), 2 * _FOLDS))
    return members[torch.randperm(len(members), generator=generator)[:count]]


class _Surroundings:
    """Random features of an atom's element, and of its neighbours' elements and distances."""

    def __init__(self, generator: torch.Generator) -> None:
        self.codes = torch.randn(MAX_ATOMIC_NUMBER + 1, _CHANNELS, generator=generator)
        self.mixing = torch.randn(_CHANNELS * (_SHELLS + 1), _FEATURES, generator=generator)
        self.mixing /= len(self.mixing) ** 0.5

    def __call__(self, batch: Data) -> Tensor:
        cell, codes = batch.get("cell"), self.codes[batch.z]
        edges, shift = find_neighbors(batch.pos, _REACH, batch.batch, cell, batch.get("pbc"))
        lengths = edge_vectors(batch.pos, edges, shift, cell, batch.batch).norm(dim=1).float()
        centres = torch.linspace(0.9, _REACH, _SHELLS)
        shells = torch.exp(-(((lengths[:, None] - centres) / (centres[1] - centres[0])) ** 2))
        shells *= 2 * (1 - lengths[:, None] / _REACH) ** 2
        messages = (shells[:, :, None] * codes[edges[0], None]).flatten(1)
        around = scatter(messages, edges[1], 0, len(codes))
        return torch.tanh(torch.cat([codes, around], dim=1) @ self.mixing + 0.5)


def _error(constants: Tensor, features: Tensor, labels: Tensor, folds: Tensor) -> float:
    """The least mean error over the ridges, which hold back only the weights of ``features``."""
    totals = labels.new_zeros(len(_RIDGES))
    for fold in folds.unique():
        held, both = folds == fold, torch.cat([features, labels[:, None]], dim=1)
        left = both - constants @ (torch.linalg.pinv(constants[~held], rtol=1e-9) @ both[~held])
        design, residuals = left[:, :-1], left[:, -1]
        strengths, directions = torch.linalg.eigh(design[~held].T @ design[~held])
        ridges = labels.new_tensor(_RIDGES) * (strengths.mean() + 1e-12)
        along = directions.T @ (design[~held].T @ residuals[~held])
        weights = directions @ (along[:, None] / (strengths[:, None] + ridges))
        totals += (design[held] @ weights - residuals[held, None]).abs().sum(dim=0)
    return float(totals.min()) / len(labels)
