"""A user's structures, parted into those to learn from, to validate on and to test on."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..datasets import AtomsDataset
from ..datasets._flat import FlatStructures
from ..models.atomistic import AtomisticModel
from ._absurd_labels import screen_test, screen_training
from ._structures import Survey, batches_of, hide, structure_split
from ._validation_split import hold_out
from .task import Split, fingerprint


@dataclass(frozen=True)
class Portion:
    """Some members of a data set, with the labels and inputs that training gives them."""

    dataset: AtomsDataset
    structures: FlatStructures
    members: Tensor

    @classmethod
    def of(cls, dataset: AtomsDataset) -> Self:
        return cls(dataset, dataset.flat, torch.as_tensor(dataset.indices()))

    def batches(self) -> Iterator[Data]:
        return batches_of(self.structures, self.members)

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.structures, self.members)

    def without(self, members: Tensor) -> Self:
        if not len(members):
            return self
        return replace(self, members=self.members[~torch.isin(self.members, members)])

    def with_arrays(self, arrays: dict[str, np.ndarray]) -> Self:
        """With more rows for each structure in its batches."""
        of_structures = self.structures.of_structures | arrays
        return replace(self, structures=replace(self.structures, of_structures=of_structures))

    def hiding(self, tables: dict[str, np.ndarray]) -> Self:
        return replace(self, structures=hide(self.structures, tables))

    def split(self, model: AtomisticModel) -> Split:
        dataset = self.dataset
        content = [dataset.fingerprint, dataset.labels.classes]
        content += [fingerprint(dataset.array(name)) for name in dataset.annotations.stated]
        if "weights" in self.structures.of_structures:  # which config_type may have changed
            content.append(fingerprint(self.structures.of_structures["weights"]))
        return structure_split(self.structures, self.members, model, json.dumps(content))


@dataclass
class Portions:
    learned: Portion
    valid: Portion
    test: Portion | None
    holds_out: bool  # whether the validation structures are a part of the training set
    origin: str  # of the validation structures, in words
    remarks: list[str] = field(default_factory=list)

    @property
    def whole(self) -> Portion:
        """All that the training set has: the learned structures, and any that are held out."""
        if not self.holds_out:
            return self.learned
        return replace(self.learned, members=torch.cat([self.learned.members, self.valid.members]))

    @property
    def measured(self) -> list[Portion]:
        return [self.valid] if self.test is None else [self.valid, self.test]


def apportion(
    train: AtomsDataset,
    valid: AtomsDataset | None,
    test: AtomsDataset | None,
    share: float,
    seed: int,
    keep_outliers: bool,
) -> Portions:
    """Without a ``valid`` set, a ``share`` of ``train`` is held out."""
    for other in (valid, test):
        if other is not None:
            _check_alike(train, other)
    remarks: list[str] = []

    def screened(dataset: AtomsDataset, *beside: AtomsDataset) -> tuple[Portion, Tensor]:
        portion = Portion.of(dataset)
        if keep_outliers:
            return portion, portion.members[:0]
        structures, doubted, doubts = screen_training(dataset, *beside)
        remarks.extend(doubts)
        return replace(portion, structures=structures), doubted

    whole, doubted = screened(train)
    if valid is None:
        learned, held, origin = _hold_out(whole, share, seed)
        if len(doubted) and _relies_on(doubted, learned, held):
            learned, held, origin = _hold_out(whole.without(doubted), share, seed)
    else:
        learned = whole.without(doubted) if _teach_elements(doubted, whole) else whole
        held, origin = screened(valid, train)[0], f"from {valid.name}"
    if test is not None and not keep_outliers:
        remarks += screen_test(train, test)
    tested = None if test is None else Portion.of(test)
    return Portions(learned, held, tested, valid is None, origin, remarks)


def _hold_out(whole: Portion, share: float, seed: int) -> tuple[Portion, Portion, str]:
    learned, held, unit = hold_out(whole.structures, whole.members, share, seed)
    return replace(whole, members=learned), replace(whole, members=held), f"split by {unit}"


def _relies_on(doubted: Tensor, learned: Portion, held: Portion) -> bool:
    """Whether records with absurd labels alone would choose the weights, or teach an element."""
    alone = not len(held.without(doubted).members) or not len(learned.without(doubted).members)
    return alone or _teach_elements(doubted, learned)


def _teach_elements(doubted: Tensor, learned: Portion) -> bool:
    trusted = learned.without(doubted)
    is_part = 0 < len(trusted.members) < len(learned.members)
    return is_part and trusted.survey.elements != learned.survey.elements


def _check_alike(train: AtomsDataset, other: AtomsDataset) -> None:
    """Refuse now what would otherwise fail after all the training."""
    ours, theirs = train.labels, other.labels
    kinds = [(each.columns, each.width, list(each.atom_targets.items())) for each in (ours, theirs)]
    if kinds[0] != kinds[1]:
        raise ValueError(f"The labels of {other.name} differ in kind from those of {train.name}")
    for key, names in theirs.classes.items():
        if names != ours.classes[key][: len(names)]:
            raise ValueError(
                f"'{key}' has the classes {', '.join(names)} in {other.name}, but "
                f"{', '.join(ours.classes[key])} in {train.name}"
            )
