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
from .committee import Committee, pool_results, spread_keys  # noqa: E402
from .conditions import state_of_atoms, with_state  # noqa: E402
from .evaluator import OVERFLOW, Configuration, Evaluator, flatten, needs_energy, open_potential  # noqa: E402
from .force_field import ForceField  # noqa: E402
from .quantities import quantities_of  # noqa: E402
from .refusals import RELATIVE_ENERGIES, find_refusals  # noqa: E402

_SEEN = "positions", "numbers", "cell", "pbc"


class Calculator(calculator.Calculator):
    """An ASE calculator for a model of the energy in eV.

    It refuses a model that never learned forces. A model with ``conditions`` is told the atoms'
    total charge and spin, and any other refuses a charge unlike that of its training data. Labels
    that the model learned for each atom are among the ``results``. Energies for each atom and the
    skin are for this package's models, without a ``transform``.

    A list of models is a committee, which gives their mean. For each of ``energy``, ``forces`` and
    ``stress``, its ``results`` also have the members' values, their variance and their standard
    deviation, as in ``energy_comm``, ``energy_var`` and ``energy_std``.

    Args:
        model: What :func:`load_model` opens, or a module as :class:`ForceField` takes it, or a
            list of those. It is set to evaluate.
        transform: Applied to each structure first, such as a ``RadiusGraph`` for your own model.
        inputs: As for :class:`ForceField`.
        device: Where to move the model. By default it stays where it is.
        replay: Run it through :class:`~pyg_gauge.kernels.Replay`.
        head: The head or fidelity, for a file that has several.
        dtype: ``"float32"`` or ``"float64"``. By default it is the model's own.
        skin: How far beyond the cutoff neighbours are kept between calls, in Å. The model gets
            exactly the pairs within its cutoff, whatever this is.
        relative_energies: Give an energy even for a composition whose zero the training data left
            undetermined, as ASE's optimisers need. It is then good only for differences between
            structures of that composition. By default only its forces and stress are given.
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
        relative_energies: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(model, ForceField):
            model, inputs = model.model, model.inputs
        self.model = open_potential(model, head, device, dtype, relative_energies)
        self.transform, self.inputs = transform, inputs
        # Without stress, and with it
        fields = [ForceField(self.model, stress, inputs) for stress in (False, True)]
        self._fields = [Replay(field) if replay else field for field in fields]
        self._evaluator = None
        self._members: list[Calculator] = []
        self._state: dict[str, int] = {}  # of self.atoms
        if isinstance(self.model, Committee):
            self._members = [
                Calculator(each, transform, inputs, replay=replay, skin=skin)
                for each in self.model.members
            ]
            shared = min((each.implemented_properties for each in self._members), key=len)
            spreads = spread_keys(*(name for name in shared if name != "free_energy"))
            self.implemented_properties = [*shared, *spreads]
            return
        if getattr(self.model, "sums_atom_energies", False) and transform is None:
            self._evaluator = Evaluator(self.model, skin, replay)
            self.implemented_properties = [*self.implemented_properties, "energies"]
        of_atoms = (each for each in quantities_of(self.model) if each.per_atom)
        self._atom_targets = {each.result_name: each.name for each in of_atoms}
        self.implemented_properties = [*self.implemented_properties, *self._atom_targets]

    def check_state(self, atoms: Any, tol: float = 1e-15) -> list[str]:
        """ASE's own takes longer than a small molecule's forces, and overlooks a charge."""
        state = state_of_atoms(self.model, atoms)
        if self.atoms is None:
            return list(calculator.all_changes)
        pairs = ((name, _array(self.atoms, name), _array(atoms, name)) for name in _SEEN)
        changes = [name for name, old, new in pairs if not np.array_equal(old, new)]
        return changes + [name for name in state if state[name] != self._state.get(name)]

    def calculate(
        self,
        atoms: Any = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = calculator.all_changes,
    ) -> None:
        if atoms is not None and (self.check_state(atoms) or self.atoms is None):
            self.atoms, self.results = atoms.copy(), {}
        self._state = state_of_atoms(self.model, self.atoms)
        try:
            self.results, refusal = self._results(self.atoms)
        except OverflowError as error:
            raise calculator.CalculationFailed(str(error)) from error
        if refusal is None:
            self.results["free_energy"] = self.results["energy"]
        elif any(map(needs_energy, properties)):
            raise ValueError(f"{refusal} {RELATIVE_ENERGIES.format('relative_energies=True')}")
        if "stress" in properties and "stress" not in self.results:
            raise calculator.PropertyNotImplementedError("Stress needs a periodic cell")

    def get_hessian(self, atoms: Any = None) -> np.ndarray:
        """The energy's exact second derivatives, ``[3N, 3N]`` in eV/Å².

        Row ``3 * i + k`` is for atom ``i`` along axis ``k``. All periodic images of an atom move
        with it, so phonons away from Γ need a supercell. Constraints are not applied.
        """
        if (atoms := self.atoms if atoms is None else atoms) is None:
            raise ValueError("The calculator has seen no atoms yet. Pass them.")
        if self._members:
            return np.mean([each.get_hessian(atoms) for each in self._members], axis=0)
        with torch.inference_mode(False), torch.enable_grad():
            data = self._prepare(atoms)
            pos = data.pos.requires_grad_()
            forces = ForceField(self.model, inputs=self.inputs)(data).forces.flatten()
            rows = [torch.autograd.grad(-each, pos, retain_graph=True)[0] for each in forces]
        hessian = torch.stack(rows).flatten(1).double().numpy(force=True)
        return (hessian + hessian.T) / 2

    def _results(self, atoms: Any) -> tuple[dict[str, Any], str | None]:
        """With the reason why they have no energy, if they have none."""
        if self._members:
            of_members, refusals = zip(
                *(each._results(atoms) for each in self._members), strict=True
            )
            return pool_results(of_members), next(filter(None, refusals), None)
        structure = Configuration.of_atoms(atoms, self.model)
        if self._evaluator is None:
            results, refusal = self._differentiate_forward(atoms, structure)
        else:
            (evaluation,) = self._evaluator([structure])
            results, refusal = evaluation.results(structure), evaluation.refusal
        if self._atom_targets:
            with torch.no_grad():
                found = self.model.atom_outputs(self._prepare(atoms))
            results |= {
                name: found[key].numpy(force=True) for name, key in self._atom_targets.items()
            }
        return results, refusal

    def _differentiate_forward(
        self, atoms: Any, structure: Configuration
    ) -> tuple[dict[str, Any], str | None]:
        stress = bool(atoms.pbc.any() and atoms.cell.volume)
        with torch.no_grad():
            out = self._fields[stress](self._prepare(atoms))
        z, positions, states = flatten([structure])
        refusal = find_refusals(self.model, z, positions.graph, states)[0].get(0)
        results: dict[str, Any] = {} if refusal else {"energy": float(out.energy.flatten()[0])}
        results["forces"] = out.forces.double().numpy(force=True)
        if not np.isfinite(results.get("energy", 0) + results["forces"].sum()):
            raise OverflowError(OVERFLOW)
        if out.stress is not None:
            results["stress"] = full_3x3_to_voigt_6_stress(out.stress[0].double().numpy(force=True))
        return results, refusal

    def _prepare(self, atoms: Any) -> Data:
        data = with_state(from_ase(atoms), state_of_atoms(self.model, atoms))
        parameter = next(self.model.parameters(), data.pos)
        is_ours = isinstance(self.model, AtomisticModel)  # which takes float64 in any dtype
        if not is_ours:
            data = data.apply(lambda each: each.to(parameter.dtype), "pos", "cell")
        data = data if self.transform is None else self.transform(data)
        data = self.model.prepare(data) if is_ours else data
        return data if parameter.is_cpu else data.to(parameter.device)


def _array(atoms: Any, name: str) -> np.ndarray:
    return atoms.cell.array if name == "cell" else getattr(atoms, name)
