"""A potential as a model of torch-sim."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._extras import require

require("torch_sim", extra="torch-sim")

from torch_sim.models.interface import ModelInterface  # noqa: E402

from ..geometry.neighbor_list import Positions  # noqa: E402
from ..models.conditions import check_charges  # noqa: E402
from ..models.evaluator import evaluator_for, open_potential  # noqa: E402
from ..models.refusals import RELATIVE_ENERGIES  # noqa: E402
from ..readers.states import STATE_KEYS  # noqa: E402


class TorchSimModel(ModelInterface):
    """Energies, forces and stress for torch-sim's integrators and optimisers.

    States and results are in float64, whatever the model computes in, since float32 would round
    total energies. A model with ``conditions`` reads the state's ``total_charge`` or ``charge``,
    and its ``total_spin`` or ``spin``, which is the multiplicity. Any other model refuses a charge
    unlike that of its training data.

    Args:
        model: A potential of this package, or what :func:`~pyg_gauge.models.load_model` opens.
            A list of them gives their mean.
        head: As for :class:`~pyg_gauge.models.Calculator`.
        device: The same.
        dtype: The same.
        skin: The same.
        relative_energies: The same, but torch-sim always asks for the energy. So without this,
            such a composition is refused altogether.
    """

    def __init__(
        self,
        model: Any,
        head: str | None = None,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        skin: float = 0.5,
        relative_energies: bool = False,
    ) -> None:
        super().__init__()
        self.model = open_potential(model, head, device, dtype, relative_energies)
        self._evaluator = evaluator_for(self.model, skin)
        self._device, self._dtype = next(self.model.parameters()).device, torch.float64
        self._compute_forces = self._compute_stress = True

    def forward(self, state: Any, **_: Any) -> dict[str, Tensor]:
        cell, graph = _array(state.row_vector_cell, float), _array(state.system_idx, np.int64)
        pbc = np.broadcast_to(_array(state.pbc, bool), (len(cell), 3)).copy()
        now = Positions(_array(state.positions, float), cell, pbc, graph)
        z = _array(state.atomic_numbers, np.int64)
        states = self._states(state, len(cell))
        energies, forces, strain_gradients, _shortest = self._evaluator.on_arrays(z, now, states)
        if refusal := next(filter(None, self._evaluator.refusals), None):
            raise ValueError(f"{refusal} {RELATIVE_ENERGIES.format('relative_energies=True')}")
        volumes = abs(np.linalg.det(cell))
        volumes[(volumes == 0) | ~pbc.any(axis=1)] = np.inf
        results = {
            "energy": np.bincount(graph, energies, len(cell)),
            "forces": forces,
            "stress": strain_gradients / volumes[:, None, None],
        }
        return {key: torch.as_tensor(each, device=self._device) for key, each in results.items()}

    def _states(self, state: Any, systems: int) -> np.ndarray:
        if "charge" not in self.model.conditions:
            check_charges(self.model, np.ravel(_stated(state, "charge")))
        columns = []
        for name in self.model.conditions:
            if not (stated := _stated(state, name)):
                raise ValueError(f"This model needs the '{name}' of each system")
            if not all(np.array_equal(each, stated[0]) for each in stated):
                raise ValueError(f"The {name} is ambiguous: the state has two that differ")
            columns.append(stated[0])  # the model refuses what is not whole
        return np.reshape(columns, (len(columns), systems)).T.copy()


def _stated(state: Any, name: str) -> list[np.ndarray]:
    """The systems' charges or spins, under each key that the state has them."""
    found = (getattr(state, key, None) for key in STATE_KEYS[name])
    return [_array(values, float) for values in found if values is not None]


def _array(values: Any, dtype: Any) -> np.ndarray:
    return np.ascontiguousarray(torch.as_tensor(values).numpy(force=True), dtype)
