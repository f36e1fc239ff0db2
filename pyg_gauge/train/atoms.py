"""Training on a user's own molecules or crystals."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..datasets import AtomsDataset
from ..elements import symbol
from ..models import ForceField, MoleculeNet, OwnPotential, load_model
from ..models._states import state_name
from ..models.atomistic import AtomisticModel
from ..models.potentials.base import Potential
from . import _conditions, _defaults, _description, _fine_tuning, _networks, _own_module, _placing
from ._every_output import EveryOutput
from ._lone_energies import E0s, Lone, lone_energies
from ._objective import Objective
from ._portions import apportion
from ._targets import choose_readouts, lay_out, lay_out_atoms, readouts_of_columns
from ._weights import weigh
from .references import correct_reference
from .task import Recipe, Task

Source = AtomsDataset | str | Path | Iterable[Any]


def atoms_task(
    train: Source,
    test: Source | None = None,
    seed: int = 0,
    valid_share: float = 0.05,
    readout: str | Sequence[str] | None = None,
    fine_tune: AtomisticModel | str | Path | None = None,
    keep_outliers: bool = False,
    keep_elements: bool = True,
    *,
    model: torch.nn.Module | None = None,
    valid: Source | None = None,
    e0s: E0s | None = None,
    conditions: Sequence[str] | None = None,
    loss_weights: Mapping[str, float] | None = None,
    config_type_weights: Mapping[str, float] | None = None,
    **config: Any,
) -> Task:
    """Learn every label of ``train``.

    Args:
        train: A data set, or a source for one with the default keys.
        test: The same; a source is read with the keys of ``train``.
        seed: Chooses the first weights and the validation split.
        valid_share: The share of ``train`` to hold out, unless ``valid`` is given.
        readout: One for all labels of whole structures, or one for each. By default an energy is a
            sum, and another number is a sum or a mean, whichever validates better.
        fine_tune: A model to start from, or what :func:`~pyg_gauge.models.load_model` opens. An
            imported potential learns energies, forces and stress of its own elements. For a
            ``MoleculeNet``, elements and labels may differ.
        keep_outliers: Learn from every label. By default an absurd one, such as an energy of -9999,
            counts as missing, and a remark names its record.
        keep_elements: Whether a ``MoleculeNet`` that learned forces still takes the elements that
            ``train`` lacks, after fine-tuning on energies. An imported potential always does.
        model: A module of your own, to train in place of a ``MoleculeNet`` on energies, forces and
            stress. :class:`~pyg_gauge.models.OwnPotential` says what it gets and returns.
        valid: The structures that choose the saved weights, given as ``test`` is.
        e0s: The energies of lone atoms: by symbol or atomic number in the unit of ``train``, or a
            source of lone atoms. By default they are those in ``train``, if it has any.
        conditions: Those of ``"charge"`` and ``"spin"`` that the model is told. By default they
            are the ones that vary in ``train``.
        loss_weights: Factors for ``"energy"``, ``"forces"``, ``"stress"`` and the keys of other
            labels. Each is 1 by default, which balances the labels by their sizes.
        config_type_weights: Factors for the structures of each ``config_type``.
        config: Goes to :class:`~pyg_gauge.models.MoleculeNet`. With ``model``, it may hold the
            ``cutoff`` and the ``inputs``.
    """
    dataset = train if isinstance(train, AtomsDataset) else AtomsDataset(train)

    def read(other: Source | None) -> AtomsDataset | None:
        is_read = other is None or isinstance(other, AtomsDataset)
        return other if is_read else dataset.read_alike(other)  # type: ignore[return-value, arg-type]

    if fixed := sorted(config.keys() & _networks.OF_THE_DATA):
        raise ValueError(f"'{fixed[0]}' cannot be chosen: they are those of {dataset.name}")
    source = load_model(fine_tune) if isinstance(fine_tune, str | Path) else fine_tune
    if source is not None and not isinstance(source, MoleculeNet | Potential):
        kind = type(source).__name__
        raise ValueError(f"Only a model of molecules can be fine-tuned here, not a {kind}")
    if model is not None and source is not None:
        raise ValueError("Give either a 'model' of your own, or one to 'fine_tune'")
    request = _Request(
        train=dataset,
        valid=read(valid),
        test=read(test),
        seed=seed,
        valid_share=valid_share,
        readout=readout,
        source=source,
        module=model,
        keep_outliers=keep_outliers,
        keep_elements=keep_elements,
        e0s=e0s,
        conditions=[conditions] if isinstance(conditions, str) else conditions,
        loss_weights=dict(loss_weights or {}),
        config_type_weights=dict(config_type_weights or {}),
        config=config,
    )
    return _Builder(request).task()


@dataclass(frozen=True)
class _Request:
    """The arguments of :func:`atoms_task`, with its files read."""

    train: AtomsDataset
    valid: AtomsDataset | None
    test: AtomsDataset | None
    seed: int
    valid_share: float
    readout: str | Sequence[str] | None
    source: MoleculeNet | Potential | None
    module: torch.nn.Module | None
    keep_outliers: bool
    keep_elements: bool
    e0s: E0s | None
    conditions: Sequence[str] | None
    loss_weights: dict[str, float]
    config_type_weights: dict[str, float]
    config: dict[str, Any]
    stored: dict[str, Any] | None = None  # the config of a resumed run's network


class _Builder:
    """Settles in turn the data, the model's inputs and outputs, and the model."""

    def __init__(self, request: _Request) -> None:
        self.request, self.source = request, request.source
        sets = request.train, request.valid, request.test
        self.portions = apportion(*sets, request.valid_share, request.seed, request.keep_outliers)
        self.remarks = self.portions.remarks
        self.shape = self._choose_shape()
        self.lone = self._find_lone_atoms()
        self.weighted = weigh(self.portions, request.loss_weights, request.config_type_weights)
        self.survey = self.portions.learned.survey

        self.readouts = choose_readouts(self.portions, request.readout)
        self.targets, self.outputs = lay_out(request.train, self.readouts)
        self.atom_targets = lay_out_atoms(request.train)
        self.continues = self.source is not None and _fine_tuning.continues_potential(
            self.source, self.targets + self.atom_targets, self.outputs
        )
        self.elements = self._choose_elements()
        self.states = self._choose_states()

        torch.manual_seed(request.seed)
        self.network = self._build_network()
        sized = self.targets, self.atom_targets
        _networks.size_targets(self.network, *sized, self.survey.force_size)
        self.compositions = self._place_compositions()

    def _choose_shape(self) -> dict[str, Any]:
        request = self.request
        if request.stored is not None:  # to which today's defaults must add nothing
            return _networks.shape_in(request.stored)
        if request.module is not None:
            return _own_module.shape_of(request.module, request.train, request.config)
        has_forces = "forces" in request.train.flat.of_atoms
        return _networks.shape_of(self.source, has_forces, request.config)

    def _find_lone_atoms(self) -> Lone:
        whole, e0s, stored = self.portions.whole, self.request.e0s, self.request.stored
        if stored and "lone_energies" not in stored:
            return Lone({}, whole.members[:0], [])
        lone = lone_energies(whole, self.shape["cutoff"], e0s)
        self.remarks += lone.remarks
        return lone

    def _choose_elements(self) -> list[int]:
        train, source, elements = self.request.train, self.source, self.survey.elements
        if isinstance(source, Potential):
            _fine_tuning.check_suits_potential(train, source, elements, self.continues)
            elements = source.elements
        elif source is not None and self.continues and self.request.keep_elements:
            elements = sorted({*elements, *source.elements})
        for portion in self.portions.measured:
            if unknown := sorted(set(portion.survey.elements) - set(elements)):
                symbols, name = ", ".join(map(symbol, unknown)), portion.dataset.name
                raise ValueError(f"{name} contains {symbols}, which {train.name} does not")
        return elements

    def _choose_states(self) -> list[_conditions.State]:
        names, source = self.request.conditions, self.source
        if isinstance(source, Potential) or self.request.module is not None:
            if names:
                raise ValueError(f"Only a MoleculeNet can be told the {names[0]}")
            return []
        if names is None:
            names, remarks = _conditions.varying(self.portions.whole.without(self.lone.members))
            names += source.conditions if source is not None else ()
            self.remarks += remarks
        kept = source.config.get("states", []) if source is not None and self.continues else []
        if states := _conditions.condition(self.portions, names, kept):
            self.remarks.append(
                f"The model is told the {' and the '.join(states[0])} of each structure, and will "
                f"accept only: {'; '.join(map(state_name, states))}."
            )
        return states

    def _build_network(self) -> _networks.Network:
        data = self.portions, self.targets, self.lone.members
        if isinstance(self.source, Potential):
            model = _fine_tuning.trainable_copy(self.source)
            batches, bases = _networks.sample_for_constants(model, *data)
            fit = _fine_tuning.move_zero(model, self.source, batches, self.lone.energies)
            return _networks.Network(model, batches, [fit], bases)
        if (module := self.request.module) is not None:
            if self.outputs != ["sum"]:
                raise ValueError("A module of your own has its own read-out")
            shape: Any = self.shape | {"lone_energies": self.lone.energies}
            return _own_module.network(OwnPotential(module, self.elements, **shape), *data)
        # A source's lack of a repulsion counts only if it goes on as the same potential.
        is_chosen = self.source is None or self.continues
        repels = self.shape.get("repulsion", True) or not is_chosen
        is_energy = any(each.is_energy for each in self.targets) and self.outputs[0] == "sum"
        of_the_data = {
            "repulsion": repels and is_energy,
            "elements": self.elements,
            "readout": self.outputs[0] if len(self.outputs) == 1 else self.outputs,
            "states": self.states,
            "lone_energies": self.lone.energies,
            "atom_targets": self.request.train.labels.atom_targets,
        }
        return _networks.molecule_net(self.shape | of_the_data, self.source, *data)

    def _place_compositions(self) -> list[_placing.Entry]:
        """What the model will refuse, which is also kept out of the metrics."""
        model, portions, entries = self.network.model, self.portions, []
        for target in self.targets:
            if (known := self.network.bases.get(target.key)) is None:
                continue
            if self.source is not None:
                known = known + _placing.inherited(model, self.source, target)
            if entry := _placing.entry_for(model, target, known):
                entries.append(entry)
        self.remarks += _description.on_compositions(model, entries)
        portions.valid, remarks = _placing.hide_unplaced(model, portions.valid, entries)
        self.remarks += remarks
        if portions.test is not None:
            portions.test, remarks = _placing.hide_unplaced(model, portions.test, entries)
            self.remarks += remarks
        return entries

    def task(self) -> Task:
        request, portions, model = self.request, self.portions, self.network.model
        forces, stress = bool(self.survey.force_size), "stress" in request.train.flat.of_structures
        learning_rate = _defaults.learning_rate(forces, self.source is not None)
        finish: partial[Any] | None = None
        batch_share = 1.0
        if isinstance(self.source, Potential):
            learning_rate, batch_share = _fine_tuning.LEARNING_RATE, _fine_tuning.BATCH_SHARE
            finish = partial(_fine_tuning.finish, self.network.batches)
            self.targets[0].size /= _fine_tuning.ENERGY_SHARE if forces else 1
        elif request.module is not None:
            learning_rate = _own_module.LEARNING_RATE
        elif forces and self.outputs == ["sum"] and not self.weighted:
            # The forces choose the weights, and leave the energies with any offset that they had.
            finish = partial(correct_reference, batches=self.network.batches)
        labels = self.targets, self.atom_targets
        objective = Objective(*labels, self.survey.force_size, stress, self.weighted)
        trained: torch.nn.Module = ForceField(model, stress) if forces or stress else model
        if self.atom_targets and isinstance(model, MoleculeNet):
            trained = EveryOutput(model, forces, stress)
        sets = {"training": request.train, "validation": request.valid, "test": request.test}
        given = {key: each for key, each in sets.items() if each is not None}
        inputs = [*model.conditions, *["config_type"] * bool(request.config_type_weights)]
        return Task(
            name=f"atoms-{request.train.name.split('.')[0]}",
            model=trained,
            train=portions.learned.split(model),
            valid=portions.valid.split(model),
            tests={} if portions.test is None else {"": portions.test.split(model)},
            loss=objective.loss,
            metrics=objective.metrics,
            units=objective.units,
            batch_size=_defaults.batch_size(forces, self.survey.atoms, batch_share),
            learning_rate=learning_rate,
            optimizer="soap",
            finish=finish,
            info=self._info(),
            data={key: each.fingerprint for key, each in given.items()}
            | {"keys": request.train.labels.keys, "held_out": len(portions.valid.members)}
            | {"fine_tune": _fine_tuning.fingerprint(self.source)},
            remarks=[
                *(line for each in given.values() for line in each.remarks_for(inputs)),
                *self.remarks,
                _description.summary(portions, self.readouts),
            ],
        ).built_by(self._recipe())

    def _info(self) -> dict[str, Any]:
        info = _description.describe(self.portions.learned, self.targets)
        if isinstance(self.source, Potential):  # which has seen far more than this data set
            info = self.source.info | {key: info[key] for key in ("dataset", "geometry", "labels")}
        charge = _conditions.common_charge(self.portions.whole.without(self.lone.members))
        return info | {"charge": charge, "compositions": self.compositions}

    def _recipe(self) -> Recipe:
        request = self.request
        always = "seed", "valid_share", "keep_outliers"
        options = {name: getattr(request, name) for name in always}
        chosen = {
            "module": None if request.module is None else type(request.module).__name__,
            "loss_weights": request.loss_weights or None,
            "config_type_weights": request.config_type_weights or None,
            "e0s": None if request.e0s is None else self.lone.energies,
            "conditions": None if request.conditions is None else sorted(request.conditions),
        }
        options |= {name: value for name, value in chosen.items() if value is not None}
        given = [*request.config, *["readout"] * bool(request.readout)]
        given += self.network.model.config if request.module is not None else ()
        return Recipe(options, given, self._rebuild)

    def _rebuild(self, stored: dict[str, Any]) -> Task:
        """The same task around the network that a run began with."""
        if not isinstance(self.network.model, MoleculeNet):  # the others have one shape
            return _Builder(self.request).task()
        request = replace(
            self.request,
            readout=readouts_of_columns(self.targets, stored["readout"]),
            keep_elements=stored["elements"] != self.survey.elements,
            conditions=list(stored.get("states", [[]])[0]),
            stored=stored,
        )
        return _Builder(request).task()
