"""Predictions beside labels, and the figures that follow from them."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .text import report_text

NO_GROUP, OTHER_CLASS = "(none)", "(another class)"


class Label(NamedTuple):
    """Something that is scored."""

    name: str
    unit: str = ""  # of its values
    classes: tuple[str, ...] = ()  # if it has them, its values are their places here, or else -1

    @property
    def error_unit(self) -> str:
        return "%" if self.classes else self.unit.replace("eV", "meV")

    @property
    def error_factor(self) -> float:
        """How many of the ``error_unit`` make one of the values' unit."""
        return 100.0 if self.classes else 1000.0 if self.unit.startswith("eV") else 1.0


class Comparison(NamedTuple):
    """One label of one record, as flat arrays of the numbers that are known."""

    expected: np.ndarray
    predicted: np.ndarray
    spread: np.ndarray | None = None  # a committee's standard deviations


class Sample(NamedTuple):
    """One record. Its ``comparisons`` lack the labels that it has no value for."""

    source: str
    position: int  # counted from 1
    name: str
    group: str | None
    comparisons: dict[Label, Comparison]


class Score(NamedTuple):
    """The errors of one label in a set of records. A figure that does not apply is ``None``."""

    file: str | None  # None for all files together
    group: str | None  # None for all groups together
    label: str
    unit: str
    records: int  # that were scored
    missing: int  # that have no value for this label
    mae: float | None = None
    rmse: float | None = None
    accuracy: float | None = None
    spread: float | None = None  # the RMS of a committee's standard deviations


class Miss(NamedTuple):
    """How far the prediction for one record is off."""

    file: str
    record: int
    name: str
    group: str | None
    error: float  # the RMSE over the label's numbers, or the share of wrong classes
    unit: str
    expected: float | str | None = None  # if the label is one number or one class
    predicted: float | str | None = None


@dataclass(repr=False)
class Report:
    """What :func:`evaluate` found. Printing it gives the command's tables.

    Attributes:
        samples: Each record that the model took, with its labels beside their predictions.
        failures: A line for each file or record that could not be scored, with the cause.
        remarks: What else there is to know of the data, such as labels that were left unused.
    """

    samples: list[Sample] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)  # in the order of the tables
    # A label that says more than another does, and takes its place in plots and rankings
    stand_ins: dict[Label, Label] = field(default_factory=dict)

    def scores(self) -> list[Score]:
        """For each file and for each of its groups, and for several files together."""
        scores = []
        for file, of_file in divide(self.samples, "source").items():
            labels, groups = self._labels_in(of_file), divide(of_file, "group")
            scores += [score_of(label, of_file, file) for label in labels]
            for group, members in groups.items() if set(groups) != {None} else ():
                scores += [score_of(label, members, file, group or NO_GROUP) for label in labels]
        if len({score.file for score in scores}) > 1:
            labels = self._labels_in(self.samples)
            scores += [score_of(label, self.samples) for label in labels]
        return scores

    def score(self, label: str) -> Score:
        """That of a label, such as ``"forces"``, over all files."""
        labels = {each.name: each for each in self._labels_in(self.samples)}
        if label not in labels:
            raise KeyError(f"'{label}' is not among the scored labels: {', '.join(labels)}")
        return score_of(labels[label], self.samples)

    def main_comparisons(self) -> Iterator[tuple[Label, list[Sample]]]:
        """Each label with the records that have it, and have no stand-in for it."""
        for label in self.labels:
            stand_in = self.stand_ins.get(label)
            own = [each for each in self.samples if label in each.comparisons]
            if own := [each for each in own if stand_in not in each.comparisons]:
                yield label, own

    def worst(self, count: int = 5) -> dict[str, list[Miss]]:
        """For each label, the records with the largest errors."""
        found = {}
        for label, samples in self.main_comparisons():
            misses = (miss for each in samples if (miss := _miss(label, each)).error)
            found[label.name] = heapq.nlargest(count, misses, key=lambda miss: miss.error)
        return found

    def as_dict(self, worst: int = 5) -> dict[str, Any]:
        """All figures, as JSON can hold them."""
        misses = self.worst(worst).items()
        return {
            "scores": [score._asdict() for score in self.scores()],
            "worst": {label: [miss._asdict() for miss in each] for label, each in misses},
            "failures": self.failures,
            "remarks": self.remarks,
        }

    def as_text(self, worst: int = 5) -> str:
        return report_text(self.as_dict(worst))

    def __str__(self) -> str:
        return self.as_text()

    def number_classes(self, source: str, label: Label, names: Sequence[str]) -> np.ndarray:
        """The label's value for each of a source's classes, with a remark on those it lacks."""
        own = {name.casefold(): number for number, name in enumerate(label.classes)}
        if unknown := [name for name in names if name.casefold() not in own]:
            self.remarks.append(
                f"{source}: these classes count as wrong, since the model knows only "
                f"{', '.join(label.classes)}: {', '.join(unknown)}"
            )
        return np.array([own.get(name.casefold(), -1) for name in names], int)

    def _labels_in(self, samples: Sequence[Sample]) -> list[Label]:
        present = set().union(*(each.comparisons for each in samples))
        return [label for label in self.labels if label in present]


def divide(samples: Sequence[Sample], attribute: str) -> dict[Any, list[Sample]]:
    parts = defaultdict(list)
    for sample in samples:
        parts[getattr(sample, attribute)].append(sample)
    return parts


def score_of(
    label: Label, samples: Sequence[Sample], file: str | None = None, group: str | None = None
) -> Score:
    """As in training, each number counts alike in an error, and each record in an accuracy."""
    known = [each.comparisons[label] for each in samples if label in each.comparisons]
    score = Score(file, group, label.name, label.error_unit, len(known), len(samples) - len(known))
    if not known:
        return score
    factor = label.error_factor
    if label.classes:
        shares = [np.mean(each.predicted == each.expected) for each in known]
        return score._replace(accuracy=factor * float(np.mean(shares)))
    errors = factor * np.concatenate([each.predicted - each.expected for each in known])
    spreads = [each.spread for each in known if each.spread is not None]
    spread = factor * rms(np.concatenate(spreads)) if spreads else None
    return score._replace(mae=float(abs(errors).mean()), rmse=rms(errors), spread=spread)


def _miss(label: Label, sample: Sample) -> Miss:
    expected, predicted, _ = sample.comparisons[label]
    error = float(np.mean(predicted != expected)) if label.classes else rms(predicted - expected)
    values = [each.item() for each in (expected, predicted)] if len(expected) == 1 else []
    if label.classes:
        values = [(*label.classes, OTHER_CLASS)[number] for number in values]
    return Miss(*sample[:4], label.error_factor * error, label.error_unit, *values)


def rms(values: np.ndarray) -> float:
    return float(np.linalg.norm(values) / values.size**0.5)
