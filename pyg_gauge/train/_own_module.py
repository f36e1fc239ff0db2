"""What differs when a user's own module is trained."""

from typing import Any

import torch

from ..datasets import AtomsDataset
from ..models import OwnPotential
from ..models._readouts import READOUTS
from ..models.own import cutoff_of
from ._networks import Network, sample_for_constants
from ._objective import Target
from ._portions import Portions
from .references import LEAST_SPREAD, correct_reference, fit_constants, set_constants

LEARNING_RATE = 3e-3  # below that of our networks, since nothing is known of this one


def shape_of(
    module: torch.nn.Module, train: AtomsDataset, config: dict[str, Any]
) -> dict[str, Any]:
    """The arguments of its ``OwnPotential`` that the data do not decide."""
    if train.labels.keys != [train.labels.energy]:
        raise ValueError(
            "A module of your own learns only an energy, with its forces and stress, and not "
            f"{', '.join(train.labels.keys)}"
        )
    if unknown := sorted(config.keys() - {"cutoff", "inputs"}):
        raise ValueError(f"'{unknown[0]}' is an option of MoleculeNet, not of a module of your own")
    return {"cutoff": cutoff_of(module)} | config


def network(
    model: OwnPotential, portions: Portions, targets: list[Target], lone: torch.Tensor
) -> Network:
    """With constants that explain what the module leaves of the energies, as it starts out."""
    batches, bases = sample_for_constants(model.cpu(), portions, targets, lone)
    energies = ((batch, batch.y[:, 0]) for batch in batches())
    fit = fit_constants(model, energies, READOUTS["sum"].scaling, model.config["lone_energies"])
    set_constants(model, 0, fit.constants)
    correct_reference(model.train(), batches)
    # The size of the loss must not depend on the first weights, which a resumed run does not have.
    return Network(model, batches, [fit._replace(spread=max(fit.spread, LEAST_SPREAD))], bases)
