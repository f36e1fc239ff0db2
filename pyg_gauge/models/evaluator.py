"""Energies, forces and stress for simulations, which need no gradients for the weights."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..geometry.neighbor_list import NeighborList, Positions
from ..kernels import Replay, fixed_weights, usable_device
from .atomistic import AtomisticModel, Exchange
from .saved import load_model

_DTYPES = {"float32": torch.float32, "float64": torch.float64}
_CHARGE_KEYS = "charge", "total_charge"
_CHARGE_ROUNDING = 0.1  # partial charges rarely add up exactly
OVERFLOW = "The model's energy or forces overflowed"


class Configuration(NamedTuple):
    """The arrays of one structure, under the names that ASE's ``Atoms`` has for them."""

    numbers: np.ndarray
    positions: np.ndarray
    cell: np.ndarray
    pbc: np.ndarray

    @classmethod
    def of_data(cls, data: Data) -> "Configuration":
        if "cell" not in data:
            return cls(data.z.numpy(), data.pos.numpy(), np.zeros((3, 3)), np.zeros(3, bool))
        return cls(data.z.numpy(), data.pos.numpy(), data.cell[0].numpy(), data.pbc[0].numpy())


class Evaluation(NamedTuple):
    """What a potential says of one structure, in eV and Å."""

    energy: float
    energies: np.ndarray  # [N]
    forces: np.ndarray  # [N, 3]
    strain_gradient: np.ndarray  # [3, 3], the stress times the volume
    shortest: float  # the least distance between two atoms, if it is below the cutoff

    def results(self, structure: Any) -> dict[str, Any]:
        """As an ASE calculator holds them. Stress needs a periodic axis and a volume."""
        results = {"energy": self.energy, "energies": self.energies, "forces": self.forces}
        if structure.pbc.any() and (volume := abs(np.linalg.det(structure.cell[:]))):
            results["stress"] = self.strain_gradient.take([0, 4, 8, 5, 2, 1]) / volume
        return results


class EdgeGradients(torch.nn.Module):
    """Each atom's energy, and the gradient of their sum for each edge's vector."""

    def __init__(self, model: AtomisticModel) -> None:
        super().__init__()
        self.model = model
        self.pairs: Tensor | None = None

    def expect_atoms(self, z: Tensor, batch: Tensor | None = None) -> None:
        """Note the pairs of elements to come, for a model that has tables for each.

        A replay treats them as it does weights: it builds the tables again when they change, and
        records again when they are a new tensor. So they are replaced in place while they fit.
        """
        needed, held = self.model.element_pairs(z, batch), self.pairs
        if needed is None or held is None:
            self.pairs = needed
        elif not torch.isin(needed, held).all():
            both = torch.cat([needed, held[~torch.isin(held, needed)], held])
            if len(needed) <= len(held):
                held.copy_(both[: len(held)])
            else:
                self.pairs = both[: len(needed) * 5 // 4].clone()

    def forward(
        self,
        z: Tensor,
        edge_index: Tensor,
        vectors: Tensor,
        exchange: Exchange | None = None,
        owned: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """With an ``exchange``, only the first ``owned`` atoms count."""
        with torch.enable_grad(), fixed_weights():
            vectors = vectors.detach().requires_grad_()
            pairs = {} if self.pairs is None else {"pairs": self.pairs}
            energies = self.model.atom_energies(z, edge_index, vectors, exchange, **pairs)
            energies = energies if owned is None else energies[:owned]
            (gradients,) = torch.autograd.grad(energies.sum(), vectors)
        return energies.detach(), gradients


class Evaluator:
    """Runs a potential on batches of structures, which may be periodic or not.

    Args:
        model: Has ``atom_energies``.
        skin: Keep neighbours this far beyond the cutoff, if the same atoms will come again.
        replay: Run the model through :class:`~pyg_gauge.kernels.Replay`.
    """

    def __init__(self, model: AtomisticModel, skin: float = 0.0, replay: bool = True) -> None:
        self.model, self.neighbors = model, NeighborList(model.cutoff, skin)
        self.gradients = EdgeGradients(model)
        self.step: Any = Replay(self.gradients) if replay else self.gradients
        self._checked = b""

    def __call__(self, structures: Sequence[Any]) -> list[Evaluation]:
        """Each is a :class:`Configuration` or an ``Atoms``. One that fails raises for all."""
        counts = [len(each.numbers) for each in structures]
        z = np.concatenate([each.numbers for each in structures], dtype=np.int64)
        now = Positions(
            np.concatenate([each.positions for each in structures], dtype=float),
            np.array([each.cell[:] for each in structures], float),
            np.array([each.pbc for each in structures], bool),
            np.arange(len(counts)).repeat(counts),
        )
        energies, forces, strain_gradients, shortest = self.on_arrays(z, now)
        evaluations, end = [], 0
        for number, count in enumerate(counts):
            atoms, end = slice(end, end + count), end + count
            own = energies[atoms], forces[atoms], strain_gradients[number], shortest[number]
            evaluations.append(Evaluation(float(energies[atoms].sum()), *own))
        return evaluations

    def on_arrays(self, z: np.ndarray, now: Positions) -> tuple[np.ndarray, ...]:
        """The fields of :class:`Evaluation` after the first, for all structures together."""
        if not len(z):
            raise ValueError("Expected one or more atoms")
        weight = next(self.model.parameters())
        if (atoms := z.tobytes() + now.graph.tobytes()) != self._checked:
            self.model.check_structure(Data(z=torch.from_numpy(z), pos=torch.from_numpy(now.pos)))
            with torch.inference_mode(False):
                on_device = (torch.as_tensor(a, device=weight.device) for a in (z, now.graph))
                self.gradients.expect_atoms(*on_device)
            self._checked = atoms
        pairs = self.neighbors(now, torch.promote_types(weight.dtype, torch.float32))
        with torch.inference_mode(False), torch.no_grad():
            inputs = (torch.as_tensor(each, device=weight.device) for each in (z, *pairs[:2]))
            energies, gradients = (each.numpy(force=True) for each in self.step(*inputs))
        of_pos, of_strain = pairs.pull_back(gradients, now.graph)
        if not np.isfinite(energies.sum() + of_pos.sum()):
            raise OverflowError(OVERFLOW)
        return energies, -of_pos, of_strain, pairs.shortest


def open_potential(
    model: Any,
    head: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
) -> Any:
    """A model or its path, checked and set to evaluate. Another ``dtype`` makes a copy."""
    if isinstance(model, str | Path):
        model = load_model(model, head)
    elif head is not None:
        raise ValueError("'head' chooses within a file. Give the file's path as the model.")
    if (objection := why_no_potential(model)) is not None:
        raise ValueError(objection)
    if dtype is not None:
        if (wanted := _DTYPES.get(str(dtype).removeprefix("torch."))) is None:
            raise ValueError(f"'dtype' must be float32 or float64, got {dtype}")
        if any(each.dtype != wanted for each in model.parameters()):
            model = copy.deepcopy(model).to(wanted)
    return model.eval() if device is None else model.eval().to(usable_device(device))


def why_no_potential(model: Any) -> str | None:
    """Why the gradients of the model's output are no forces, if they are not."""
    info = getattr(model, "info", {})
    if type(model).__module__.startswith("pyg_gauge") and not isinstance(model, AtomisticModel):
        return f"{type(model).__name__} is no model of atoms"
    if getattr(model, "readouts", ["sum"])[:1] != ["sum"] or (
        "target" in info and info.get("unit") != "eV"
    ):
        return f"This model gives {info.get('target') or model.readout}, not an energy"
    if "target" in info and not info.get("forces"):
        return (
            "This model did not learn from forces, so its own would be wrong. Train it with "
            "forces, or get its energies from 'pyg-gauge predict'."
        )
    return None


def check_charge(atoms: Any, model: Any) -> None:
    """Refuse ASE's ``Atoms`` if they state a total charge other than that of the training data."""
    learned = getattr(model, "info", {}).get("charge", 0)
    stated = [value for key, value in atoms.info.items() if str(key).lower() in _CHARGE_KEYS]
    if (partial_charges := atoms.arrays.get("initial_charges")) is not None:
        stated.append(partial_charges.sum() or learned)  # zeros are ASE's default
    for charge in (float(np.sum(np.asarray(each, float))) for each in stated):
        if abs(charge - learned) > _CHARGE_ROUNDING:
            raise ValueError(
                f"The atoms have a total charge of {charge:+g}. The model cannot see a charge, and "
                f"takes every structure to have {learned:g}."
            )
