"""Relaxations and dynamics with ASE."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from .._extras import require

require("ase")

from ase.calculators import calculator  # noqa: E402
from ase.stress import full_3x3_to_voigt_6_stress  # noqa: E402

from ..datasets import from_ase  # noqa: E402
from ..kernels import Replay  # noqa: E402
from .atomistic import AtomisticModel  # noqa: E402
from .evaluator import OVERFLOW, Evaluator, check_charge, open_potential  # noqa: E402
from .force_field import ForceField  # noqa: E402

_SEEN = "positions", "numbers", "cell", "pbc"


class Calculator(calculator.Calculator):
    """An ASE calculator for a model of the energy in eV.

    It refuses a model that never learned forces, and atoms with a total charge other than that of
    the training data, since the model cannot see it. Energies for each atom and the skin are for
    this package's models, without a ``transform``.

    Args:
        model: What :func:`load_model` opens, or a module as :class:`ForceField` takes it. It is
            set to evaluate.
        transform: Applied to each structure first, such as a ``RadiusGraph`` for your own model.
        inputs: As for :class:`ForceField`.
        device: Where to move the model. By default it stays where it is.
        replay: Run it through :class:`~pyg_gauge.kernels.Replay`.
        head: The head or fidelity, for a file that has several.
        dtype: ``"float32"`` or ``"float64"``. By default it is the model's own.
        skin: How far beyond the cutoff neighbours are kept between calls, in Å. The model gets
            exactly the pairs within its cutoff, whatever this is.
    """

    implemented_properties = ["energy", "free_energy", "forces", "stress"]  # noqa: RUF012

    def __init__(
        self,
        model: Any,
        transform: Callable[[Data], Data] | None = None,
        inputs: Sequence[str] = (),
        device: str | torch.device | None = None,
        replay: bool = True,
        head: str | None = None,
        dtype: str | torch.dtype | None = None,
        skin: float = 0.5,
    ) -> None:
        super().__init__()
        if isinstance(model, ForceField):
            model, inputs = model.model, model.inputs
        self.model = open_potential(model, head, device, dtype)
        self.transform, self.inputs = transform, inputs
        # Without stress, and with it
        fields = [ForceField(self.model, stress, inputs) for stress in (False, True)]
        self._fields = [Replay(field) if replay else field for field in fields]
        self._evaluator = None
        if _sums_atom_energies(self.model) and transform is None:
            self._evaluator = Evaluator(self.model, skin, replay)
            self.implemented_properties = [*self.implemented_properties, "energies"]

    def check_state(self, atoms: Any, tol: float = 1e-15) -> list[str]:
        """ASE's own takes longer than a small molecule's forces, and overlooks a charge."""
        check_charge(atoms, self.model)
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
            self.atoms, self.results = atoms.copy(), {}
        try:
            if self._evaluator is None:
                results = self._differentiate_forward(self.atoms)
            else:
                results = self._evaluator([self.atoms])[0].results(self.atoms)
        except OverflowError as error:
            raise calculator.CalculationFailed(str(error)) from error
        self.results = results | {"free_energy": results["energy"]}
        if "stress" in properties and "stress" not in results:
            raise calculator.PropertyNotImplementedError("Stress needs a periodic cell")

    def get_hessian(self, atoms: Any = None) -> np.ndarray:
        """The energy's exact second derivatives, ``[3N, 3N]`` in eV/Å².

        Row ``3 * i + k`` is for atom ``i`` along axis ``k``. All periodic images of an atom move
        with it, so phonons away from Γ need a supercell. Constraints are not applied.
        """
        if (atoms := self.atoms if atoms is None else atoms) is None:
            raise ValueError("The calculator has seen no atoms yet. Pass them.")
        check_charge(atoms, self.model)
        with torch.inference_mode(False), torch.enable_grad():
            data = self._prepare(from_ase(atoms))
            pos = data.pos.requires_grad_()
            forces = ForceField(self.model, inputs=self.inputs)(data).forces.flatten()
            rows = [torch.autograd.grad(-each, pos, retain_graph=True)[0] for each in forces]
        hessian = torch.stack(rows).flatten(1).double().numpy(force=True)
        return (hessian + hessian.T) / 2

    def _differentiate_forward(self, atoms: Any) -> dict[str, Any]:
        data = from_ase(atoms)
        stress = "cell" in data and bool(atoms.cell.volume)
        with torch.no_grad():
            out = self._fields[stress](self._prepare(data))
        energy, forces = float(out.energy.flatten()[0]), out.forces.double().numpy(force=True)
        if not np.isfinite(energy + forces.sum()):
            raise OverflowError(OVERFLOW)
        results = {"energy": energy, "forces": forces}
        if out.stress is not None:
            results["stress"] = full_3x3_to_voigt_6_stress(out.stress[0].double().numpy(force=True))
        return results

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


def _sums_atom_energies(model: Any) -> bool:
    """A user's subclass may add terms of its own in ``forward``."""
    origin = model.forward.__module__  # torch's, if it has only atom_energies
    return isinstance(model, AtomisticModel) and origin.startswith(("pyg_gauge.", "torch."))
