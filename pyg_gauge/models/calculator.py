"""Relaxations and dynamics with ASE."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Data

from .._extras import require

require("ase")

from ase.calculators import calculator  # noqa: E402
from ase.stress import full_3x3_to_voigt_6_stress  # noqa: E402

from ..datasets import from_ase  # noqa: E402
from .force_field import ForceField  # noqa: E402
from .molecule_net import MoleculeNet  # noqa: E402
from .saved import load_model  # noqa: E402


class Calculator(calculator.Calculator):
    """An ASE calculator for a model of the energy in eV.

    Args:
        model: A run folder, or a module as :class:`ForceField` takes it. It is set to evaluate.
        transform: Applied to each structure first, such as a ``RadiusGraph`` for your own model.
        inputs: As for :class:`ForceField`.
    """

    implemented_properties = ["energy", "free_energy", "forces", "stress"]  # noqa: RUF012

    def __init__(
        self,
        model: Any,
        transform: Callable[[Data], Data] | None = None,
        inputs: Sequence[str] = (),
    ) -> None:
        super().__init__()
        if isinstance(model, ForceField):
            model, inputs = model.model, model.inputs
        self.model: Any = load_model(model) if isinstance(model, str | Path) else model
        self.transform, self.inputs = transform, inputs
        _check_is_potential(self.model.eval())

    def calculate(
        self,
        atoms: Any = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = calculator.all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        data = from_ase(self.atoms)
        stress = "cell" in data and bool(data.cell.det())
        if "stress" in properties and not stress:
            raise calculator.PropertyNotImplementedError("Stress needs a periodic cell")
        parameter = next(self.model.parameters(), data.pos)
        if not isinstance(self.model, MoleculeNet):  # which takes float64 in any dtype
            data = data.apply(lambda each: each.to(parameter.dtype), "pos", "cell")
        data = data if self.transform is None else self.transform(data)
        with torch.no_grad():
            out = ForceField(self.model, stress, self.inputs)(data.to(parameter.device))
        if not (out.energy.isfinite().all() and out.forces.isfinite().all()):
            raise calculator.CalculationFailed("The model's energy or forces overflowed")
        energy, forces = float(out.energy.flatten()[0]), out.forces.double().cpu().numpy()
        self.results = {"energy": energy, "free_energy": energy, "forces": forces}
        if out.stress is not None:
            self.results["stress"] = full_3x3_to_voigt_6_stress(
                out.stress[0].double().cpu().numpy()
            )


def _check_is_potential(model: Any) -> None:
    info = getattr(model, "info", {})
    if getattr(model, "readouts", ["sum"])[0] != "sum" or (
        "target" in info and info.get("unit") != "eV"
    ):
        raise ValueError(f"This model gives {info.get('target', model.readout)}, not an energy")
    if "target" in info and not info.get("forces"):
        warnings.warn("This model did not learn from forces, so do not trust its own", stacklevel=3)
