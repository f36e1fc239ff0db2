"""Predictions for users' molecules."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from torch_geometric.data import Data

from ..datasets import Record, read_molecules
from ..readers.conformers import GENERATED, HYDROGENS_ADDED
from .conditions import told_to
from .inference import each_or_its_error, outputs
from .saved import load_for_generated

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


def predict(
    model: Any, sources: Iterable[str], for_generated: Any = None, evaluate: _Evaluate = outputs
) -> Iterator[Prediction]:
    """One prediction for each molecule of the files or SMILES, in order.

    Where there is no value, the record's ``error`` says why. The model ``for_generated``, if there
    is one, takes the molecules whose geometry RDKit has built or completed. ``evaluate``
    gives a model's values for a list of molecules.
    """
    for source in sources:
        yield from predict_records(
            model, source, records_of(model, source), for_generated, evaluate
        )


def predict_records(
    model: Any, source: str, records: Iterator[Record], for_generated: Any, evaluate: _Evaluate
) -> Iterator[Prediction]:
    """As :func:`predict`, for the records of one source."""
    while chunk := list(_next_batch(records)):
        groups: dict[Any, list[Record]] = {model: [], for_generated or model: []}
        for record in chunk:
            is_built = for_generated is not None and _geometry(record) != "given"
            groups[for_generated if is_built else model].append(record)
        parts = (_predict_chunk(net, source, part, evaluate) for net, part in groups.items())
        found = [prediction for part in parts for prediction in part]
        yield from sorted(found, key=lambda prediction: prediction.record.position)


def twin_for_generated(given: Any, model: Any) -> Any:
    """The twin of ``model`` for generated geometries, if it was ``given`` by a shipped name."""
    name, *others = given if isinstance(given, list | tuple) else [given]
    twin = load_for_generated(name) if isinstance(name, str) and not others else None
    return twin and twin.to(next(model.parameters()))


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
            yield told_to(model, record)
    except (OSError, ValueError) as error:
        yield Record(position + 1, "", error=str(error))


def _next_batch(records: Iterator[Record]) -> Iterator[Record]:
    atoms = 0
    while atoms < _ATOMS_IN_A_BATCH and (record := next(records, None)) is not None:
        atoms += 1 if record.data is None else len(record.data.z)
        yield record


def _predict_chunk(
    model: Any, source: str, records: list[Record], evaluate: _Evaluate
) -> Iterator[Prediction]:
    molecules: list[Any] = [record.data for record in records if record.error is None]
    values = iter(each_or_its_error(partial(evaluate, model), molecules))
    for record in records:
        if record.error is not None:
            yield Prediction(source, record, None)
        elif isinstance(value := next(values), Exception):
            yield Prediction(source, record._replace(error=str(value)), None)
        else:
            yield _annotated(model, source, record, value)


def describe_failure(source: str, record: Record, problem: str | None) -> str:
    name = f" ({record.name})" if record.name not in ("", source) else ""
    return f"{source}, record {record.position}{name}: {problem}"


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
