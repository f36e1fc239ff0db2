"""Energies, forces and stress for simulations, which need no gradients for the weights."""

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..geometry.neighbor_list import NeighborList, Positions
from ..kernels import Replay, fixed_weights, usable_device
from .atomistic import AtomisticModel, Exchange
from .committee import Committee, members_of, open_models, pool_results, spread_keys
from .conditions import conditions_of, state_of_atoms
from .quantities import why_no_potential
from .refusals import find_refusals, refusing_nothing
from .saved import load_model

_DTYPES = {"float32": torch.float32, "float64": torch.float64}
OVERFLOW = "The model's energy or forces overflowed"


class Configuration(NamedTuple):
    """The arrays of one structure, under the names that ASE's ``Atoms`` has for them."""

    numbers: np.ndarray
    positions: np.ndarray
    cell: np.ndarray
    pbc: np.ndarray
    state: tuple[int, ...] = ()  # the values of the model's conditions

    @classmethod
    def of_atoms(cls, atoms: Any, model: Any) -> "Configuration":
        state = state_of_atoms(model, atoms).values()
        return cls(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, tuple(state))

    @classmethod
    def of_data(cls, data: Data, model: Any) -> "Configuration":
        lattice = np.zeros((3, 3)), np.zeros(3, bool)
        if "cell" in data:
            lattice = data.cell[0].numpy(), data.pbc[0].numpy()
        state = tuple(int(data[name]) for name in conditions_of(model))
        return cls(data.z.numpy(), data.pos.numpy(), *lattice, state)


def flatten(structures: Sequence[Configuration]) -> tuple[np.ndarray, Positions, np.ndarray]:
    """All atomic numbers, all positions, and a row with the state of each structure."""
    positions = Positions(
        np.concatenate([each.positions for each in structures], dtype=float),
        np.array([each.cell for each in structures], float),
        np.array([each.pbc for each in structures], bool),
        np.arange(len(structures)).repeat([len(each.numbers) for each in structures]),
    )
    z = np.concatenate([each.numbers for each in structures], dtype=np.int64)
    return z, positions, np.array([each.state for each in structures], np.int64)


def needs_energy(name: str) -> bool:
    """Whether a calculator's property depends on the zero of energy."""
    return name in ("energy", "energies", "free_energy", *spread_keys("energy", "energies"))


class Evaluation(NamedTuple):
    """What a potential says of one structure, in eV and Å."""

    energy: float
    energies: np.ndarray  # [N]
    forces: np.ndarray  # [N, 3]
    strain_gradient: np.ndarray  # [3, 3], the stress times the volume
    shortest: float  # the least distance between two atoms, if it is below the cutoff
    refusal: str | None = None  # why the energies are good only for differences
    members: Sequence[Any] = ()  # the evaluations whose mean this is, for a committee

    def results(self, structure: Any) -> dict[str, Any]:
        """As an ASE calculator holds them. Stress needs a periodic axis and a volume."""
        if self.members:
            return pool_results([each.results(structure) for each in self.members])
        results = {} if self.refusal else {"energy": self.energy, "energies": self.energies}
        results["forces"] = self.forces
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
        conditions: Tensor | None = None,
        batch: Tensor | None = None,
        exchange: Exchange | None = None,
        owned: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """With an ``exchange``, only the first ``owned`` atoms count."""
        with torch.enable_grad(), fixed_weights():
            vectors = vectors.detach().requires_grad_()
            optional = {"pairs": self.pairs, "conditions": conditions, "batch": batch}
            further = {name: each for name, each in optional.items() if each is not None}
            energies = self.model.atom_energies(z, edge_index, vectors, exchange, **further)
            energies = energies if owned is None else energies[:owned]
            (gradients,) = torch.autograd.grad(energies.sum(), vectors)
        return energies.detach(), gradients


class Evaluator:
    """Runs a potential on batches of structures, which may be periodic or not.

    Args:
        model: Has ``atom_energies``.
        skin: Keep neighbours this far beyond the cutoff, if the same atoms will come again.
        replay: Run the model through :class:`~pyg_gauge.kernels.Replay`.

    Attributes:
        refusals: For each of the last structures, why its energy has no known zero, or ``None``.
    """

    def __init__(self, model: AtomisticModel, skin: float = 0.0, replay: bool = True) -> None:
        self.model, self.neighbors = model, NeighborList(model.cutoff, skin)
        self.gradients = EdgeGradients(model)
        self.step: Any = Replay(self.gradients) if replay else self.gradients
        self.refusals: list[str | None] = []
        self._checked = b""

    def __call__(self, structures: Sequence[Configuration]) -> list[Evaluation]:
        """One that fails raises for all."""
        energies, forces, strain_gradients, shortest = self.on_arrays(*flatten(structures))
        evaluations, end = [], 0
        for number, structure in enumerate(structures):
            atoms = slice(end, end := end + len(structure.numbers))
            own = energies[atoms], forces[atoms], strain_gradients[number], shortest[number]
            evaluations.append(Evaluation(float(own[0].sum()), *own, self.refusals[number]))
        return evaluations

    def on_arrays(
        self, z: np.ndarray, now: Positions, states: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The arrays of :class:`Evaluation` and its ``shortest``, for all structures together."""
        if not len(z):
            raise ValueError("Expected one or more atoms")
        weight = next(self.model.parameters())
        on_device = partial(torch.as_tensor, device=weight.device)
        if (atoms := z.tobytes() + now.graph.tobytes() + states.tobytes()) != self._checked:
            columns = dict(zip(self.model.conditions, torch.from_numpy(states).T, strict=True))
            pos = torch.from_numpy(now.pos)
            self.model.check_structure(Data(z=torch.from_numpy(z), pos=pos, **columns))
            self.refusals = [
                each.get(0) for each in find_refusals(self.model, z, now.graph, states)
            ]
            with torch.inference_mode(False):
                self.gradients.expect_atoms(on_device(z), on_device(now.graph))
            self._checked = atoms
        pairs = self.neighbors(now, torch.promote_types(weight.dtype, torch.float32))
        with torch.inference_mode(False), torch.no_grad():
            inputs: list[Any] = [on_device(each) for each in (z, *pairs[:2])]
            if states.size:
                inputs += on_device(states[now.graph]), on_device(now.graph)
            energies, gradients = (each.numpy(force=True) for each in self.step(*inputs))
        of_pos, of_strain = pairs.pull_back(gradients, now.graph)
        if not np.isfinite(energies.sum() + of_pos.sum()):
            raise OverflowError(OVERFLOW)
        return energies, -of_pos, of_strain, pairs.shortest


class CommitteeEvaluator:
    """The mean of what an :class:`Evaluator` gives for each member."""

    def __init__(self, committee: Committee, skin: float = 0.0) -> None:
        self.evaluators = [Evaluator(member, skin) for member in members_of(committee)]

    @property
    def refusals(self) -> list[str | None]:
        of_structures = zip(*(each.refusals for each in self.evaluators), strict=True)
        return [next(filter(None, each), None) for each in of_structures]

    def __call__(self, structures: Sequence[Configuration]) -> list[Evaluation]:
        of_structures = zip(*[each(structures) for each in self.evaluators], strict=True)
        return [
            Evaluation._make([*_mean([each[:-2] for each in members]), refusal, members])
            for members, refusal in zip(of_structures, self.refusals, strict=True)
        ]

    def on_arrays(
        self, z: np.ndarray, now: Positions, states: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        return _mean([each.on_arrays(z, now, states) for each in self.evaluators])


def _mean(of_members: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
    """Of each field but the last, which is the shortest distance that any member has seen."""
    *fields, shortest = zip(*of_members, strict=True)
    return *(np.mean(each, axis=0) for each in fields), np.min(shortest, axis=0)


def evaluator_for(model: Any, skin: float = 0.0) -> Evaluator | CommitteeEvaluator:
    return (CommitteeEvaluator if isinstance(model, Committee) else Evaluator)(model, skin)


def open_model(
    model: Any,
    head: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    relative_energies: bool = False,
) -> Any:
    """A model, its path, or a list of those for a committee, set to evaluate.

    Another ``dtype`` makes a copy. So does ``relative_energies``, which refuses no composition.
    """
    model = open_models(model, partial(_load, head=head, relative_energies=relative_energies))
    if dtype is not None:
        if (wanted := _DTYPES.get(str(dtype).removeprefix("torch."))) is None:
            raise ValueError(f"'dtype' must be float32 or float64, got {dtype}")
        if any(each.dtype != wanted for each in model.parameters()):
            model = copy.deepcopy(model).to(wanted)
    return model.eval() if device is None else model.eval().to(usable_device(device))


def _load(model: Any, head: str | None, relative_energies: bool) -> Any:
    if isinstance(model, str | Path):
        model = load_model(model, head)
    elif head is not None:
        raise ValueError("'head' chooses within a file. Give the file's path as the model.")
    return refusing_nothing(model) if relative_energies else model


def open_potential(model: Any, *loading: Any, **named: Any) -> Any:
    """As :func:`open_model`, for a model whose gradients are forces."""
    model = open_model(model, *loading, **named)
    if (objection := why_no_potential(members_of(model)[0])) is not None:
        raise ValueError(objection)
    return model
