"""How much each label of each structure counts in the loss."""

import math
from collections.abc import Mapping

import numpy as np

from ..datasets import AtomsDataset
from ._objective import FORCES, STRESS
from ._portions import Portion, Portions


def weigh(
    portions: Portions, of_labels: Mapping[str, float], of_types: Mapping[str, float]
) -> list[str]:
    """Give ``weights`` to the training and validation batches, and return the columns' names.

    If every weight is 1, the batches stay as they are, and there are no columns.
    """
    train = portions.learned.dataset
    for name, weight in [*of_labels.items(), *of_types.items()]:
        if not 0 <= weight < math.inf:
            raise ValueError(f"The weight of '{name}' must be zero or more, got {weight}")
    if unknown := [name for name in of_types if name not in train.annotations.config_types]:
        known = ", ".join(list(train.annotations.config_types)[:20])
        raise ValueError(f"{train.name} has no config_type '{unknown[0]}'. It has: {known}")
    factors, parts = _factors(train, of_labels), (portions.learned, portions.valid)
    tables = [_of_records(each.dataset, of_types) for each in parts]
    if (factors == 1).all() and all((table == 1).all() for table in tables):
        return []
    # Only ratios matter, so the loss keeps the size that the learning rate suits.
    learned = (tables[0][portions.learned.members.numpy()] * factors)[:, _are_learned(train)]
    if not learned.any():
        raise ValueError("Every weight is zero, which leaves nothing to learn")
    factors /= learned.mean(axis=0).max()
    portions.learned, portions.valid = (
        _weighted(portion, table, factors) for portion, table in zip(parts, tables, strict=True)
    )
    return [*train.labels.keys, FORCES, STRESS]


def _are_learned(dataset: AtomsDataset) -> list[bool]:
    derivatives = "forces" in dataset.flat.of_atoms, "stress" in dataset.flat.of_structures
    return [*[True] * len(dataset.labels.keys), *derivatives]


def _factors(dataset: AtomsDataset, of_labels: Mapping[str, float]) -> np.ndarray:
    labels = dataset.labels
    names = ["energy" if key == labels.energy else key for key in labels.keys]
    names += ["forces", "stress"]
    learned = _are_learned(dataset)
    columns = {name.lower(): n for n, name in enumerate(names) if learned[n]}
    factors = np.ones(len(names))
    for name, weight in of_labels.items():
        if name.lower() not in columns:
            listed = ", ".join(names[n] for n in columns.values())
            raise ValueError(f"There is a weight for '{name}', but what is learned is: {listed}")
        factors[columns[name.lower()]] = weight
    return factors


def _of_records(dataset: AtomsDataset, of_types: Mapping[str, float]) -> np.ndarray:
    if not of_types:
        return dataset.array("weights")
    factors = np.array([of_types.get(name, 1.0) for name in dataset.annotations.config_types])
    return dataset.array("weights") * factors[dataset.array("config_type"), None]


def _weighted(portion: Portion, table: np.ndarray, factors: np.ndarray) -> Portion:
    """A record's weight of zero marks a missing label, which must not enter any fit or metric."""
    labels, flat, is_zero = portion.dataset.labels, portion.dataset.flat, table == 0

    def spread(keys: list[str]) -> np.ndarray:
        columns = [labels.keys.index(key) for key in keys for _ in range(labels.widths.get(key, 1))]
        return is_zero[:, columns]

    hidden = {
        "y": spread(labels.columns),
        "atom_y": spread(list(labels.atom_targets)),
        "forces": is_zero[:, -2],
        "stress": is_zero[:, -1],
    }
    present = hidden.keys() & (flat.of_atoms | flat.of_structures).keys()
    weighted = portion.with_arrays({"weights": table * factors})
    return weighted.hiding({key: hidden[key] for key in present})
