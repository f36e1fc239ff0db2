"""Starting a ``MoleculeNet`` from another, whose elements, states and labels may differ."""

from typing import Any

import torch
from torch import Tensor

from ..elements import symbol
from ..models import MoleculeNet
from ..models._readouts import READOUTS
from .references import Batches, Fit, as_number, constants_of, fit_constants, set_constants

# Their rows stand for elements or states.
_TABLES = {
    *("reference", "scale", "offsets", "embedding.weight", "states.features"),
    *("atom_heads.shift", "atom_heads.scale", "repulsion.radii", "repulsion.most_seen"),
}


@torch.no_grad()
def carry_over(
    model: MoleculeNet, source: MoleculeNet, batches: Batches, fits: list[Fit], seen: list[int]
) -> None:
    """Give a calibrated model the weights of ``source``, as far as they fit.

    An output of ``source`` is kept, with corrected constants, if it explains more than ``fits``.
    The elements that are not ``seen`` in the data keep their constants.
    """
    _copy_weights(model, source)
    if model.readouts != source.readouts or not fits:
        return
    scale = model.scale.view(-1)
    fitted_scale = scale.clone()
    model.reference.copy_(source.reference.view_as(model.reference))
    scale.copy_(source.scale.view(-1))
    if model.conditions:
        model.offsets.zero_()
    if model.conditions and source.conditions:
        _copy_rows(model.offsets, model.state_names, source.offsets, source.state_names)
        model.offsets[0] = 0
    outputs = [model(batch) for batch in batches()]
    for column, (name, plain) in enumerate(zip(model.readouts, fits, strict=True)):
        residuals = (
            (batch, (as_number(batch.y, name) - as_number(out[:, None], name))[:, column])
            for batch, out in zip(batches(), outputs, strict=True)
        )
        constants, guesses = constants_of(model, column), _guesses(model, source, column, seen)
        fit = fit_constants(model, residuals, READOUTS[name].scaling, guesses)
        if fit.spread < plain.spread:
            constants += fit.constants
        else:
            kept = [n for n, z in enumerate(model.elements) if z not in seen]
            constants = plain.constants.index_copy(0, torch.tensor(kept).long(), constants[kept])
            scale[column] = fitted_scale[column]
        set_constants(model, column, constants)


def _copy_weights(model: MoleculeNet, source: MoleculeNet) -> None:
    state, known = model.state_dict(), source.state_dict()
    for key in (state.keys() & known.keys()) - _TABLES:
        if state[key].shape == known[key].shape:
            state[key].copy_(known[key])
    _copy_rows(model.embedding.weight, model.elements, source.embedding.weight, source.elements)
    if model.states is not None and source.states is not None:
        theirs = source.states.features, source.state_names
        _copy_rows(model.states.features, model.state_names, *theirs)
    if model.atom_heads and model.config["atom_targets"] == source.config.get("atom_targets"):
        for key in ("atom_heads.shift", "atom_heads.scale"):
            _copy_rows(state[key].T, model.elements, known[key].T, source.elements)


def _copy_rows(table: Tensor, names: list[Any], old: Tensor, known: list[Any]) -> None:
    for row, name in enumerate(names):
        if name in known:
            table[row] = old[known.index(name)]


def _guesses(
    model: MoleculeNet, source: MoleculeNet, column: int, seen: list[int]
) -> dict[str, float]:
    """How far each element's energy moves, as its lone atom shows."""
    new, old = (each.config.get("lone_energies", {}) for each in (model, source))
    constants = zip(model.elements, constants_of(model, column).tolist(), strict=False)
    return {
        symbol(z): new[symbol(z)] - old.get(symbol(z), constant)
        for z, constant in constants
        if column == 0 and z in seen and symbol(z) in new
    }
