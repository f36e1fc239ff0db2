"""``pyg-gauge relax``."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..datasets import Record
from ..models.evaluator import open_potential
from ..models.predict import records_of
from ..readers.constraints import MOVE_MASK
from ..readers.plausibility import charge_in_note
from ..simulation.relaxation import relax_in_turn
from .frames import to_atoms, write_frame
from .output import XYZ_SUFFIXES, open_output, report


def run(
    names: list[str], inputs: Sequence[str], output: Path, loading: dict[str, Any], **settings: Any
) -> int:
    """Return how many structures did not converge.

    ``loading`` goes to ``open_potential``, and ``settings`` to the optimiser.
    """
    with open_output(output, XYZ_SUFFIXES, [*inputs, *names]) as stream:
        model = open_potential(names, **loading)
        records, ahead = itertools.tee(_records(model, inputs))
        structures = (to_atoms(_without_data(each) if each.error else each) for _, each in ahead)
        results, count, failures = relax_in_turn(model, structures, **settings), 0, 0
        progress = tqdm(results, "Relaxed", unit=" structures", leave=False, disable=None)
        for (source, record), result in zip(records, progress, strict=True):
            atoms = to_atoms(record) if record.error else result.atoms
            if refusal := getattr(atoms.calc, "refusal", None):
                report(source, record, f"written without an energy. {refusal}")
            keys = {
                "converged": result.converged,
                "steps": result.steps,
                "error": (error := record.error or result.error),
                "note": "; ".join(filter(None, [*record.notes, refusal])),
            }
            write_frame(stream, atoms, getattr(atoms.calc, "results", {}), keys)
            count, failures = count + 1, failures + (error is not None)
            if error is not None:
                report(source, record, f"not converged. {error}")
    print(f"{count - failures:,} of {count:,} converged. Saved in {output}", file=sys.stderr)
    return failures


def _without_data(record: Record) -> Record:
    """It keeps its place among the relaxations, where it fails at once."""
    return Record(record.position, record.name)


def _records(model: Any, inputs: Sequence[str]) -> Iterator[tuple[str, Record]]:
    """With an error for what a relaxation would overlook."""
    learned = getattr(model, "info", {}).get("charge", 0)
    for source in inputs:
        for record in records_of(model, source):
            charge = sum(map(charge_in_note, record.notes))
            if isinstance(constraint := record.labels.get(MOVE_MASK), ValueError):
                record = record._replace(error=str(constraint))
            elif charge not in (0, learned):
                record = record._replace(error=f"The model cannot see its charge of {charge:+}")
            yield source, record
