"""Training on a user's own molecules or crystals."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..datasets import AtomsDataset
from ..datasets._flat import FlatStructures
from ..datasets._structures import DOUBTS
from ..elements import symbol
from ..models import ForceField, MoleculeNet, load_model
from ..models._readouts import READOUTS
from ._objective import ENERGY_WEIGHT, Objective, Target
from ._validation_split import hold_out
from .references import calibrate, carry_over, fit_constants
from .task import Split, Task

_FORCE_MODEL = {
    "irreps": "32x0e+16x1o+16x2e+16x3o",
    "layers": 3,
    "block": "rich",
    "radial_features": 8,
}
_PROPERTY_MODEL = {"block": "rich"}
_ATOMS_IN_A_PASS = 4096


def structure_split(structures: FlatStructures, members: Tensor, model: MoleculeNet) -> Split:
    return Split(len(members), lambda rows: model.prepare(structures.collate(members[rows])))


def atoms_task(
    train: AtomsDataset | str | Path | Iterable[Any],
    test: AtomsDataset | str | Path | Iterable[Any] | None = None,
    seed: int = 0,
    valid_share: float = 0.05,
    readout: str | Sequence[str] | None = None,
    fine_tune: MoleculeNet | str | Path | None = None,
    **config: Any,
) -> Task:
    """Learn every label of ``train``, with a part of it held out for validation.

    Args:
        train: A data set, or a source for one with the default keys.
        test: The same; a source is read with the keys of ``train``.
        seed: Chooses the first weights and the validation split.
        valid_share: The share of ``train`` to hold out.
        readout: One for all labels, or one for each. By default an energy is a sum, and another
            number is a sum or a mean, whichever the composition of the molecules explains better.
        fine_tune: A model or its folder to start from. Its elements and labels may differ.
        config: Goes to :class:`~pyg_gauge.models.MoleculeNet`.
    """
    train = train if isinstance(train, AtomsDataset) else AtomsDataset(train)
    test = test if test is None or isinstance(test, AtomsDataset) else train.read_alike(test)
    structures, labels = train.flat, train.labels
    learned, held, unit = hold_out(structures, _members(train), valid_share, seed)
    survey = _Survey(structures, learned)
    if test is not None:
        _check_test(train, test, survey.elements)
    readouts = _choose_readouts(train, survey, readout)
    targets, outputs = _lay_out(train, readouts)

    source = load_model(fine_tune) if isinstance(fine_tune, str | Path) else fine_tune
    if source is not None and not isinstance(source, MoleculeNet):
        raise ValueError(f"Only a model of molecules can be fine-tuned here, not {fine_tune}")
    if source is not None and config:
        raise ValueError(f"A fine-tuned model keeps its shape, so '{next(iter(config))}' is fixed")
    stress = "stress" in structures.of_structures
    defaults = _FORCE_MODEL if survey.force_size else _PROPERTY_MODEL
    config = (defaults if source is None else source.config) | config
    torch.manual_seed(seed)
    model = MoleculeNet(
        **config | {"elements": survey.elements, "readout": outputs if outputs[1:] else outputs[0]}
    )

    def batches() -> Iterator[Data]:
        """With a column of ``y`` for each output. Scores have no label."""
        for batch in survey.batches():
            if labels.classes:
                numbers = batch.y[:, : -len(labels.classes)]
                padding = 0, len(outputs) - numbers.size(1)
                batch.y = torch.nn.functional.pad(numbers, padding, value=math.nan)
            yield batch

    fits = calibrate(model, batches)
    for target in targets:
        fit = fits[target.outputs.start]
        target.size = fit.spread / (fit.atoms**0.5 if target.extensive else 1)
    if survey.force_size:
        model.scale.view(-1)[0] = survey.force_size
        targets[0].size = survey.force_size / ENERGY_WEIGHT
    if source is not None:
        carry_over(model, source, batches, fits)

    objective = Objective(targets, survey.force_size, stress)
    atoms_in_a_batch = 300 if survey.force_size else 800
    sets = {"training": train} | ({} if test is None else {"test": test})
    return Task(
        name=f"atoms-{train.name.split('.')[0]}",
        model=ForceField(model, stress) if survey.force_size or stress else model,
        train=structure_split(structures, learned, model),
        valid=structure_split(structures, held, model),
        tests={} if test is None else {"": structure_split(test.flat, _members(test), model)},
        loss=objective.loss,
        metrics=objective.metrics,
        units=objective.units,
        batch_size=2 ** int(math.log2(min(max(atoms_in_a_batch / survey.atoms, 2), 32))),
        learning_rate=(1e-2 if survey.force_size else 5e-3) / (1 if source is None else 3),
        optimizer="soap",
        info=_describe(train, targets, survey),
        data={key: each.fingerprint for key, each in sets.items()}
        | {"keys": labels.columns, "held_out": len(held), "fine_tune": _fingerprint(source)},
        remarks=[
            *(line for each in sets.values() for line in _remarks(each)),
            f"Learning {_name_labels(train, readouts)} from {len(learned):,} structures. "
            f"Validating on {len(held):,}, split by {unit}.",
        ],
    )


def _members(dataset: AtomsDataset) -> Tensor:
    return torch.as_tensor(dataset.indices())


def _fingerprint(model: MoleculeNet | None) -> str | None:
    return (
        None
        if model is None
        else f"{sum(p.detach().double().sum() for p in model.parameters()):.9g}"
    )


class _Survey:
    """What one pass over some structures shows."""

    def __init__(self, structures: FlatStructures, members: Tensor) -> None:
        self._structures, self._members = structures, members
        starts = structures.starts
        self.atoms = float((starts[members.numpy() + 1] - starts[members.numpy()]).mean())
        elements, squares, components = set(), 0.0, 0
        self.max_heavy_atoms, self.periodic = 0, False
        for batch in self.batches():
            elements |= set(batch.z.unique().tolist())
            heavy = batch.batch[batch.z > 1].bincount(minlength=1)
            self.max_heavy_atoms = max(self.max_heavy_atoms, int(heavy.max()))
            self.periodic |= "pbc" in batch and bool(batch.pbc.any())
            if "forces" in batch:
                squares += float(batch.forces.square().nansum())
                components += int(batch.forces.isfinite().sum())
        self.elements = sorted(elements)
        # Relaxed structures have no forces to speak of, but still a scale.
        self.force_size = max((squares / components) ** 0.5, 0.1) if components else None

    def batches(self) -> Iterator[Data]:
        size = math.ceil(_ATOMS_IN_A_PASS / self.atoms)
        return map(self._structures.collate, self._members.split(size))


def _check_test(train: AtomsDataset, test: AtomsDataset, elements: list[int]) -> None:
    """Refuse now what would otherwise fail after all the training."""
    ours, theirs = train.labels, test.labels
    if (ours.columns, ours.width) != (theirs.columns, theirs.width):
        raise ValueError(f"The labels of {test.name} differ in kind from those of {train.name}")
    for key, names in theirs.classes.items():
        if names != ours.classes[key][: len(names)]:
            raise ValueError(
                f"'{key}' has the classes {', '.join(names)} in {test.name}, but "
                f"{', '.join(ours.classes[key])} in {train.name}"
            )
    if unknown := sorted(set(_Survey(test.flat, _members(test)).elements) - set(elements)):
        symbols = ", ".join(map(symbol, unknown))
        raise ValueError(f"{test.name} contains {symbols}, which {train.name} does not")


def _choose_readouts(train: AtomsDataset, survey: _Survey, choice: Any) -> list[str]:
    labels, named = train.labels, [choice] if isinstance(choice, str) else list(choice or [])
    shaped = {3: "vector", 9: "tensor"}.get(labels.width or 1) if not labels.columns[1:] else None
    chosen = []
    for column, key in enumerate(labels.columns):
        if shaped or key in labels.classes or key == labels.energy:
            chosen.append(shaped or ("sum" if key == labels.energy else "attention"))
        elif not named:
            extensive, intensive = (
                fit_constants(survey.elements, ((b, b.y[:, column]) for b in survey.batches()), n)
                for n in (1, 0)
            )
            chosen.append("mean" if intensive.spread < 0.999 * extensive.spread else "sum")
    aliases = {"extensive": "sum", "intensive": "mean"}
    named = [aliases.get(name, name) for name in named]
    if len(named) == 1:  # an energy beside other labels stays a sum
        named = [
            *["sum"] * bool(labels.energy and labels.columns[1:]),
            *named * len(labels.columns),
        ]
        named = named[: len(labels.columns)]
    if named and (len(named) != len(labels.columns) or not set(named) <= set(READOUTS)):
        raise ValueError(
            f"Give one read-out, or one for each of {', '.join(labels.columns)}, out of "
            f"{', '.join(READOUTS)}"
        )
    if named and (shaped or {"vector", "tensor"} & set(named)) and named != [shaped]:
        raise ValueError("The read-outs 'vector' and 'tensor' are for labels of 3 and 9 numbers")
    if named and survey.force_size and named[0] != "sum":
        raise ValueError("An energy with forces must be read out as a sum")
    return named or chosen


def _lay_out(train: AtomsDataset, readouts: list[str]) -> tuple[list[Target], list[str]]:
    """The targets, and the read-out of each of the model's outputs."""
    labels, targets = train.labels, []
    outputs: list[str] = []
    for key, name in zip(labels.columns, readouts, strict=True):
        classes = labels.classes.get(key)
        if classes is not None and not 2 <= len(classes) <= max(len(train) // 2, 2):
            raise ValueError(
                f"'{key}' has {len(classes)} classes among {len(train)} structures. "
                "Classification needs two or more, with several structures in each."
            )
        start = len(outputs)
        outputs += [name] * len(classes or [key])
        place = slice(start, len(outputs) if labels.columns[1:] or classes else labels.width)
        targets.append(
            Target(key, place, classes, key == labels.energy, READOUTS[name].scaling == 1)
        )
    return targets, outputs


def _describe(train: AtomsDataset, targets: list[Target], survey: _Survey) -> dict[str, Any]:
    """What predictions need to know of the training."""
    columns = [
        {"target": target.key}
        | ({"unit": "eV"} if target.is_energy else {})
        | ({"classes": target.classes} if target.classes else {})
        for target in targets
    ]
    return columns[0] | {
        "targets": columns,
        "dataset": train.name,
        "forces": survey.force_size is not None,
        "max_heavy_atoms": survey.max_heavy_atoms,
        "periodic": survey.periodic,
        "strict": not any(note in train.notes for note in DOUBTS.values()),
    }


def _name_labels(train: AtomsDataset, readouts: list[str]) -> str:
    names = [f"{key} ({name})" for key, name in zip(train.labels.columns, readouts, strict=True)]
    present = train.flat.of_atoms | train.flat.of_structures
    derivatives: list[str] = [key for key in ("forces", "stress") if key in present]
    return ", ".join(names + (derivatives or ["no forces"] * bool(train.labels.energy)))


def _remarks(dataset: AtomsDataset) -> Iterator[str]:
    for note, count in dataset.notes.items():
        yield f"{dataset.name}, {count:,} of {dataset.len():,} structures: {note}"
    for reason in dataset.skipped:
        yield f"Skipped {reason}"
