"""Relaxing many structures, which share the potential's batches."""

import math
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from .._extras import require
from ..models.evaluator import (
    Configuration,
    Evaluation,
    evaluator_for,
    open_potential,
)
from ..models.inference import each_or_its_error
from ..readers.constraints import move_mask
from ._descent import Coordinates, descend

_ATOMS_IN_A_BATCH = 400


class Relaxed(NamedTuple):
    """Where a relaxation ended.

    Attributes:
        atoms: A copy of the structure, with its energy, forces and stress in a calculator. If the
            model could not take the structure, it is unchanged and has no calculator. The
            calculator refuses the energy of a composition that the model cannot place.
        steps: How many steps were tried.
        error: Why it did not converge, or ``None``.
    """

    atoms: Any
    steps: int = 0
    error: str | None = None

    @property
    def converged(self) -> bool:
        return self.error is None


_Job = Generator[Configuration, Evaluation, Relaxed]


def relax(
    model: Any,
    structures: Iterable[Any],
    fmax: float = 0.01,
    steps: int = 500,
    fixed_cell: bool = False,
    head: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
) -> list[Relaxed]:
    """Optimise the positions and cells of ASE's ``Atoms``, each with an L-BFGS of its own.

    Only periodic cell vectors change. Fixed atoms stay where they are, and so does their cell.
    A structure that fails does not stop the others, so look at each result's ``converged``.

    Args:
        model: A potential of this package, or what :func:`~pyg_gauge.models.load_model` opens.
            A list of them is a committee, whose mean is relaxed. Each result's calculator then
            holds the spread as :class:`~pyg_gauge.models.Calculator` does.
        structures: They are left as they are.
        fmax: The largest force that may be left, in eV/Å. As in ASE's cell filters, it also bounds
            the stress times the volume of one atom, in eV.
        steps: The most steps for one structure.
        fixed_cell: Move only the atoms.
        head: As for :class:`~pyg_gauge.models.Calculator`.
        device: The same.
        dtype: The same.
    """
    if hasattr(structures, "get_positions"):
        raise TypeError("Expected a list of structures. Put a single one in brackets.")
    model = open_potential(model, head, device, dtype)
    return list(relax_in_turn(model, structures, fmax, steps, fixed_cell))


def relax_in_turn(
    model: Any, structures: Iterable[Any], fmax: float, steps: int, fixed_cell: bool
) -> Iterator[Relaxed]:
    """The results in order. A structure that has finished gives its place to the next."""
    require("ase")
    if not 0 < fmax < math.inf or steps < 0:
        raise ValueError(f"'fmax' and 'steps' must be positive, got {fmax} and {steps}")
    evaluator, waiting = evaluator_for(model), enumerate(structures)
    running: dict[int, tuple[_Job, Configuration]] = {}
    finished: dict[int, Relaxed] = {}
    due = 0

    def advance(number: int, job: _Job, answer: Any) -> None:
        try:
            failed = isinstance(answer, Exception)
            running[number] = job, job.throw(answer) if failed else job.send(answer)
        except StopIteration as end:
            running.pop(number, None)
            finished[number] = end.value

    while True:
        atoms = sum(len(structure.numbers) for _, structure in running.values())
        while atoms < _ATOMS_IN_A_BATCH and (entry := next(waiting, None)) is not None:
            advance(entry[0], _relax_one(model, entry[1], fmax, steps, fixed_cell), None)
            atoms += len(entry[1]) * (entry[0] in running)
        while due in finished:
            yield finished.pop(due)
            due += 1
        if not running:
            return
        answers = each_or_its_error(evaluator, [structure for _, structure in running.values()])
        for (number, (job, _)), answer in zip(list(running.items()), answers, strict=True):
            advance(number, job, answer)


def _relax_one(model: Any, atoms: Any, fmax: float, steps: int, fixed_cell: bool) -> _Job:
    from ._stored_results import StoredResults  # ASE is an extra

    atoms = atoms.copy()
    try:
        if not len(atoms):
            raise ValueError("Expected one or more atoms")
        start = Configuration.of_atoms(atoms, model)
        movable = move_mask(atoms)
        space = Coordinates(start, movable, not fixed_cell and bool(movable.all()))
        end = yield from descend(space, fmax, steps)
    except (ValueError, OverflowError) as error:
        return Relaxed(atoms, error=str(error))
    atoms.cell, atoms.positions = end.structure.cell, end.structure.positions
    atoms.calc = StoredResults(atoms, end.evaluation)
    return Relaxed(atoms, end.steps, end.problem)
