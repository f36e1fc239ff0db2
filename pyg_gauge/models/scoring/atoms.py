"""Scoring a model of atoms on a file of labelled structures."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..._extras import require
from ...datasets import Record
from ...datasets._labels import UNIT_KEY, Labels
from ...datasets.atoms import _entries
from ...readers.labels import is_missing
from ...readers.molecules import _record
from ...readers.plausibility import check_entries
from ...readers.states import STATE_KEYS
from ..committee import members_of
from ..conditions import told_to
from ..inference import Inference, Outputs
from ..predict import describe_failure, predict_records
from .energy_zero import find_shift
from .keys import Keys, LabelOptions
from .report import Comparison, Label, Report, Sample

FORCES, STRESS = Label("forces", "eV/Å"), Label("stress", "eV/Å³")
_Values = dict[str, np.ndarray]


class _Reading(NamedTuple):
    record: Record
    values: _Values  # by the file's keys
    derivatives: _Values  # the forces and the stress

    @property
    def is_labelled(self) -> bool:
        return bool(self.values or self.derivatives)


class AtomsScorer:
    """Adds what one source shows of a model to a report.

    Args:
        model: One of atoms, or a committee.
        twin: The model for generated geometries, if there is one.
        options: What the user said of the labels.
        group_by: The key that names a record's group.
    """

    def __init__(self, model: Any, twin: Any, options: LabelOptions, group_by: str) -> None:
        require("ase")
        self.model, self.twin, self.group_by = model, twin, group_by.lower()
        self.keys = Keys(first := members_of(model)[0], options)
        self.inference = Inference(forces=self.keys.is_potential)
        self.labels = [Label(each.name, each.unit, each.classes) for each in self.keys.quantities]
        if self.keys.is_potential:
            self.labels[0] = Label("energy", "eV")
        self.per_atom = Label(f"{self.labels[0].name} per atom", "eV")
        self.shifted = Label(f"shifted {self.per_atom.name}", "eV")
        self.is_extensive = self.keys.has_energy and getattr(first, "readouts", ["sum"])[0] == "sum"

    def __call__(self, name: str, source: Any, report: Report) -> None:
        energy, *others = self.labels
        report.labels = [energy, self.per_atom, self.shifted, FORCES, STRESS, *others]
        report.stand_ins = {energy: self.per_atom, self.per_atom: self.shifted}
        reader, places, readings = self._read(name, source, report)
        report.remarks += self._remarks(name, reader, [each.record for each in readings])
        numberings = {
            key: report.number_classes(name, self.labels[places[key]], classes)
            for key, classes in reader.classes.items()
        }
        labelled = (each.record for each in readings if each.is_labelled)
        predictions = predict_records(self.model, name, labelled, self.twin, self.inference)
        with_energy = []
        for reading in tqdm(readings, "Evaluating", leave=False, disable=None):
            record, comparisons = reading.record, {}
            if reading.is_labelled:
                _, record, found, _ = next(predictions)
                if found is None:
                    report.failures.append(describe_failure(name, record, record.error))
                    continue
                if any(found.values[places[key]] is None for key in reading.values):
                    report.failures.append(describe_failure(name, record, found.refusal))
                comparisons = dict(self._compare(reading, found, places, numberings))
            assert record.data is not None
            z = record.data.z.numpy()
            title = record.name or _text(record, "name") or _formula(z)
            sample = Sample(name, record.position, title, _text(record, self.group_by), comparisons)
            report.samples.append(sample)
            if self.is_extensive and energy in comparisons:
                shares = (None if each is None else each / len(z) for each in comparisons[energy])
                comparisons[self.per_atom] = Comparison._make(shares)
                with_energy.append((z, sample))
        self._shift_energies(name, with_energy, report)

    def _read(
        self, name: str, source: Any, report: Report
    ) -> tuple[Labels, dict[str, int], list[_Reading]]:
        """The reader of labels, the quantity behind each of its keys, and the good records."""
        entries = check_entries(_entries(source), name, strict=False)
        parsed = list(tqdm(entries, f"Reading {name}", leave=False, disable=None))
        structures = [each for _, each in parsed if not isinstance(each, str)]
        reader, places = self.keys.for_file([each.labels for each in structures])
        readings, failures = [], []
        for position, (title, structure) in enumerate(parsed, 1):
            record = told_to(self.model, _record(position, title, structure))
            try:
                if isinstance(structure, str) or record.error is not None:
                    raise ValueError(record.error)
                reading = _Reading(record, *reader.extract(structure))
                for key in reading.values:
                    self._check_shape(reader, key, places[key])
                readings.append(reading)
            except ValueError as error:
                failures.append(describe_failure(name, record, str(error)))
        if not readings:
            raise ValueError(f"No record could be used. {failures[0]}")
        report.failures += failures
        self._check_keys(name, reader, readings)
        return reader, places, readings

    def _check_shape(self, reader: Labels, key: str, place: int) -> None:
        quantity, is_per_atom = self.keys.quantities[place], key in reader.per_atom
        if (reader.widths[key], is_per_atom) != (3**quantity.axes, quantity.per_atom):
            shape = f"{reader.widths[key]} numbers" + " for each atom" * is_per_atom
            raise ValueError(f"'{key}' has {shape}, unlike the model's {quantity}")

    def _check_keys(self, name: str, reader: Labels, readings: list[_Reading]) -> None:
        present, listed = {key.lower() for key in reader.found}, ", ".join(reader.found) or "none"
        if absent := [key for key in self.keys.named if key.lower() not in present]:
            raise ValueError(f"{name} has no label '{absent[0]}'. The keys found are: {listed}")
        if not any(each.is_labelled for each in readings):
            wanted = " or ".join(f"'{key}'" for key in reader.keys)
            raise ValueError(f"{name} has no values for {wanted}. The keys found are: {listed}")

    def _remarks(self, name: str, reader: Labels, records: list[Record]) -> list[str]:
        notes = Counter(note for record in records for note in record.notes)
        lines = [
            f"{count:,} of {len(records):,} structures: {note}" for note, count in notes.items()
        ]
        lines += [f"no values for '{key}'" for key in reader.keys if key.lower() not in reader.used]
        if (unit := reader.used.get((energy := reader.energy or "").lower())) is not None:
            if energy not in (self.keys.learned_energy, *self.keys.named):
                lines.append(f"the energy is read from '{energy}'")
            if unit not in ("", "eV"):
                lines.append(f"'{energy}' converted from {unit} to eV")
        told = (key for condition in self.model.conditions for key in STATE_KEYS[condition])
        taken = {*reader.used, *told, self.group_by, "name"}
        unused = [key for key, has in reader.found.items() if has and key.lower() not in taken]
        if unused := [key for key in unused if not UNIT_KEY.fullmatch(key.lower())]:
            lines.append(f"labels left unused: {', '.join(unused)}")
        return [f"{name}: {line}" for line in lines]

    def _compare(
        self, reading: _Reading, found: Outputs, places: dict[str, int], numberings: _Values
    ) -> Iterator[tuple[Label, Comparison]]:
        pairs: list[tuple[Any, ...]] = []  # a label, and the fields of its comparison
        for key, expected in reading.values.items():
            label, value = self.labels[place := places[key]], found.values[place]
            if label.classes:
                chosen = value.argmax(0, keepdims=True)
                yield label, Comparison(numberings[key][expected.astype(int)], chosen)
            elif value is not None:
                pairs.append((label, expected, value, found.spreads and found.spreads[place]))
        for label in (FORCES, STRESS):
            if label.name in reading.derivatives:
                given = (found.results.get(label.name + end) for end in ("", "_std"))
                pairs.append((label, reading.derivatives[label.name], *map(_in_full, given)))
        for label, *arrays in pairs:
            has_value = ~np.isnan(arrays[0])
            yield label, Comparison._make(a if a is None else a.ravel()[has_value] for a in arrays)

    def _shift_energies(
        self, name: str, samples: list[tuple[np.ndarray, Sample]], report: Report
    ) -> None:
        """``samples`` are those with an energy, each with its atomic numbers."""
        energies = [sample.comparisons[self.per_atom] for _, sample in samples]
        errors = np.ravel([each.predicted - each.expected for each in energies])
        if (shift := find_shift([z for z, _ in samples], errors)) is None:
            return
        report.remarks.append(f"{name}: {shift.remark}")
        if shift.of_structures is not None:
            for (_, sample), own, by in zip(samples, energies, shift.of_structures, strict=True):
                sample.comparisons[self.shifted] = own._replace(predicted=own.predicted - by)


def _in_full(result: Any) -> Any:
    """Training counts all nine components of a stress."""
    from ase.stress import voigt_6_to_full_3x3_stress

    return voigt_6_to_full_3x3_stress(result) if np.shape(result) == (6,) else result


def _text(record: Record, key: str) -> str | None:
    """What the record says of the whole structure under this key, in any letter case."""
    for each, value in record.labels.items():
        if each.lower() == key and each not in record.per_atom and not is_missing(value):
            return str(value)
    return None


def _formula(z: np.ndarray) -> str:
    from ase.symbols import Symbols

    return Symbols(z).get_chemical_formula()
