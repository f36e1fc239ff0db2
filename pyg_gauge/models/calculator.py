"""Relaxations and dynamics with ASE."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from .._extras import require

require("ase")

from ase.calculators import calculator  # noqa: E402
from ase.stress import full_3x3_to_voigt_6_stress  # noqa: E402

from ..datasets import from_ase  # noqa: E402
from ..kernels import Replay, usable_device  # noqa: E402
from .atomistic import AtomisticModel  # noqa: E402
from .force_field import ForceField  # noqa: E402
from .saved import load_model  # noqa: E402

_SEEN = "positions", "numbers", "cell", "pbc"
_CHARGE_KEYS = "charge", "total_charge"
_CHARGE_ROUNDING = 0.1  # partial charges rarely add up exactly


class Calculator(calculator.Calculator):
    """An ASE calculator for a model of the energy in eV.

    It refuses a model that never learned forces, and atoms with a total charge other than that of
    the training data, since the model cannot see it.

    Args:
        model: A run folder, or a module as :class:`ForceField` takes it. It is set to evaluate.
        transform: Applied to each structure first, such as a ``RadiusGraph`` for your own model.
        inputs: As for :class:`ForceField`.
        device: Where to move the model. By default it stays where it is.
        replay: Run it through :class:`~pyg_gauge.kernels.Replay`.
    """

    implemented_properties = ["energy", "free_energy", "forces", "stress"]  # noqa: RUF012

    def __init__(
        self,
        model: Any,
        transform: Callable[[Data], Data] | None = None,
        inputs: Sequence[str] = (),
        device: str | torch.device | None = None,
        replay: bool = True,
    ) -> None:
        super().__init__()
        if isinstance(model, ForceField):
            model, inputs = model.model, model.inputs
        self.model: Any = load_model(model) if isinstance(model, str | Path) else model
        self.transform = transform
        _check_is_potential(self.model.eval())
        if device is not None:
            self.model.to(usable_device(device))
        # Without stress, and with it
        fields = [ForceField(self.model, stress, inputs) for stress in (False, True)]
        self._fields = [Replay(field) if replay else field for field in fields]

    def check_state(self, atoms: Any, tol: float = 1e-15) -> list[str]:
        """ASE's own takes longer than a small molecule's forces, and overlooks a charge."""
        _check_charge(atoms, getattr(self.model, "info", {}).get("charge", 0))
        if self.atoms is None:
            return list(calculator.all_changes)
        pairs = ((name, _array(self.atoms, name), _array(atoms, name)) for name in _SEEN)
        return [name for name, old, new in pairs if not np.array_equal(old, new)]

    def calculate(
        self,
        atoms: Any = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = calculator.all_changes,
    ) -> None:
        if atoms is not None and (self.check_state(atoms) or self.atoms is None):
            self.atoms = atoms.copy()
        data = from_ase(self.atoms)
        stress = "cell" in data and bool(self.atoms.cell.volume)
        if "stress" in properties and not stress:
            raise calculator.PropertyNotImplementedError("Stress needs a periodic cell")
        with torch.no_grad():
            out = self._fields[stress](self._prepare(data))
        energy = float(out.energy.flatten()[0])
        forces = out.forces.numpy(force=True).astype(float, copy=False)
        if not np.isfinite(energy + forces.sum()):
            raise calculator.CalculationFailed("The model's energy or forces overflowed")
        self.results = {"energy": energy, "free_energy": energy, "forces": forces}
        if out.stress is not None:
            matrix = out.stress[0].numpy(force=True).astype(float, copy=False)
            self.results["stress"] = full_3x3_to_voigt_6_stress(matrix)

    def _prepare(self, data: Data) -> Data:
        parameter = next(self.model.parameters(), data.pos)
        is_ours = isinstance(self.model, AtomisticModel)  # which takes float64 in any dtype
        if not is_ours:
            data = data.apply(lambda each: each.to(parameter.dtype), "pos", "cell")
        data = data if self.transform is None else self.transform(data)
        data = self.model.prepare(data) if is_ours else data
        return data if parameter.is_cpu else data.to(parameter.device)


def _array(atoms: Any, name: str) -> np.ndarray:
    return atoms.cell.array if name == "cell" else getattr(atoms, name)


def _check_charge(atoms: Any, learned: float) -> None:
    stated = [value for key, value in atoms.info.items() if str(key).lower() in _CHARGE_KEYS]
    if (partial_charges := atoms.arrays.get("initial_charges")) is not None:
        stated.append(partial_charges.sum() or learned)  # zeros are ASE's default
    for charge in (float(np.sum(np.asarray(each, float))) for each in stated):
        if abs(charge - learned) > _CHARGE_ROUNDING:
            raise ValueError(
                f"The atoms have a total charge of {charge:+g}. The model cannot see a charge, and "
                f"takes every structure to have {learned:g}."
            )


def _check_is_potential(model: Any) -> None:
    info = getattr(model, "info", {})
    if getattr(model, "readouts", ["sum"])[0] != "sum" or (
        "target" in info and info.get("unit") != "eV"
    ):
        raise ValueError(f"This model gives {info.get('target', model.readout)}, not an energy")
    if "target" in info and not info.get("forces"):
        raise ValueError(
            "This model did not learn from forces, so its own would be wrong. Train it with "
            "forces, or get its energies from 'pyg-gauge predict'."
        )
