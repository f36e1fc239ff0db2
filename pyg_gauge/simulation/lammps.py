"""A potential as LAMMPS's ``pair_style mliap unified``."""

import importlib.util
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..elements import symbol
from ..kernels import Replay
from ..models.committee import Committee
from ..models.evaluator import OVERFLOW, EdgeGradients, open_potential
from ..models.refusals import RELATIVE_ENERGIES, find_refusals
from ._halo import Halo


def attach_to_lammps(
    lmp: Any,
    model: Any,
    head: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    relative_energies: bool = False,
) -> None:
    """Make ``pair_style mliap unified EXISTS 0`` mean this potential. Call it on every rank.

    Args:
        lmp: An instance of ``lammps.lammps``.
        model: A potential of this package, or what :func:`~pyg_gauge.models.load_model` opens.
        head: As for :class:`~pyg_gauge.models.Calculator`.
        device: The same.
        dtype: The same.
        relative_energies: The same, but LAMMPS always asks for the energy. So without this, such a
            composition is refused altogether.
    """
    model = _open(model, head, device, dtype, relative_energies)
    if not (lmp.has_package("ML-IAP") and lmp.has_package("PYTHON")):
        raise ValueError("This LAMMPS was built without the packages ML-IAP and PYTHON")
    from lammps import mliap

    pair_style = _PairStyle(lmp, model)
    mliap.activate_mliappy(lmp)
    mliap.load_unified(pair_style)


def run_script(script: Path, switches: Sequence[str], model: Any, **loading: Any) -> None:
    """As ``lmp -in script`` does, with the potential attached."""
    model = _open(model, **loading)
    if importlib.util.find_spec("lammps") is None:
        raise ModuleNotFoundError(
            "This feature needs LAMMPS's Python module, such as conda-forge's package 'lammps'."
        )
    from lammps import MPIAbortException, lammps

    script.open().close()  # whose error says more than LAMMPS's
    lmp = lammps(cmdargs=list(switches))
    attach_to_lammps(lmp, model)
    try:
        lmp.file(str(script))
    except Exception as error:  # LAMMPS raises nothing more exact
        if isinstance(error, MPIAbortException):  # the other ranks would wait for ever
            _abort(lmp.get_mpi_comm())
        raise ValueError(f"LAMMPS stopped: {error}") from error
    lmp.close()
    lmp.lib.lammps_mpi_finalize()  # lmp.finalize() would end this Python too


def _open(model: Any, *loading: Any, **named: Any) -> Any:
    if isinstance(model := open_potential(model, *loading, **named), Committee):
        raise ValueError("LAMMPS takes one model, not a committee")
    if model.conditions:
        raise ValueError(
            f"This model needs the {' and the '.join(model.conditions)} of the whole structure, "
            "which LAMMPS does not have. Use ASE, or train on one state alone."
        )
    return model


def _abort(comm: Any) -> None:
    traceback.print_exc()
    comm.Abort(1)


class _PairStyle:
    """The attributes and methods that ML-IAP asks of a unified model."""

    ndescriptors = nparams = 1

    def __init__(self, lmp: Any, model: Any) -> None:
        self.lmp, self.model = lmp, model
        self.element_types = list(map(symbol, model.elements))
        self.rcutfac = model.cutoff / 2  # LAMMPS doubles it
        is_parallel = lmp.extract_setting("world_size") > 1
        self.comm: Any = lmp.get_mpi_comm() if is_parallel else None
        if is_parallel and self.comm is None:
            raise ModuleNotFoundError("LAMMPS on several ranks needs mpi4py")
        self.gradients = EdgeGradients(model)
        self._checked: np.ndarray = np.zeros(0)
        # A replay could not call MPI.
        self.step = Replay(self.gradients) if self.comm is None else self.gradients

    def compute_descriptors(self, data: Any) -> None:
        """The forces are computed in one piece, with no descriptors."""

    compute_gradients = compute_descriptors

    def compute_forces(self, data: Any) -> None:
        try:
            self._check_settings(data)
            energies, gradients = self._evaluate(data)
        except Exception:
            if self.comm is not None:  # the other ranks would wait for ever
                _abort(self.comm)
            raise
        data.energy = energies.sum()
        if len(energies):
            data.eatoms = energies
        if len(gradients):
            data.update_pair_forces(gradients)

    def _check_settings(self, data: Any) -> None:
        if (units := self.lmp.extract_global("units")) != "metal":
            raise ValueError(f"The potential is in eV and Å. Use 'units metal', not '{units}'.")
        if data.natomneigh != data.nlistatoms:
            raise ValueError("Ghost atoms need no neighbours. End the pair style in 'EXISTS 0'.")

    def _check_composition(self, kinds: np.ndarray) -> None:
        """``kinds`` are those of this rank's atoms. Every rank must make the call."""
        counts = np.bincount(kinds, minlength=len(self.element_types))
        counts = counts if self.comm is None else self.comm.allreduce(counts)
        if np.array_equal(counts, self._checked):
            return
        z = np.repeat(self.model.elements, counts)
        if refusal := find_refusals(self.model, z, 0 * z, np.zeros((1, 0)))[0].get(0):
            option = "--relative-energies, or relative_energies=True"
            raise ValueError(f"{refusal} {RELATIVE_ENERGIES.format(option)}")
        self._checked = counts

    def _evaluate(self, data: Any) -> tuple[np.ndarray, np.ndarray]:
        """The energies of this rank's atoms, and the gradient for each of its pairs."""
        nothing = np.zeros(0, np.int64)  # LAMMPS cannot hand over an empty array
        atoms = data.iatoms if data.nlistatoms else nothing
        senders, receivers = (data.pair_j, data.pair_i) if data.npairs else (nothing, nothing)
        vectors = data.rij if data.npairs else np.zeros((0, 3))
        ids, kinds = nothing, nothing
        if data.nlistatoms:
            ids, kinds = self.lmp.numpy.extract_atom("id", nelem=data.ntotal), data.elems
            if not ids.all():
                raise ValueError("The potential needs the atoms' ids. Use 'atom_modify id yes'.")
        self._check_composition(kinds[atoms])

        # All images of an atom share one node. This rank's atoms come first.
        distinct, first, of_row = np.unique(ids, return_index=True, return_inverse=True)
        is_foreign = np.zeros(len(distinct), bool)
        is_foreign[of_row[senders]], is_foreign[of_row[atoms]] = True, False
        nodes = np.concatenate([of_row[atoms], is_foreign.nonzero()[0]])
        node_of = np.zeros(len(distinct), np.int64)
        node_of[nodes] = np.arange(len(nodes))
        edge_index = node_of[of_row][np.stack([senders, receivers])]
        z = np.array(self.model.elements)[kinds[first[nodes]]]

        device = next(self.model.parameters()).device
        inputs: list[Any] = [torch.as_tensor(a, device=device) for a in (z, edge_index, vectors)]
        self.gradients.expect_atoms(inputs[0])
        if self.comm is not None:
            inputs += None, None, Halo(self.comm, ids[atoms], distinct[is_foreign]), len(atoms)
        with torch.no_grad():
            energies, gradients = (each.numpy(force=True) for each in self.step(*inputs))
        if not np.isfinite(energies.sum() + gradients.sum()):
            raise OverflowError(OVERFLOW)
        return energies, np.ascontiguousarray(gradients)
