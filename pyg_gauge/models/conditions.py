"""Handing a structure's total charge and spin to a model, or refusing what it cannot see."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from ..datasets import Record
from ..readers.plausibility import charge_in_note
from ..readers.states import CHARGE_ROUNDING, STATE_KEYS, charge_and_spin


def conditions_of(model: Any) -> tuple[str, ...]:
    """A user's own module has none."""
    return getattr(model, "conditions", ())


def state_of_atoms(model: Any, atoms: Any) -> dict[str, int]:
    """The values of the model's conditions for ASE's ``Atoms``."""
    if "charge" not in (names := conditions_of(model)):
        check_charges(model, _stated_charges(atoms))
    return charge_and_spin(atoms, names) if names else {}


def _stated_charges(atoms: Any) -> list[float]:
    keys = STATE_KEYS["charge"]
    stated = [value for key, value in atoms.info.items() if str(key).lower() in keys]
    partial_charges = atoms.arrays.get("initial_charges")
    if partial_charges is not None and partial_charges.sum():  # zeros are ASE's default
        stated.append(partial_charges)
    return [float(np.sum(np.asarray(each, float))) for each in stated]


def check_charges(model: Any, stated: Iterable[float]) -> None:
    """For a model that cannot see a total charge, refuse any but that of its training data."""
    learned = getattr(model, "info", {}).get("charge", 0)
    for charge in stated:
        if abs(charge - learned) > CHARGE_ROUNDING:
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
