"""Handing a structure's total charge and spin to a model, or refusing what it cannot see."""

import copy
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from ..datasets import Record
from ..readers.plausibility import charge_in_note
from ..readers.states import STATE_KEYS, charge_and_spin

_CHARGE_ROUNDING = 0.1  # partial charges rarely add up exactly


def conditions_of(model: Any) -> tuple[str, ...]:
    """A user's own module has none."""
    return getattr(model, "conditions", ())


def state_of_atoms(model: Any, atoms: Any) -> dict[str, int]:
    """The values of the model's conditions for ASE's ``Atoms``."""
    if "charge" not in (names := conditions_of(model)):
        _check_charge(atoms, getattr(model, "info", {}).get("charge", 0))
    return charge_and_spin(atoms, names) if names else {}


def _check_charge(atoms: Any, learned: float) -> None:
    """Refuse a stated total charge other than that of the training data."""
    keys = STATE_KEYS["charge"]
    stated = [value for key, value in atoms.info.items() if str(key).lower() in keys]
    if (partial_charges := atoms.arrays.get("initial_charges")) is not None:
        stated.append(partial_charges.sum() or learned)  # zeros are ASE's default
    for charge in (float(np.sum(np.asarray(each, float))) for each in stated):
        if abs(charge - learned) > _CHARGE_ROUNDING:
            raise ValueError(
                f"The atoms have a total charge of {charge:+g}. The model cannot see a charge, and "
                f"takes every structure to have {learned:g}."
            )


def with_state(data: Data, state: dict[str, int]) -> Data:
    return copy.copy(data).update({name: torch.tensor([value]) for name, value in state.items()})


def told_to(model: Any, record: Record) -> Record:
    """With the values of the model's conditions in its data and its labels, or with an error."""
    if record.data is None or not (names := conditions_of(model)):
        return record
    try:
        state = charge_and_spin(record, names)
    except ValueError as error:
        return record._replace(error=str(error))
    notes = tuple(note for note in record.notes if not ("charge" in state and charge_in_note(note)))
    labels = {**state, **record.labels}
    return record._replace(data=with_state(record.data, state), labels=labels, notes=notes)
