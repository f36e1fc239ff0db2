"""All that a model or a committee predicts for a batch of structures."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch_geometric.data import Batch, Data

from .committee import Committee, pool_results
from .evaluator import Configuration, Evaluator, flatten
from .force_field import ForceField
from .quantities import Quantity, quantities_of
from .refusals import find_refusals


class Outputs(NamedTuple):
    """What is predicted for one structure.

    ``values`` has an array for each of the model's quantities: its numbers, a row of them for each
    atom, or the probabilities of its classes. It has ``None`` for one that the model cannot place.
    """

    values: list[Any]
    results: dict[str, Any]  # as a calculator holds them, if forces were asked for
    refusal: str | None = None  # why a value is missing
    spreads: list[Any] | None = None  # a committee's standard deviations of the values


class Inference:
    """Maps a model and a list of structures to their :class:`Outputs`.

    Args:
        forces: Compute forces and stress too, which only a potential can.
    """

    def __init__(self, forces: bool) -> None:
        self.forces = forces
        self._evaluators: dict[Any, Evaluator] = {}

    def __call__(self, model: Any, structures: list[Data]) -> list[Outputs]:
        if isinstance(model, Committee):
            of_members = [self(member, structures) for member in model.members]
            return list(map(_pool, zip(*of_members, strict=True)))
        if not self.forces:
            return _forward(model, structures)
        if not model.sums_atom_energies:
            return [_differentiate_forward(model, data) for data in structures]
        if model not in self._evaluators:
            self._evaluators[model] = Evaluator(model)
        configurations = [Configuration.of_data(data, model) for data in structures]
        evaluations = self._evaluators[model](configurations)
        if len(quantities_of(model)) > 1:
            found = _forward(model, structures)
        else:
            found = [
                Outputs([None if each.refusal else np.array([each.energy])], {}, each.refusal)
                for each in evaluations
            ]
        return [
            each._replace(results=evaluation.results(configuration))
            for each, evaluation, configuration in zip(
                found, evaluations, configurations, strict=True
            )
        ]


@torch.no_grad()
def _forward(model: Any, structures: list[Data]) -> list[Outputs]:
    graphs, quantities = prepared(model, _collate(structures)), quantities_of(model)
    z, positions, states = flatten([Configuration.of_data(data, model) for data in structures])
    refusals = find_refusals(model, z, positions.graph, states)
    # This makes a model give NaN for what it cannot place, where it would refuse the whole batch.
    graphs.pos = graphs.pos.detach().requires_grad_(any(refusals))
    has_atom_targets = quantities[-1].per_atom
    whole, of_atoms = model.all_outputs(graphs) if has_atom_targets else (model(graphs), {})
    rows = whole.reshape(len(structures), -1).numpy(force=True)
    ends = np.cumsum([len(data.z) for data in structures])[:-1]
    columns = {
        name: np.split(values.reshape(len(z), -1).numpy(force=True), ends)
        for name, values in of_atoms.items()
    }

    def value(quantity: Quantity, number: int) -> Any:
        if quantity.per_atom:
            return finite(columns[quantity.name][number])
        if refusals[number].keys() & quantity.outputs:
            return None
        numbers = finite(rows[number, quantity.outputs])
        return softmax(numbers) if quantity.classes else numbers

    return [
        Outputs([value(each, number) for each in quantities], {}, " ".join(own.values()) or None)
        for number, own in enumerate(refusals)
    ]


@torch.no_grad()
def _differentiate_forward(model: Any, data: Data) -> Outputs:
    """For a user's own module, which has no energies of atoms."""
    (found,) = _forward(model, [data])
    has_volume = "cell" in data and bool(data.cell.det())
    out = ForceField(model, has_volume)(prepared(model, data))
    results = {} if found.refusal else {"energy": float(out.energy)}
    results["forces"] = finite(out.forces.numpy(force=True))
    if out.stress is not None:
        results["stress"] = out.stress.numpy(force=True).take([0, 4, 8, 5, 2, 1])
    return found._replace(results=results)


def _pool(members: Sequence[Outputs]) -> Outputs:
    stacks = list(zip(*(each.values for each in members), strict=True))

    def reduce(function: Any) -> list[Any]:
        return [None if any(v is None for v in each) else function(each, axis=0) for each in stacks]

    refusal = next(filter(None, (each.refusal for each in members)), None)
    results = pool_results([each.results for each in members])
    return Outputs(reduce(np.mean), results, refusal, reduce(np.std))


@torch.no_grad()
def outputs(model: Any, molecules: list[Data]) -> list[Any]:
    """The model's output for each molecule, from one batch."""
    return finite(model(prepared(model, _collate(molecules)))).tolist()


def _collate(structures: list[Data]) -> Data:
    """A molecule shares a batch with crystals by a cell that has no periodic axis."""
    if any("cell" in data for data in structures):
        no_cell = {"cell": torch.zeros(1, 3, 3).double(), "pbc": torch.zeros(1, 3).bool()}
        structures = [Data(**no_cell | data.to_dict()) for data in structures]
    return Batch.from_data_list(structures) if len(structures) > 1 else structures[0]


def prepared(model: Any, data: Data) -> Data:
    """Structures or a mesh as the model takes them, on its device."""
    return model.prepare(data).to(next(model.parameters()).device)


def finite(values: Any) -> Any:
    """A tensor or an array, unless it holds NaN or infinity."""
    if not (abs(values) < np.inf).all():
        raise ValueError("The model's output overflowed: this is nothing like its training data")
    return values


def each_or_its_error(evaluate: Callable[[list[Any]], list[Any]], batch: list[Any]) -> list[Any]:
    """Each item's result, or its error. Halving the batch finds the items that fail."""
    try:
        return evaluate(batch) if batch else []
    except (ValueError, OverflowError) as error:
        if not (half := len(batch) // 2):
            return [error]
    return each_or_its_error(evaluate, batch[:half]) + each_or_its_error(evaluate, batch[half:])
