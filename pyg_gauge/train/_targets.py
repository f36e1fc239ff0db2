"""Which outputs of the model stand for each of a user's labels."""

from collections.abc import Sequence

from ..datasets import AtomsDataset
from ..models._readouts import READOUTS
from ._objective import Target
from ._pooling import compare_poolings
from ._portions import Portions

_ALIASES = {"extensive": "sum", "intensive": "mean"}


def choose_readouts(portions: Portions, choice: str | Sequence[str] | None) -> list[str]:
    """One for each column of the labels."""
    labels, survey = portions.learned.dataset.labels, portions.learned.survey
    shaped = {3: "vector", 9: "tensor"}.get(labels.width) if not labels.columns[1:] else None
    if not choice:
        return [shaped or _default_readout(portions, key) for key in labels.columns]
    named = [_ALIASES.get(name, name) for name in ([choice] if isinstance(choice, str) else choice)]
    if len(named) == 1 < len(labels.columns):  # an energy beside other labels stays a sum
        named = ["sum" if key == labels.energy else named[0] for key in labels.columns]
    if len(named) != len(labels.columns) or not set(named) <= set(READOUTS):
        raise ValueError(
            f"Give one read-out, or one for each of {', '.join(labels.columns)}, out of "
            f"{', '.join(READOUTS)}"
        )
    if (shaped or {"vector", "tensor"} & set(named)) and named != [shaped]:
        raise ValueError("The read-outs 'vector' and 'tensor' are for labels of 3 and 9 numbers")
    if survey.force_size and named[0] != "sum":
        raise ValueError("An energy with forces must be read out as a sum")
    return named


def readouts_of_columns(targets: list[Target], readout: str | list[str]) -> list[str]:
    """From a network's ``readout``, which has one for each class."""
    outputs = [readout] if isinstance(readout, str) else readout
    return [outputs[target.outputs.start] for target in targets]


def _default_readout(portions: Portions, key: str) -> str:
    labels = portions.learned.dataset.labels
    if key == labels.energy:
        return "sum"
    if key in labels.classes:
        return "attention"
    if (errors := compare_poolings(portions.whole, labels.columns.index(key))) is None:
        return "sum"
    portions.remarks.append(
        f"'{key}' is read out as a {errors.best}: a quick model validates with an error of "
        f"{errors.sum:.3g} as a sum, and of {errors.mean:.3g} as a mean. --readout overrides this."
    )
    return errors.best


def lay_out(train: AtomsDataset, readouts: list[str]) -> tuple[list[Target], list[str]]:
    """The targets, and the read-out of each of the model's outputs."""
    labels, targets = train.labels, []
    outputs: list[str] = []
    for key, name in zip(labels.columns, readouts, strict=True):
        classes = labels.classes.get(key)
        if classes is not None and not 2 <= len(classes) <= max(len(train) // 2, 2):
            raise ValueError(
                f"'{key}' has {len(classes)} classes among {len(train)} structures. "
                "Classification needs two or more, with several structures in each."
            )
        start = len(outputs)
        outputs += [name] * len(classes or [key])
        place = slice(start, len(outputs) if labels.columns[1:] or classes else labels.width)
        targets.append(
            Target(key, place, classes, key == labels.energy, READOUTS[name].scaling == 1)
        )
    return targets, outputs


def lay_out_atoms(train: AtomsDataset) -> list[Target]:
    """The labels of each atom, with their columns of ``atom_y``."""
    targets, start = [], 0
    for key, width in train.labels.atom_targets.items():
        if width not in (1, 3):
            raise ValueError(f"'{key}' has {width} numbers for each atom. Only 1 or 3 are learned.")
        targets.append(Target(key, slice(start, start := start + width)))
    return targets
