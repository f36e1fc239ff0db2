"""Predictions for users' molecules."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch_geometric.data import Batch, Data

from ..datasets import Record, read_molecules
from ..readers.conformers import GENERATED, HYDROGENS_ADDED

_Evaluate = Callable[[Any, list[Data]], list[Any]]
_ATOMS_IN_A_BATCH = 2000
_MEASURED_ON = {
    "given": "with DFT geometries",
    "hydrogens": "with hydrogens added",
    "generated": "from SMILES",
}


class Prediction(NamedTuple):
    source: str
    record: Record
    value: Any  # a number, nested lists of them if the model has several outputs, or None
    mean_error: float | None = None  # as measured on input of its kind


@torch.no_grad()
def outputs(model: Any, molecules: list[Data]) -> list[Any]:
    """The model's output for each molecule, from one batch."""
    if len({"cell" in data for data in molecules}) > 1:
        raise ValueError("Periodic and open structures cannot share a batch")
    graphs = Batch.from_data_list(molecules) if len(molecules) > 1 else molecules[0]
    values = model(model.prepare(graphs).to(next(model.parameters()).device))
    if not values.isfinite().all():
        raise ValueError("The model's output overflowed: this is nothing like its training data")
    return values.tolist()


def predict(
    model: Any, sources: Iterable[str], for_generated: Any = None, evaluate: _Evaluate = outputs
) -> Iterator[Prediction]:
    """One prediction for each molecule of the files or SMILES, in order.

    Where there is no value, the record's ``error`` says why. The model ``for_generated``, if there
    is one, takes the molecules whose geometry RDKit has built or completed. ``evaluate``
    gives a model's values for a list of molecules.
    """
    for source in sources:
        records = records_of(model, source)
        while chunk := list(_next_batch(records)):
            groups: dict[Any, list[Record]] = {model: [], for_generated or model: []}
            for record in chunk:
                is_built = for_generated is not None and _geometry(record) != "given"
                groups[for_generated if is_built else model].append(record)
            parts = (_predict_chunk(net, source, part, evaluate) for net, part in groups.items())
            found = [prediction for part in parts for prediction in part]
            yield from sorted(found, key=lambda prediction: prediction.record.position)


def _geometry(record: Record) -> str:
    """The kind of input, as a model's ``mean_errors`` name it."""
    if GENERATED in record.notes:
        return "generated"
    return "hydrogens" if HYDROGENS_ADDED in record.notes else "given"


def records_of(model: Any, source: str) -> Iterator[Record]:
    """What stops the reading of a file becomes its last record."""
    # A model that learned from dimers or radicals must take them too.
    strict, position = getattr(model, "info", {}).get("strict", True), 0
    try:
        for record in read_molecules(source, strict):
            position = record.position
            yield record
    except (OSError, ValueError) as error:
        yield Record(position + 1, "", error=str(error))


def _next_batch(records: Iterator[Record]) -> Iterator[Record]:
    atoms = 0
    while atoms < _ATOMS_IN_A_BATCH and (record := next(records, None)) is not None:
        atoms += 1 if record.data is None else len(record.data.z)
        yield record


def _predict_chunk(
    model: Any, source: str, records: list[Record], evaluate: _Evaluate
) -> list[Prediction]:
    """All at once if the model takes them so, and otherwise each alone."""
    molecules = [record.data for record in records if record.data is not None]
    try:
        values = iter(evaluate(model, molecules) if molecules else ())
    except (ValueError, OverflowError) as error:
        if len(records) == 1:
            return [Prediction(source, records[0]._replace(error=str(error)), None)]
        return [_predict_chunk(model, source, [record], evaluate)[0] for record in records]
    return [
        Prediction(source, record, None)
        if record.data is None
        else _annotated(model, source, record, next(values))
        for record in records
    ]


def _annotated(model: Any, source: str, record: Record, value: Any) -> Prediction:
    """With notes on how far the value can be trusted."""
    assert record.data is not None
    info, kind = getattr(model, "info", {}), _geometry(record)
    notes = record.notes + _range_notes(model, record.data)
    errors = info.get("mean_errors", {})
    if kind in errors:
        measured = f"mean error {errors[kind]:.2g} {info['unit']} on {info['dataset']}'s test"
        measured += f" molecules {_MEASURED_ON[kind]}"
        if kind == "given" and "generated" in errors:
            measured += f", and {errors['generated']:.2g} with a force field's"
        is_unlike = not set(notes) <= {GENERATED, HYDROGENS_ADDED}
        notes += (measured + (", so expect more here" if is_unlike else ""),)
    elif kind == "generated" and info.get("geometry", "given") == "given" and "dataset" in info:
        notes += ("the model's test error may not hold for such geometries",)
    return Prediction(source, record._replace(notes=notes), value, errors.get(kind))


def _range_notes(model: Any, data: Data) -> tuple[str, ...]:
    info = getattr(model, "info", {})
    heavy, largest = int((data.z > 1).sum()), info.get("max_heavy_atoms")
    if largest is None:
        return ()
    if "cell" in data:
        return () if info.get("periodic") else (f"periodic, unlike anything in {info['dataset']}",)
    if heavy > largest:
        return (
            f"larger than anything in {info['dataset']} ({heavy} heavy atoms; at most {largest})",
        )
    return ()
