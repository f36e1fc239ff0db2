"""What a molecular model gets from a linear fit, before it learns anything."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..elements import symbol
from ..models import MoleculeNet
from ..models._readouts import READOUTS, Atoms
from ..models.atomistic import AtomisticModel

LEAST_SPREAD = 1e-3  # eV, since a few energies may be fitted exactly
SAME_ZERO = 0.3  # eV an atom; two sets of energies that differ by more have different zeros
# Called anew for each pass. Their ``y`` has a column for each read-out, with NaN for no label.
Batches = Callable[[], Iterable[Data]]


class Fit(NamedTuple):
    constants: Tensor  # by element, and then for each state but the first
    spread: float  # the RMS that they leave
    atoms: float  # in a structure, on average


def counts_of(model: AtomisticModel, batch: Data) -> Tensor:
    conditions = model.conditions_of(batch) if model.conditions else None
    return model.count(batch.z, batch.batch, len(batch.y), conditions)


def fit_constants(
    model: AtomisticModel,
    samples: Iterable[tuple[Data, Tensor]],
    scaling: int | None,
    guesses: Mapping[str, float] | None = None,
) -> Fit:
    """Least squares on composition and state, for a sum (``scaling`` 1), a mean (0) or neither.

    Where the samples leave the constants open, they follow the ``guesses`` for some elements, plus
    one binding energy for all of those.
    """
    # Only the triangular factor is kept, so the data need not fit in memory.
    elements, count, atoms = len(model.elements), 0, 0.0
    factor = torch.zeros(0, elements + max(len(model.state_names), 1), dtype=torch.float64)
    for batch, values in samples:
        known = ~values.isnan()
        design, values = counts_of(model, batch)[known], values[known]
        sizes = design[:, :elements].sum(dim=1, keepdim=True)
        design[:, :elements] /= 1 if scaling else sizes
        rows = torch.cat([design * (scaling is not None), values[:, None]], dim=1)
        factor = torch.linalg.qr(torch.cat([factor, rows]), mode="r").R
        count, atoms = count + len(values), atoms + float(sizes.sum())
    design, values = factor[:, :-1], factor[:, -1]
    stages = [torch.eye(design.size(1), dtype=design.dtype)]
    constants = design.new_zeros(design.size(1))
    if guesses and float(values.norm()) * count**0.5 > SAME_ZERO * atoms:
        names = list(map(symbol, model.elements))
        constants[:elements] = constants.new_tensor([guesses.get(name, 0.0) for name in names])
        is_guessed = torch.tensor([name in guesses for name in names])
        columns = stages[0][:, :elements]
        stages[:0] = columns[:, ~is_guessed], columns[:, is_guessed].sum(dim=1, keepdim=True)
    for directions in stages:
        inverse = torch.linalg.pinv(design @ directions, rtol=1e-9)
        constants += directions @ (inverse @ (values - design @ constants))
    spread = float((values - design @ constants).norm()) / max(count, 1) ** 0.5
    return Fit(constants, spread, atoms / count if count else 1.0)


def constants_of(model: Any, column: int) -> Tensor:
    """Those of one output, laid out as in a :class:`Fit`."""
    of_elements = model.reference.view(len(model.species), -1)[model.elements, column]
    return torch.cat([of_elements, model.offsets[1:, column]]) if model.conditions else of_elements


def set_constants(model: Any, column: int, constants: Tensor) -> None:
    count, constants = len(model.elements), constants.to(model.reference.device)
    model.reference.view(len(model.species), -1)[model.elements, column] = constants[:count]
    if model.conditions:
        model.offsets[1:, column] = constants[count:]


def as_number(values: Tensor, readout: str) -> Tensor:
    """The isotropic part of a tensor or of its eigenvalues, or the length of a vector."""
    values = values.flatten(1)
    if readout == "tensor":
        return values[:, :: 4 if values.size(1) == 9 else 1].mean(dim=1, keepdim=True)
    return values.norm(dim=1, keepdim=True) if readout == "vector" else values


def calibrate(model: MoleculeNet, batches: Batches, source: MoleculeNet | None = None) -> list[Fit]:
    """Set the model's repulsion, element constants and scales, and return each read-out's fit.

    A model that will take the weights of ``source`` needs the repulsion that they learned beside.
    """
    fits = []
    if model.repulsion is not None:
        inherited = () if source is None else (source.repulsion, source.elements)
        model.repulsion.fit(lambda: ((b.z, model.edges(b)) for b in batches()), *inherited)
    for column, name in enumerate(model.readouts):

        def unexplained(batch: Data, column: int = column, name: str = name) -> Tensor:
            values = as_number(batch.y, name)[:, column]
            if column == 0 and model.repulsion is not None:
                repulsions = model.repulsion.energies(batch.z, model.edges(batch))
                return values.index_add(0, batch.batch, repulsions.to(values), alpha=-1)
            if not name.endswith("extent"):
                return values
            zero = values.new_zeros(len(batch.z))  # neutral atoms already give most of it
            atoms = Atoms(batch.z, batch.pos, batch.batch, len(values), zero, zero, zero[:, None])
            return values - READOUTS[name].pool(atoms)

        scaling = READOUTS[name].scaling
        lone = None if column else model.config.get("lone_energies")
        fit = fit_constants(model, ((b, unexplained(b)) for b in batches()), scaling, lone)
        # Class scores have nothing to fit, and a few labels may be fitted exactly.
        exact = fit.spread <= 1e-12 * float(fit.constants.abs().max())
        fits.append(fit := fit._replace(spread=1.0) if exact else fit)
        set_constants(model, column, fit.constants)
        model.scale.view(-1)[column] = fit.spread / (1 if scaling == 0 else fit.atoms**0.5)
    return fits


def calibrate_atom_heads(model: MoleculeNet, batches: Batches) -> list[float]:
    """Give each element its mean and spread of each label, and return each label's spread."""
    if (heads := model.atom_heads) is None:
        return []
    widths = list(heads.widths.values())
    sums = heads.shift.new_zeros(3, *heads.shift.shape)  # of 1, of the values and of their squares
    for batch in batches():
        for n, values in enumerate(batch.atom_y.split(widths, dim=1)):
            moments = torch.stack([~values.isnan(), values, values.square()]).nansum(dim=2)
            sums[:, n].index_add_(1, model.species[batch.z], moments)
    counts, totals, squares = sums
    heads.shift.copy_(totals / counts.clamp(min=1) * (torch.tensor(widths) == 1)[:, None])
    left = (squares - counts * heads.shift.square()).clamp(min=0)
    spreads = (left.sum(dim=1) / counts.sum(dim=1).clamp(min=1)).sqrt()
    # A label that the elements fix exactly still needs a size.
    sizes = (squares.sum(dim=1) / counts.sum(dim=1).clamp(min=1)).sqrt()
    spreads = torch.maximum(spreads, 1e-4 * sizes).where(sizes > 0, 1.0)
    heads.scale.copy_(torch.maximum((left / counts.clamp(min=1)).sqrt(), 0.3 * spreads[:, None]))
    return spreads.tolist()


@torch.no_grad()
def correct_reference(
    model: AtomisticModel, batches: Batches, guesses: Mapping[str, float] | None = None
) -> Fit:
    """Shift the energies of the elements in the data, to explain what the model gets wrong."""
    device = next(model.parameters()).device
    residuals = ((b, b.y[:, 0] - model(model.prepare(b).to(device)).cpu()) for b in batches())
    fit = fit_constants(model, residuals, READOUTS["sum"].scaling, guesses)
    set_constants(model, 0, constants_of(model, 0).cpu() + fit.constants)
    return fit._replace(spread=max(fit.spread, LEAST_SPREAD))
