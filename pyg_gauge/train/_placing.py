"""Finding the compositions for which training determines a model's sums."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..elements import symbol
from ..models.atomistic import AtomisticModel
from ..models.compositions import Span, lie_outside, unspanned
from ._objective import Target
from ._portions import Portion
from .references import SAME_ZERO, constants_of, counts_of

Composition = dict[str, int]  # atoms by symbol, and a 1 for any state but the first
Entry = dict[str, Any]  # as a Span takes it


def _names(model: AtomisticModel) -> list[str]:
    return [*map(symbol, model.elements), *model.state_names[1:]]


def _rows(model: AtomisticModel, compositions: list[Composition]) -> Tensor:
    rows = [[each.get(name, 0) for name in _names(model)] for each in compositions]
    return torch.tensor(rows, dtype=torch.float64).reshape(-1, len(_names(model)))


def _independent(model: AtomisticModel, tables: Iterable[Tensor]) -> list[Composition]:
    """Those rows of the tables that add to the span of the earlier ones."""
    basis, names = _rows(model, []), _names(model)
    free = unspanned(basis)
    for counts in tables:
        while len(counts := counts[lie_outside(counts, free)]):
            basis = torch.cat([basis, counts[:1]])
            free, counts = unspanned(basis), counts[1:]
        if not free.size(1):
            break
    rows = basis.long().tolist()
    return [{name: count for name, count in zip(names, row, strict=True) if count} for row in rows]


def basis_of(model: AtomisticModel, portion: Portion, target: Target) -> list[Composition]:
    """Compositions that span those of the structures that have the label."""
    column = target.outputs.start
    batches = portion.batches()
    return _independent(model, (counts_of(model, b)[~b.y[:, column].isnan()] for b in batches))


def inherited(model: Any, source: Any, target: Target) -> list[Composition]:
    """What ``source`` could place, and the new constants leave at about its old value."""
    column, names = target.outputs.start, _names(model)
    if getattr(model, "readouts", None) != getattr(source, "readouts", None):
        return []
    entries = getattr(source, "info", {}).get("compositions") or []
    everything = [{name: 1} for name in _names(source)]
    basis = next((each["basis"] for each in entries if each["output"] == column), everything)
    basis = [each for each in basis if each.keys() <= set(names)]
    old, new = (_rows(each, basis) @ constants_of(each, column).cpu() for each in (source, model))
    atoms = _rows(model, basis)[:, : len(model.elements)].sum(dim=1).clamp(min=1)
    allowed = SAME_ZERO if target.is_energy else float(model.scale.view(-1)[column])
    stays = ((new - old).abs() <= allowed * atoms).tolist()
    return [each for each, is_kept in zip(basis, stays, strict=True) if is_kept]


def lasting_lone_energies(model: AtomisticModel, source: AtomisticModel) -> dict[str, float]:
    """Those of ``source`` still hold for the elements whose zero of energy has not moved."""
    unmoved = inherited(model, source, Target("energy", slice(0, 1), is_energy=True))
    old = source.config.get("lone_energies", {})
    return {name: energy for name, energy in old.items() if {name: 1} in unmoved}


def entry_for(model: AtomisticModel, target: Target, known: list[Composition]) -> Entry | None:
    """What the model stores of a target, which is nothing if every composition is determined."""
    lone = list(model.config.get("lone_energies", ())) if target.is_energy else []
    # An element that was only ever alone, or beside one without a reference, has no binding energy.
    referenced = {*lone, *model.state_names}
    bound = {name for each in known if each.keys() <= referenced for name in each}
    known = known + [{name: 1} for name in lone if name in bound]
    basis = _independent(model, [_rows(model, known)])
    if len(basis) == len(_names(model)):
        return None
    name = "energy" if target.is_energy else target.key
    of_target = {"output": target.outputs.start, "target": name, "is_energy": target.is_energy}
    return of_target | {"basis": basis, "lone": lone}


def hide_unplaced(
    model: AtomisticModel, portion: Portion, entries: list[Entry]
) -> tuple[Portion, list[str]]:
    """The labels that the model will refuse to predict count as missing, and remarks say so."""
    hidden, remarks = np.zeros(portion.structures.of_structures["y"].shape, bool), []
    for entry in entries:
        span, first, excluded = Span(entry, model.elements, model.state_names), None, []
        for batch in portion.batches():
            counts = counts_of(model, batch)
            excluded.append(span.excludes(counts) & ~batch.y[:, span.output].isnan())
            first = counts[excluded[-1]][0] if first is None and excluded[-1].any() else first
        if first is None:
            continue
        members = portion.members[torch.cat(excluded)].numpy()
        hidden[members, span.output if portion.dataset.labels.columns[1:] else slice(None)] = True
        remarks.append(
            f"{portion.dataset.name}: the {entry['target']} of {len(members):,} structures is not "
            f"measured. {span.refusal(first)}"
        )
    return portion.hiding({"y": hidden}), remarks
