"""The model that a task on a user's structures starts from."""

import inspect
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch_geometric.data import Data

from ..models import MoleculeNet
from ..models.atomistic import AtomisticModel
from . import _defaults, _placing
from ._carry_over import carry_over
from ._objective import ENERGY_WEIGHT, Target
from ._portions import Portion, Portions
from .references import Batches, Fit, calibrate, calibrate_atom_heads

# The keys of a network's config that follow from the data, and that a user cannot choose
OF_THE_DATA = {"elements", "readout", "states", "lone_energies", "atom_targets"}


@dataclass
class Network:
    """A model that is ready to learn."""

    model: AtomisticModel
    batches: Batches  # that its constants are fitted on
    fits: list[Fit]  # one for each of its outputs
    bases: dict[str, list[_placing.Composition]]  # of what the fit of each summed target has seen
    atom_spreads: list[float] = field(default_factory=list)


def shape_of(source: Any, has_forces: bool, config: dict[str, Any]) -> dict[str, Any]:
    """The arguments of the network that the data do not decide. The cutoff is always among them."""
    if source is not None and config:
        raise ValueError(f"A fine-tuned model keeps its shape, so '{next(iter(config))}' is fixed")
    if source is not None:
        return shape_in(source.config) | {"cutoff": source.cutoff}
    cutoff = inspect.signature(MoleculeNet).parameters["cutoff"].default
    return {"cutoff": cutoff} | _defaults.network(has_forces) | config


def shape_in(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in OF_THE_DATA}


def sample_for_constants(
    model: AtomisticModel, portions: Portions, targets: list[Target], lone: torch.Tensor
) -> tuple[Batches, dict[str, list[_placing.Composition]]]:
    """The batches to fit the constants on, and the compositions that those span for each sum.

    They are the learned structures without the ``lone`` atoms. The held-out ones join them if they
    alone fix a constant, since the model must place all that the user's file has.
    """
    summed = [each for each in targets if each.extensive and not each.classes]
    samples = [portion.without(lone) for portion in (portions.learned, portions.whole)]
    if not len(samples[0].members):
        raise ValueError("Only lone atoms are left to learn from")
    least, most = (
        {target.key: _placing.basis_of(model, sample, target) for target in summed}
        for sample in samples
    )
    sample = samples[any(len(least[key]) < len(most[key]) for key in most)]
    outputs = targets[-1].outputs.stop if targets else 0
    return lambda: _with_a_column_for_each_output(sample, outputs), most


def _with_a_column_for_each_output(portion: Portion, outputs: int) -> Iterator[Data]:
    """Scores have no label."""
    classes = len(portion.dataset.labels.classes)
    for batch in portion.batches():
        if classes:
            numbers = batch.y[:, :-classes]
            padding = 0, outputs - numbers.size(1)
            batch.y = torch.nn.functional.pad(numbers, padding, value=math.nan)
        yield batch


def molecule_net(
    config: dict[str, Any],
    source: MoleculeNet | None,
    portions: Portions,
    targets: list[Target],
    lone: torch.Tensor,
) -> Network:
    """A new network with fitted constants, and with the weights of ``source`` if there is one."""
    model, survey = MoleculeNet(**config), portions.learned.survey
    batches, bases = sample_for_constants(model, portions, targets, lone)
    fits, spreads = calibrate(model, batches, source), calibrate_atom_heads(model, batches)
    if survey.force_size:
        model.scale.view(-1)[0] = survey.force_size
    if source is not None:
        carry_over(model, source, batches, fits, survey.elements)
        model = _with_old_lone_energies(model, source, targets)
    return Network(model, batches, fits, bases, spreads)


def _with_old_lone_energies(
    model: MoleculeNet, source: MoleculeNet, targets: list[Target]
) -> MoleculeNet:
    is_energy = bool(targets) and targets[0].is_energy
    if not is_energy or not (kept := _placing.lasting_lone_energies(model, source)):
        return model
    energies = kept | model.config.get("lone_energies", {})
    anchored = MoleculeNet(**model.config | {"lone_energies": energies})
    anchored.load_state_dict(model.state_dict())
    return anchored


def size_targets(
    network: Network, targets: list[Target], atom_targets: list[Target], force_size: float | None
) -> None:
    """Note how large each label's errors start out, so that all count alike."""
    for target in targets:
        fit = network.fits[target.outputs.start]
        target.size = fit.spread / (fit.atoms**0.5 if target.extensive else 1)
    for target, spread in zip(atom_targets, network.atom_spreads, strict=True):
        target.size = spread
    if force_size:
        targets[0].size = force_size / ENERGY_WEIGHT
