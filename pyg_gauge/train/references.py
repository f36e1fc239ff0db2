"""What a molecular model gets from a linear fit, before it learns anything."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..models import MoleculeNet
from ..models._readouts import READOUTS, Atoms
from ..models.potentials.base import Potential

_LEAST_SPREAD = 1e-3  # eV, since a few energies may be fitted exactly
# Called anew for each pass. Their ``y`` has a column for each read-out, with NaN for no label.
Batches = Callable[[], Iterable[Data]]


class Fit(NamedTuple):
    constants: Tensor  # by element
    spread: float  # the RMS that they leave
    atoms: float  # in a structure, on average


def fit_constants(
    elements: list[int], samples: Iterable[tuple[Data, Tensor]], scaling: int | None
) -> Fit:
    """Least squares on the composition, for a sum (``scaling`` 1), a mean (0) or neither."""
    # Only the triangular factor is kept, so the data need not fit in memory.
    factor, count, atoms = torch.zeros(0, len(elements) + 1, dtype=torch.float64), 0, 0.0
    for batch, values in samples:
        counts = factor.new_zeros(len(values), len(elements))
        species = torch.searchsorted(torch.tensor(elements), batch.z)
        counts.index_put_((batch.batch, species), counts.new_ones(()), accumulate=True)
        known = ~values.isnan()
        counts, values = counts[known], values[known]
        design = counts if scaling else counts / counts.sum(dim=1, keepdim=True)
        rows = torch.cat([design * (scaling is not None), values[:, None]], dim=1)
        factor = torch.linalg.qr(torch.cat([factor, rows]), mode="r").R
        count, atoms = count + len(values), atoms + float(counts.sum())
    design, values = factor[:, :-1], factor[:, -1]
    constants = torch.linalg.pinv(design, rtol=1e-9) @ values
    spread = float((values - design @ constants).norm()) / max(count, 1) ** 0.5
    return Fit(constants, spread, atoms / count if count else 1.0)


def _as_number(values: Tensor, readout: str) -> Tensor:
    """The isotropic part of a tensor or of its eigenvalues, or the length of a vector."""
    values = values.flatten(1)
    if readout == "tensor":
        return values[:, :: 4 if values.size(1) == 9 else 1].mean(dim=1, keepdim=True)
    return values.norm(dim=1, keepdim=True) if readout == "vector" else values


def calibrate(model: MoleculeNet, batches: Batches) -> list[Fit]:
    """Set the model's element constants and scales, and return the fit of each read-out."""
    fits = []
    for column, name in enumerate(model.readouts):

        def unexplained(batch: Data, column: int = column, name: str = name) -> Tensor:
            values = _as_number(batch.y, name)[:, column]
            if not name.endswith("extent"):
                return values
            zero = values.new_zeros(len(batch.z))  # neutral atoms already give most of it
            atoms = Atoms(batch.z, batch.pos, batch.batch, len(values), zero, zero, zero[:, None])
            return values - READOUTS[name].pool(atoms)

        scaling = READOUTS[name].scaling
        fit = fit_constants(model.elements, ((b, unexplained(b)) for b in batches()), scaling)
        # Class scores have nothing to fit, and a few labels may be fitted exactly.
        exact = fit.spread <= 1e-12 * float(fit.constants.abs().max())
        fits.append(fit := fit._replace(spread=1.0) if exact else fit)
        model.reference.view(-1, len(model.readouts))[model.elements, column] = fit.constants
        model.scale.view(-1)[column] = fit.spread / (1 if scaling == 0 else fit.atoms**0.5)
    return fits


@torch.no_grad()
def correct_reference(model: Potential, batches: Batches) -> Fit:
    """Shift the energies of the elements in the data, to explain what the model gets wrong."""
    device = model.reference.device
    residuals = ((b, b.y[:, 0] - model(model.prepare(b).to(device)).cpu()) for b in batches())
    fit = fit_constants(model.elements, residuals, READOUTS["sum"].scaling)
    model.reference[model.elements] += fit.constants.to(device)
    return fit._replace(spread=max(fit.spread, _LEAST_SPREAD))


@torch.no_grad()
def carry_over(
    model: MoleculeNet,
    source: MoleculeNet,
    batches: Batches,
    fits: list[Fit],
    seen: list[int] | None = None,
) -> None:
    """Start a calibrated model from the weights of ``source``, as far as they fit.

    An output of ``source`` is kept, with corrected constants, if it explains more than ``fits``.
    If only some of the model's elements are ``seen`` in the data, the rest keep their constants.
    """
    state, known = model.state_dict(), source.state_dict()
    for key in state.keys() & known.keys() - {"reference", "scale", "embedding.weight"}:
        if state[key].shape == known[key].shape:
            state[key].copy_(known[key])
    rows = source.species[model.elements]
    model.embedding.weight[rows >= 0] = source.embedding.weight[rows[rows >= 0]].to(
        model.embedding.weight
    )
    if model.readouts != source.readouts:
        return
    reference, scale = model.reference.view(-1, len(fits)), model.scale.view(-1)
    fitted = reference.clone(), scale.clone()
    reference.copy_(source.reference.view_as(reference))
    scale.copy_(source.scale.view(-1))
    outputs = [model(batch) for batch in batches()]
    for column, (name, plain) in enumerate(zip(model.readouts, fits, strict=True)):
        residuals = (
            (batch, (_as_number(batch.y, name) - _as_number(out[:, None], name))[:, column])
            for batch, out in zip(batches(), outputs, strict=True)
        )
        fit = fit_constants(model.elements, residuals, READOUTS[name].scaling)
        if fit.spread < plain.spread:
            reference[model.elements, column] += fit.constants
        else:
            changed = slice(None) if seen in (None, model.elements) else seen
            reference[changed, column] = fitted[0][changed, column]
            scale[column] = fitted[1][column]
