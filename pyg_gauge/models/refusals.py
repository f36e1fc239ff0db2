"""The outputs that a model must withhold, since its training left their zero undetermined."""

import copy
from typing import Any

import numpy as np
import torch

from .compositions import Span

RELATIVE_ENERGIES = (
    "Forces, and differences of energy between structures of one composition, are right. "
    "If that is all you need, pass {}."
)


def find_refusals(
    model: Any, z: np.ndarray, graph: np.ndarray, states: np.ndarray
) -> list[dict[int, str]]:
    """For each structure, what ``check_composition`` says of each output that it cannot place.

    Args:
        model: It knows these elements and states.
        z: Atomic numbers, ``[N]``.
        graph: Each atom's structure, ``[N]``.
        states: The values of the model's conditions, ``[structures, len(conditions)]``.
    """
    refusals: list[dict[int, str]] = [{} for _ in states]
    for entry in getattr(model, "info", {}).get("compositions") or ():
        span = Span(entry, model.elements, model.state_names)
        counts = model.count(
            torch.tensor(z), torch.tensor(graph), len(states), torch.tensor(states)
        )
        for number in span.excludes(counts).nonzero().flatten().tolist():
            refusals[number][span.output] = span.refusal(counts[number])
    return refusals


def refusing_nothing(model: Any) -> Any:
    """A model with the same weights, which gives an energy even where its zero is arbitrary."""
    if getattr(model, "info", {}).get("compositions"):
        model = copy.copy(model)
        model.info = model.info | {"compositions": []}
    return model
