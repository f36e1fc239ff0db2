"""What a task on a user's structures tells the user, and stores for predictions."""

from typing import Any

from ..models.atomistic import AtomisticModel
from ..models.compositions import Span
from ..readers.conformers import GENERATED
from ..readers.plausibility import DOUBTS
from ._objective import Target
from ._portions import Portion, Portions


def describe(learned: Portion, targets: list[Target]) -> dict[str, Any]:
    """What predictions need to know of the training."""
    train, survey = learned.dataset, learned.survey
    columns = [
        {"target": target.key}
        | ({"unit": "eV"} if target.is_energy else {})
        | ({"classes": target.classes} if target.classes else {})
        for target in targets
    ]
    return (columns[0] if columns else {}) | {
        "targets": columns,
        "atom_targets": list(train.labels.atom_targets),
        "labels": train.labels.options,
        "dataset": train.name,
        "forces": survey.force_size is not None,
        "max_heavy_atoms": survey.max_heavy_atoms,
        "periodic": survey.periodic,
        "geometry": "generated" if GENERATED in train.notes else "given",
        "strict": not any(note in train.notes for note in DOUBTS.values()),
    }


def summary(portions: Portions, readouts: list[str]) -> str:
    train = portions.learned.dataset
    names = [f"{key} ({name})" for key, name in zip(train.labels.columns, readouts, strict=True)]
    names += [f"{key} (each atom)" for key in train.labels.atom_targets]
    present = train.flat.of_atoms | train.flat.of_structures
    derivatives: list[str] = [key for key in ("forces", "stress") if key in present]
    names += derivatives or ["no forces"] * bool(train.labels.energy)
    return (
        f"Learning {', '.join(names)} from {len(portions.learned.members):,} structures. "
        f"Validating on {len(portions.valid.members):,}, {portions.origin}."
    )


def on_compositions(model: AtomisticModel, entries: list[dict[str, Any]]) -> list[str]:
    return [
        f"The model will refuse the {entry['target']} of some structures: "
        + Span(entry, model.elements, model.state_names).limit
        for entry in entries
    ]
