"""Predictions for users' molecules."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch_geometric.data import Batch, Data

from ..datasets import Record, read_molecules

_ATOMS_IN_A_BATCH = 2000


class Prediction(NamedTuple):
    source: str
    record: Record
    value: Any  # a number, nested lists of them if the model has several outputs, or None


def predict(model: Any, sources: Iterable[str]) -> Iterator[Prediction]:
    """One prediction for each molecule of the files or SMILES, in order.

    Where there is no value, the record's ``error`` says why.
    """
    # A model that learned from dimers or radicals must take them too.
    strict = getattr(model, "info", {}).get("strict", True)
    for source in sources:
        records = _with_errors(source, strict)
        while chunk := list(_next_batch(records)):
            yield from _predict_chunk(model, source, chunk)


def _with_errors(source: str, strict: bool) -> Iterator[Record]:
    """What stops the reading of a file becomes its last record."""
    position = 0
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


@torch.no_grad()
def _predict_chunk(model: Any, source: str, records: list[Record]) -> list[Prediction]:
    """All at once if the model takes them so, and otherwise each alone."""
    molecules = [record.data for record in records if record.data is not None]
    try:
        if len({"cell" in data for data in molecules}) > 1:
            raise ValueError("Periodic and open structures cannot share a batch")
        graphs = (
            Batch.from_data_list(molecules) if len(molecules) > 1 else next(iter(molecules), None)
        )
        outputs = model(graphs) if molecules else torch.zeros(0)
        if not outputs.isfinite().all():
            raise ValueError(
                "The model's output overflowed: this is nothing like its training data"
            )
        values = iter(outputs.tolist())
    except ValueError as error:
        if len(records) == 1:
            return [Prediction(source, records[0]._replace(error=str(error)), None)]
        return [each for record in records for each in _predict_chunk(model, source, [record])]
    return [
        Prediction(source, record, None)
        if record.data is None
        else Prediction(
            source,
            record._replace(notes=record.notes + _range_notes(model, record.data)),
            next(values),
        )
        for record in records
    ]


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
