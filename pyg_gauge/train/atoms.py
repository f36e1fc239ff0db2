"""Training on a user's own molecules or crystals."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..datasets import AtomsDataset
from ..datasets._flat import FlatStructures
from ..elements import symbol
from ..models import ForceField, MoleculeNet, load_model
from ..models.atomistic import AtomisticModel
from ..models.potentials.base import Potential
from ..readers.conformers import GENERATED
from ..readers.plausibility import DOUBTS, charge_in_note
from . import _defaults, _fine_tuning
from ._absurd_labels import screen_test, screen_training
from ._objective import ENERGY_WEIGHT, Objective, Target
from ._structures import Survey, structure_split
from ._targets import choose_readouts, lay_out, readouts_of_columns
from ._validation_split import hold_out
from .references import calibrate, carry_over, correct_reference
from .task import Recipe, Task


def atoms_task(
    train: AtomsDataset | str | Path | Iterable[Any],
    test: AtomsDataset | str | Path | Iterable[Any] | None = None,
    seed: int = 0,
    valid_share: float = 0.05,
    readout: str | Sequence[str] | None = None,
    fine_tune: AtomisticModel | str | Path | None = None,
    keep_outliers: bool = False,
    keep_elements: bool = True,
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
        fine_tune: A model to start from, or what :func:`~pyg_gauge.models.load_model` opens. An
            imported potential learns energies, forces and stress of its own elements. For a
            ``MoleculeNet``, elements and labels may differ.
        keep_outliers: Learn from every label. By default an absurd one, such as an energy of -9999,
            counts as missing, and a remark names its record.
        keep_elements: Whether a ``MoleculeNet`` that learned forces still takes the elements that
            ``train`` lacks, after fine-tuning on energies. An imported potential always does.
        config: Goes to :class:`~pyg_gauge.models.MoleculeNet`.
    """
    train = train if isinstance(train, AtomsDataset) else AtomsDataset(train)
    test = test if test is None or isinstance(test, AtomsDataset) else train.read_alike(test)
    if "elements" in config:
        raise ValueError(f"'elements' cannot be chosen: they are those of {train.name}")
    labels, members = train.labels, _members(train)
    if "atom_y" in train.flat.of_atoms:
        raise ValueError(
            f"'{labels.columns[0]}' in {train.name} is a label for each atom. Apart from forces, "
            "only labels of whole structures can be learned."
        )
    structures, doubted, doubts = (
        (train.flat, members[:0], []) if keep_outliers else screen_training(train)
    )
    learned, held, unit = hold_out(structures, members, valid_share, seed)
    if len(doubted) and _relies_on(doubted, structures, learned, held):
        trusted = members[~torch.isin(members, doubted)]
        learned, held, unit = hold_out(structures, trusted, valid_share, seed)
    survey = Survey(structures, learned)
    readouts = choose_readouts(labels, survey, readout)
    targets, outputs = lay_out(train, readouts)

    source = load_model(fine_tune) if isinstance(fine_tune, str | Path) else fine_tune
    if source is not None and not isinstance(source, MoleculeNet | Potential):
        kind = type(source).__name__
        raise ValueError(f"Only a model of molecules can be fine-tuned here, not a {kind}")
    if source is not None and config:
        raise ValueError(f"A fine-tuned model keeps its shape, so '{next(iter(config))}' is fixed")
    stress = "stress" in structures.of_structures
    continues = source is not None and _fine_tuning.continues_potential(source, targets, outputs)
    elements = survey.elements
    if isinstance(source, Potential):
        _fine_tuning.check_suits_potential(train, source, survey.elements, continues)
        elements = source.elements
    elif source is not None and continues and keep_elements:
        elements = sorted({*elements, *source.elements})
    if test is not None:
        _check_test(train, test, elements)
        doubts += [] if keep_outliers else screen_test(train, test)

    def batches() -> Iterator[Data]:
        """With a column of ``y`` for each output. Scores have no label."""
        for batch in survey.batches():
            if labels.classes:
                numbers = batch.y[:, : -len(labels.classes)]
                padding = 0, len(outputs) - numbers.size(1)
                batch.y = torch.nn.functional.pad(numbers, padding, value=math.nan)
            yield batch

    torch.manual_seed(seed)
    model: AtomisticModel
    if isinstance(source, Potential):
        model = _fine_tuning.trainable_copy(source)
        fits = [correct_reference(model, batches)]
    else:
        defaults = _defaults.network(bool(survey.force_size))
        shape = (defaults if source is None else source.config) | config
        model = MoleculeNet(
            **shape | {"elements": elements, "readout": outputs if outputs[1:] else outputs[0]}
        )
        fits = calibrate(model, batches)
        if survey.force_size:
            model.scale.view(-1)[0] = survey.force_size
        if source is not None:
            carry_over(model, source, batches, fits, survey.elements)
    for target in targets:
        fit = fits[target.outputs.start]
        target.size = fit.spread / (fit.atoms**0.5 if target.extensive else 1)
    if survey.force_size:
        targets[0].size = survey.force_size / ENERGY_WEIGHT

    objective = Objective(targets, survey.force_size, stress)
    batch_share = 1.0
    sets = {"training": train} | ({} if test is None else {"test": test})
    tests = {}
    if test is not None:
        tests[""] = structure_split(test.flat, _members(test), model, _content(test))

    def rebuild(stored: dict[str, Any]) -> Task:
        if isinstance(source, Potential):  # which has one shape
            return atoms_task(train, test, seed, valid_share, readout, source, keep_outliers)
        chosen = readouts_of_columns(targets, stored["readout"])
        free = [] if source is not None else stored.keys() - {"elements", "readout"}
        shape = {key: stored[key] for key in free}
        keeps = keep_outliers, stored["elements"] != survey.elements
        return atoms_task(train, test, seed, valid_share, chosen, source, *keeps, **shape)

    options = {"seed": seed, "valid_share": valid_share, "keep_outliers": keep_outliers}
    learning_rate = _defaults.learning_rate(bool(survey.force_size), source is not None)
    info, finish = _describe(train, targets, survey), None
    if isinstance(source, Potential):  # which has seen far more than this data set
        info = source.info | {key: info[key] for key in ("dataset", "geometry", "charge")}
        learning_rate, finish = _fine_tuning.LEARNING_RATE, partial(_fine_tuning.finish, batches)
        batch_share = _fine_tuning.BATCH_SHARE
        targets[0].size /= _fine_tuning.ENERGY_SHARE if survey.force_size else 1
    recipe = Recipe(options, [*config, *(["readout"] if readout else [])], rebuild)
    return Task(
        name=f"atoms-{train.name.split('.')[0]}",
        model=ForceField(model, stress) if survey.force_size or stress else model,
        train=structure_split(structures, learned, model, _content(train)),
        valid=structure_split(structures, held, model, _content(train)),
        tests=tests,
        loss=objective.loss,
        metrics=objective.metrics,
        units=objective.units,
        batch_size=_defaults.batch_size(bool(survey.force_size), survey.atoms, batch_share),
        learning_rate=learning_rate,
        optimizer="soap",
        finish=finish,
        info=info,
        data={key: each.fingerprint for key, each in sets.items()}
        | {"keys": labels.columns, "held_out": len(held), "fine_tune": _fingerprint(source)},
        remarks=[
            *(line for each in sets.values() for line in each.remarks),
            *doubts,
            f"Learning {_name_labels(train, readouts)} from {len(learned):,} structures. "
            f"Validating on {len(held):,}, split by {unit}.",
        ],
    ).built_by(recipe)


def _members(dataset: AtomsDataset) -> Tensor:
    return torch.as_tensor(dataset.indices())


def _relies_on(doubted: Tensor, structures: FlatStructures, learned: Tensor, held: Tensor) -> bool:
    """Whether records with absurd labels alone would choose the weights, or teach an element."""
    trusted = learned[~torch.isin(learned, doubted)]
    if torch.isin(held, doubted).all() or not len(trusted):
        return True
    return Survey(structures, trusted).elements != Survey(structures, learned).elements


def _content(dataset: AtomsDataset) -> str:
    return json.dumps([dataset.fingerprint, dataset.labels.classes])


def _fingerprint(model: AtomisticModel | None) -> str | None:
    """Stored runs hold this, so it must not change."""
    if model is None:
        return None
    return f"{sum(each.detach().double().sum() for each in model.parameters()):.9g}"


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
    if unknown := sorted(set(Survey(test.flat, _members(test)).elements) - set(elements)):
        symbols = ", ".join(map(symbol, unknown))
        raise ValueError(f"{test.name} contains {symbols}, which {train.name} does not")


def _describe(train: AtomsDataset, targets: list[Target], survey: Survey) -> dict[str, Any]:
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
        "geometry": "generated" if GENERATED in train.notes else "given",
        "charge": _common_charge(train),
        "strict": not any(note in train.notes for note in DOUBTS.values()),
    }


def _common_charge(train: AtomsDataset) -> int:
    """The total charge of the structures if all have the same, which the model then assumes."""
    everywhere = (note for note, count in train.notes.items() if count == train.len())
    return next(filter(None, map(charge_in_note, everywhere)), 0)


def _name_labels(train: AtomsDataset, readouts: list[str]) -> str:
    names = [f"{key} ({name})" for key, name in zip(train.labels.columns, readouts, strict=True)]
    present = train.flat.of_atoms | train.flat.of_structures
    derivatives: list[str] = [key for key in ("forces", "stress") if key in present]
    return ", ".join(names + (derivatives or ["no forces"] * bool(train.labels.energy)))
