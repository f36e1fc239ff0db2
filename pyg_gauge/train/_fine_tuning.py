"""What differs when training starts from an imported potential."""

import copy
from contextlib import suppress
from typing import Any

import torch
from torch_geometric.data import Data

from ..datasets import AtomsDataset
from ..elements import atomic_number, symbol
from ..models.evaluator import why_no_potential
from ..models.potentials.base import Potential
from ..nn import RadialTable
from ._objective import Target
from ._placing import lasting_lone_energies
from .references import Batches, Fit, correct_reference

LEARNING_RATE = 1.5e-2
# Beside those of a new model. With more, the noise of the energies' errors drowns the forces.
ENERGY_SHARE, BATCH_SHARE = 0.1, 0.5
# Every step builds the tables anew, and fine ones would take half of its time. These still have
# slopes that are right to about 0.1%.
_COARSER, _FEWEST_INTERVALS = 5, 128
# A shipped model keeps the fingerprint of its first weights. So a run that began from those still
# resumes, from its own checkpoint.
_FIRST_FINGERPRINTS = {
    "322.843446": "89.9798123",  # qm9-U0
    "178.373924": "220.787684",  # qm9-mu
}


def trainable_copy(source: Potential) -> Potential:
    model = copy.deepcopy(source).train().requires_grad_()
    model.info.pop("compositions", None)  # which the new data will change
    for table in (each for each in model.modules() if isinstance(each, RadialTable)):
        coarse = (table.intervals // _COARSER).clamp(min=_FEWEST_INTERVALS)
        table.load_state_dict({"intervals": coarse.minimum(table.intervals)})
    return model


@torch.no_grad()
def move_zero(model: Potential, source: Potential, batches: Batches, lone: dict[str, float]) -> Fit:
    """Shift the copy of ``source`` to the data's zero of energy, and to their ``lone`` atoms."""

    def alone(name: str) -> float:
        atom = Data(z=torch.tensor([atomic_number(name)]), pos=torch.zeros(1, 3))
        return float(model(atom.to(model.reference.device)))

    guesses = {name: energy - alone(name) for name, energy in lone.items()}
    model.set_lone_energies(lone)
    fit = correct_reference(model, batches, guesses)
    model.set_lone_energies(lasting_lone_energies(model, source) | lone)
    return fit


@torch.no_grad()
def finish(batches: Batches, model: Potential) -> None:
    """Refine the tables, and remove the offset that the energies' small weight leaves."""
    with suppress(ValueError):  # which leaves the finest tables that it tried
        model.refine_tables()
    correct_reference(model, batches)


def fingerprint(model: torch.nn.Module | None) -> str | None:
    """Stored runs hold this, so it must not change."""
    if model is None:
        return None
    total = f"{sum(each.detach().double().sum() for each in model.parameters()):.9g}"
    return _FIRST_FINGERPRINTS.get(total, total)


def continues_potential(source: Any, targets: list[Target], outputs: list[str]) -> bool:
    """Whether the old model and the new labels are both an energy alone."""
    was_energy = getattr(source, "readouts", ["sum"]) == ["sum"] and not why_no_potential(source)
    return was_energy and outputs == ["sum"] and len(targets) == 1 and targets[0].is_energy


def check_suits_potential(
    train: AtomsDataset, source: Potential, elements: list[int], continues: bool
) -> None:
    if not continues:
        raise ValueError(
            "An imported potential learns only an energy, with its forces and stress, and not "
            f"{', '.join(train.labels.keys)}"
        )
    if unknown := sorted(set(elements) - set(source.elements)):
        symbols = ", ".join(map(symbol, unknown))
        raise ValueError(f"{train.name} contains {symbols}, which the potential has no weights for")
