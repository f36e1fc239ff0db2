"""Finding labels that no calculation or measurement gave, such as an energy of -9999.

A label is absurd if a wide gap parts it from all others, and the structure's composition and
geometry cannot account for that. Lone atoms, clashes and long tails are honest data.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..datasets import AtomsDataset
from ..datasets._flat import FlatStructures
from ..elements import MAX_ATOMIC_NUMBER
from ._extremes import Packing, is_unusual, packing_of
from ._outliers import gaps, robust_residuals
from ._structures import batches_of, hide

# The gap that makes a label suspect, if physics says what is possible and if nothing does
_PHYSICAL_GAP, _PLAIN_GAP = 4.0, 20.0
_GAP_OF_AN_ODD_SHAPE = 500.0  # for a plain number, if the geometry is unlike the others' too
_GAP_OF_NO_DOUBT = 1e12
# What a geometry like the others' can explain, in eV an atom, eV/Å and eV/Å³
_ORDINARY_ENERGY, _ORDINARY_FORCE, _ORDINARY_STRESS = 1.0, 20.0, 0.3
_BINDING = 10.0  # eV an atom, more than any element gains or loses by its neighbours
_SMALL_MOLECULE = 5  # atoms; the smallest fit their elements' constants worst
_PLACEHOLDERS = [10.0**digits - 1 for digits in range(3, 11)]  # 999, 9999, ...
_HUGE = 1e60  # whose square is still finite
_ORDINARY_SAMPLE, _NAMED = 128, 20


class Finding(NamedTuple):
    row: int  # of the table
    key: str
    value: float  # its largest number


def screen_training(
    dataset: AtomsDataset, *beside: AtomsDataset
) -> tuple[FlatStructures, Tensor, list[str]]:
    """The structures without their absurd labels, the members that had one, and the remarks.

    A set that may be too small to be judged by itself is judged ``beside`` another.
    """
    flat, columns, members = dataset.flat, dataset.labels.columns, np.array(dataset.indices())
    findings = _findings(dataset, *beside)
    absurd: dict[str, np.ndarray] = {}
    for row, key, _ in findings:
        if key not in columns:
            absurd.setdefault(key, np.zeros(dataset.len(), bool))[members[row]] = True
            continue
        y = absurd.setdefault("y", np.zeros(flat.of_structures["y"].shape, bool))
        y[members[row], columns.index(key) if columns[1:] else slice(None)] = True
    outcome = "It counts as missing; --keep-outliers would learn it."
    return (
        hide(flat, absurd),
        torch.from_numpy(members[[finding.row for finding in findings]]),
        _remarks(dataset, findings, outcome),
    )


def screen_test(train: AtomsDataset, test: AtomsDataset) -> list[str]:
    """Remarks on the test set, which may be too small to be judged by itself."""
    return _remarks(test, _findings(test, train), "The test errors include it.")


def _findings(dataset: AtomsDataset, *beside: AtomsDataset) -> list[Finding]:
    return [each for each in _Table([dataset, *beside]).findings() if each.row < len(dataset)]


def _remarks(dataset: AtomsDataset, findings: list[Finding], outcome: str) -> list[str]:
    if not findings:
        return []
    positions = _record_positions(dataset)[np.array(dataset.indices())]
    lines = [
        f"{dataset.name}, record {positions[row]}: '{key}' has the value {value:.6g}, which is "
        f"absurd beside the other records. {outcome}"
        for row, key, value in sorted(findings)[:_NAMED]
    ]
    if rest := sorted({int(positions[each.row]) for each in sorted(findings)[_NAMED:]}):
        listed = ", ".join(map(str, rest[: 10 * _NAMED])) + (", ..." if rest[10 * _NAMED :] else "")
        lines.append(f"{dataset.name}: so it is with {len(rest):,} more records: {listed}")
    return lines


def _record_positions(dataset: AtomsDataset) -> np.ndarray:
    """Each structure's place in its file, from 1, where skipped records have a place too."""
    place = re.compile(re.escape(dataset.name) + r", record (\d+)")
    skipped = [int(found[1]) for found in map(place.match, dataset.skipped) if found]
    return np.setdiff1d(np.arange(1, dataset.len() + len(skipped) + 1), skipped)


class _Table:
    """The composition and the labels of some data sets, with a row for each structure."""

    def __init__(self, datasets: list[AtomsDataset]) -> None:
        self.datasets, self.labels = datasets, datasets[-1].labels
        parts = [
            _summarize(batch)
            for each in datasets
            for batch in batches_of(each.flat, torch.as_tensor(each.indices()))
        ]
        counts, *labels = zip(*parts, strict=True)
        self.y, self.forces, self.stress = map(np.concatenate, labels)
        everything = scipy.sparse.vstack(counts, "csr")
        elements = np.unique(everything.indices)
        self.counts = everything[:, elements]
        self.atoms = self.counts.sum(axis=1)
        self.electronic = self.counts @ elements**2.4  # as a total energy grows with the nuclei

    def findings(self) -> Iterator[Finding]:
        columns = self.labels.columns
        parts = np.split(self.y, len(columns), axis=1) if columns else []
        for key, values in zip(columns, parts, strict=True):
            if key not in self.labels.classes:
                judge = self._absurd_energies if key == self.labels.energy else self._absurd_numbers
                yield from self._named(key, _largest(values), judge)
        yield from self._named("forces", self.forces, self._absurd_forces)
        yield from self._named("stress", self.stress, self._absurd_stresses)

    def _named(
        self, key: str, values: np.ndarray, judge: Callable[[np.ndarray], np.ndarray]
    ) -> list[Finding]:
        if np.count_nonzero(~np.isnan(values)) < 3:  # two cannot say which of them is wrong
            return []
        rows = np.flatnonzero(judge(values.clip(-_HUGE, _HUGE)))
        return [Finding(row, key, values[row]) for row in rows.tolist()]

    def _absurd_energies(self, values: np.ndarray) -> np.ndarray:
        is_total = np.nanquantile(abs(values) / self.atoms, 0.25) > 2 * _BINDING
        blatant = self._too_large(values) | (is_total & (values == 0) & (self.atoms > 1))
        values = np.where(blatant, np.nan, values)
        errors, most = self._residuals(values, extensive=True), _a_minority(values)
        gap = np.maximum(gaps(abs(errors), most), gaps(abs(errors) / self.atoms, most))
        suspect = gap > np.maximum(_PHYSICAL_GAP, self._gap_by_chance(values))
        suspect &= abs(errors) > _ORDINARY_ENERGY * np.maximum(self.atoms, _SMALL_MOLECULE)
        # The fit may lay a whole molecule's binding energy on one lone atom.
        binding = _BINDING * np.maximum(self.atoms, np.median(self.atoms))
        for row, packing in self._unusual(suspect):
            suspect[row] = not -binding[row] < errors[row] < binding[row] + packing.repulsion
        return blatant | suspect | _placeholders(values, errors)

    def _absurd_numbers(self, values: np.ndarray) -> np.ndarray:
        too_large = self._too_large(values)
        values = np.where(too_large, np.nan, values)
        fits = [self._residuals(values, extensive) for extensive in (True, False)]
        errors = min(fits, key=lambda each: float(np.nanmean(np.minimum(abs(each), _bulk(*fits)))))
        scores = abs(errors) / np.maximum(self.atoms / np.median(self.atoms), 1)
        # If the composition gives nearly every label exactly, the exceptions need not be wrong.
        spread = _bulk(values - np.nanmedian(values)) or _HUGE
        is_exact = _bulk(errors) <= 1e-6 * spread
        gap = gaps(scores, _a_few(values), spread / _PLAIN_GAP if is_exact else 0.0)
        # A wrong label is seldom near the right one.
        needed = _plain_gap(values) * np.where(abs(errors) > abs(values - errors) / 2, 1, 5)
        suspect = gap > np.maximum(needed, self._gap_by_chance(values))
        for row, _ in self._unusual(suspect):
            suspect[row] = gap[row] > _GAP_OF_AN_ODD_SHAPE and self.atoms[row] > 2
        return too_large | suspect | _placeholders(values, errors)

    def _absurd_forces(self, values: np.ndarray) -> np.ndarray:
        suspect = _stand_out(values, _ORDINARY_FORCE)
        for row, packing in self._unusual(suspect):
            suspect[row] = abs(values[row]) > 3 * _ORDINARY_FORCE + packing.push
        return suspect

    def _absurd_stresses(self, values: np.ndarray) -> np.ndarray:
        suspect = _stand_out(values, _ORDINARY_STRESS)
        for row, packing in self._unusual(suspect):
            stored = _BINDING * self.atoms[row] + packing.repulsion
            suspect[row] = abs(values[row]) * packing.volume > 10 * stored
        return suspect

    def _too_large(self, values: np.ndarray) -> np.ndarray:
        """Those that dwarf the others however labels grow with a structure. This needs no fit."""
        sizes = [abs(values) / growth for growth in (1, self.atoms, self.electronic)]
        of_few = np.min([gaps(each, _a_few(values)) for each in sizes], axis=0)
        of_many = np.min([gaps(each, _a_minority(values)) for each in sizes], axis=0)
        absurd = of_many > _GAP_OF_NO_DOUBT
        suspect = (of_few > _plain_gap(values)) & (abs(values) >= _PLACEHOLDERS[0]) & ~absurd
        for row, packing in self._unusual(suspect):
            suspect[row] = not 0 < values[row] < packing.repulsion
        return absurd | suspect

    def _residuals(self, values: np.ndarray, extensive: bool) -> np.ndarray:
        """What a sum or a mean of constants for the elements leaves unexplained."""
        known = ~np.isnan(values)
        divisor = np.ones(len(values)) if extensive else self.atoms
        designs = np.stack([self.atoms, self.electronic], axis=1), self.counts
        scaled = [scipy.sparse.diags_array(1 / divisor) @ design for design in designs]
        errors = np.full(len(values), np.nan)
        errors[known] = robust_residuals([each[known] for each in scaled], values[known])
        return errors

    def _gap_by_chance(self, values: np.ndarray) -> np.ndarray:
        """A formula's only structure is judged by the other formulas, of which there may be few."""
        known = ~np.isnan(values)
        keys = self.counts @ np.random.default_rng(0).random(self.counts.shape[1])
        _, formulas, sizes = np.unique(keys[known], return_inverse=True, return_counts=True)
        spare = max(len(sizes) - self.counts.shape[1] - 1, 1)
        found = np.ones(len(values))
        found[known] = np.where(sizes[formulas] > 3, 1, 1e3 ** (1 / spare))
        return found

    def _unusual(self, suspect: np.ndarray) -> Iterator[tuple[int, Packing]]:
        """Those of the suspects whose geometry is unlike the other structures'."""
        if not suspect.any():
            return
        sample = np.random.default_rng(0).permutation(np.flatnonzero(~suspect))[:_ORDINARY_SAMPLE]
        others = [self._packing(row) for row in sample.tolist()]
        for row in np.flatnonzero(suspect).tolist():
            if is_unusual(packing := self._packing(row), others):
                yield row, packing

    def _packing(self, row: int) -> Packing:
        for dataset in self.datasets:
            if row < len(dataset):
                break
            row -= len(dataset)
        return packing_of(dataset.flat.single(dataset.indices()[row]))


def _summarize(batch: Data) -> tuple[np.ndarray, ...]:
    """The atoms of each element, ``y``, and the largest component of the forces and the stress."""
    graphs, owners = batch.num_graphs, batch.batch.numpy()
    entries = np.ones(len(owners)), (owners, batch.z.numpy())
    counts = scipy.sparse.csr_array(entries, shape=(graphs, MAX_ATOMIC_NUMBER + 1))
    forces, stress = np.full((2, graphs), np.nan)
    if "forces" in batch:
        np.fmax.at(forces, owners, abs(_largest(batch.forces.numpy())))
    if "stress" in batch:
        stress = _largest(batch.stress.flatten(1).numpy())
    return counts, batch.y.numpy(), forces, stress


def _largest(values: np.ndarray) -> np.ndarray:
    """The number of each row that is farthest from zero."""
    return values[np.arange(len(values)), np.nan_to_num(abs(values), nan=-1).argmax(axis=1)]


def _bulk(*arrays: np.ndarray) -> float:
    """A size that most of the numbers stay under."""
    return float(np.nanquantile(abs(np.concatenate(arrays)), 0.75))


def _plain_gap(values: np.ndarray) -> float:
    """Labels that span orders of magnitude have wide gaps at their top by chance."""
    sizes = abs(values[abs(values) > 0])
    middle, high = np.quantile(sizes, [0.5, 0.9], method="lower") if len(sizes) else (1, 1)
    return float(np.clip((high / middle) ** 3, _PLAIN_GAP, 1e3))


def _a_minority(values: np.ndarray) -> int:
    return max(int(np.count_nonzero(~np.isnan(values))) // 4, 1)


def _a_few(values: np.ndarray) -> int:
    """More than these may be a kind of their own, such as the magnets among crystals."""
    return min(_a_minority(values), 3)


def _stand_out(values: np.ndarray, ordinary: float) -> np.ndarray:
    gap = gaps(abs(values), _a_minority(values), floor=1e-6)
    return (gap > _PHYSICAL_GAP) & (abs(values) > ordinary)


def _placeholders(values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Rows of nines, which programs write for a missing value, unless they are like the others."""
    nines = np.isin(abs(values), _PLACEHOLDERS)
    others = ~nines & ~np.isnan(values) & (values != 0)
    if (values[others] != values[others].round()).all():
        return nines & others.any()
    return nines & (abs(errors) > 3 * np.quantile(abs(errors[others]), 0.99))
