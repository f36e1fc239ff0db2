"""Whether a model is told the total charge and the spin, and which of their values it knows."""

from collections.abc import Sequence

import numpy as np

from ..models._states import CONDITIONS, state_name
from ..readers.states import STATE_KEYS
from ._portions import Portion, Portions

State = dict[str, int]


def varying(portion: Portion) -> tuple[list[str], list[str]]:
    """The conditions that differ among the structures and are no labels, and remarks on them."""
    dataset, names, remarks = portion.dataset, [], []
    learned = {key.lower() for key in dataset.labels.columns}
    for name in CONDITIONS:
        if name not in dataset.annotations.stated or learned & set(STATE_KEYS[name]):
            continue
        if problem := dataset.annotations.problems.get(name):
            remarks.append(f"The model is not told the {name}. {problem}")
        elif np.ptp(dataset.array(name)[portion.members.numpy()]):
            names.append(name)
    return names, remarks


def condition(portions: Portions, names: Sequence[str], kept: Sequence[State]) -> list[State]:
    """Add the conditions to all batches. Returns all states, with the ``kept`` ones first."""
    if unknown := [name for name in names if name not in CONDITIONS]:
        raise ValueError(f"A model can be told the charge and the spin, but not '{unknown[0]}'")
    if not (names := [name for name in CONDITIONS if name in names]):
        return []
    states = [each for each in kept if list(each) == names]
    states += [each for each in _states(portions.whole, names) if each not in states]
    for portion in portions.measured:
        if unseen := [each for each in _states(portion, names) if each not in states]:
            raise ValueError(
                f"{portion.dataset.name} has a structure with {state_name(unseen[0])}, and "
                f"{portions.learned.dataset.name} has none. Add such structures, or ignore charge "
                "and spin with '--conditions none'."
            )

    def told(portion: Portion) -> Portion:
        return portion.with_arrays({name: portion.dataset.array(name) for name in names})

    portions.learned, portions.valid = told(portions.learned), told(portions.valid)
    portions.test = None if portions.test is None else told(portions.test)
    return states


def _states(portion: Portion, names: Sequence[str]) -> list[State]:
    dataset = portion.dataset
    rows = np.stack([dataset.array(name)[portion.members.numpy()] for name in names], axis=1)
    if np.isnan(rows).any():
        raise ValueError(next(filter(None, map(dataset.annotations.problems.get, names))))
    # The first state has no offset, so it must be the plainest, whose energies add up.
    ordered = sorted(np.unique(rows.astype(int), axis=0).tolist(), key=lambda row: [*map(abs, row)])
    return [dict(zip(names, row, strict=True)) for row in ordered]


def common_charge(portion: Portion) -> int:
    """The total charge of the structures if all have the same, which the model then assumes."""
    charges = portion.dataset.array("charge")[portion.members.numpy()]
    return int(charges[0]) if np.ptp(charges) == 0 else 0
