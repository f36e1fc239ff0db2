"""Several models of one task, whose disagreement shows where they cannot be trusted."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..elements import symbol
from .conditions import conditions_of
from .quantities import quantities_of, why_no_potential, why_not_of_atoms

LARGEST_FORCE_SPREAD = "max_force_std"


class Committee(torch.nn.Module):
    """Models of the same labels, units and elements. Their sizes and cutoffs may differ.

    Args:
        members: Two or more models of atoms.
        names: What an error calls them.
    """

    def __init__(self, members: Sequence[Any], names: Sequence[str]) -> None:
        super().__init__()
        traits = list(map(_traits, members))
        for name, own in zip(names, traits, strict=True):
            for trait, first in traits[0].items():
                if own[trait] != first:
                    raise ValueError(
                        f"The members of a committee must have the same {trait}, but "
                        f"{names[0]} has {first} and {name} has {own[trait]}"
                    )
        self.members, self.conditions = torch.nn.ModuleList(members), conditions_of(members[0])
        self.info = dict(getattr(members[0], "info", {}))
        self.info.pop("mean_errors", None)  # which were measured on one member


def _traits(model: Any) -> dict[str, str]:
    """All that the members must share, in words."""
    quantities, is_potential = quantities_of(model), why_no_potential(model) is None
    if is_potential:  # whichever key its training file had
        quantities[0] = quantities[0]._replace(name="energy", unit="eV")
    conditions, charge = conditions_of(model), getattr(model, "info", {}).get("charge", 0)
    return {
        "targets": ", ".join(map(str, quantities)) + " with forces" * is_potential,
        "elements": ", ".join(map(symbol, getattr(model, "elements", ()))) or "none stated",
        "conditions": ", ".join(conditions) or "none",
        "total charge": "any" if "charge" in conditions else f"{charge:g}",
    }


def open_models(given: Any, load: Callable[[Any], Any]) -> Any:
    """What ``load`` makes of a model or its path. A list of several becomes a committee."""
    if not isinstance(given, list | tuple):
        return load(given)
    if len(given) < 2:
        if not given:
            raise ValueError("Expected one or more models")
        return load(given[0])
    names = [
        str(each) if isinstance(each, str | Path) else f"model {number}"
        for number, each in enumerate(given, 1)
    ]
    members = []
    for name, each in zip(names, given, strict=True):
        try:
            members.append(load(each))
            if objection := why_not_of_atoms(members[-1]):
                raise ValueError(f"{objection}, and cannot be in a committee")
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
    return Committee(members, names)


def members_of(model: Any) -> list[Any]:
    """Those of a committee, or else the model alone."""
    return list(model.members) if isinstance(model, Committee) else [model]


def spread_keys(*names: str) -> list[str]:
    """The members' values and their variance, under MACE's names, and the variance's root."""
    return [f"{name}_{kind}" for name in names for kind in ("comm", "var", "std")]


def pool_results(members: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The mean and the spread of the results that all of these calculators have."""
    pooled = {}
    for name in (name for name in members[0] if all(name in each for each in members)):
        values = np.array([each[name] for each in members])
        pooled[name] = values.mean(axis=0)
        spread = values, values.var(axis=0), values.std(axis=0)
        pooled |= zip(spread_keys(name), spread, strict=True)
    return pooled


def largest_force_spread(results: Mapping[str, Any]) -> float:
    """The RMS distance of the members' forces from their mean, at the atom where it is largest."""
    return float(results["forces_var"].sum(axis=1).max()) ** 0.5
