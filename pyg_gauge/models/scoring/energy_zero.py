"""Telling a model's errors from a zero of energy that it does not share with the labels."""

from typing import NamedTuple

import numpy as np

from ...elements import symbol
from .report import rms

# In eV for each atom: below the first a shift passes for bias, and no fit is as bad as the second.
_LEAST_SHIFT, _ABSURD_ERROR = 0.02, 1.0
_MOST_LEFT = 0.5  # of the error, after a shift that explains it
_ELEMENTS_NAMED = 8


class Shift(NamedTuple):
    remark: str
    of_structures: np.ndarray | None  # in eV for each atom, unless there are too few to fit


def find_shift(structures: list[np.ndarray], errors: np.ndarray) -> Shift | None:
    """From the structures' atomic numbers, and their predicted minus labelled energy per atom."""
    if not len(errors) or (size := rms(errors)) < _LEAST_SHIFT:
        return None
    elements = np.unique(np.concatenate(structures))
    counts = np.array([(z[:, None] == elements).sum(axis=0) for z in structures])
    sizes = counts.sum(axis=1)
    # On total energies, so that a few lone atoms do not decide it.
    constants, _, rank, _ = np.linalg.lstsq(counts, errors * sizes, rcond=None)
    shifts = counts @ constants / sizes
    start = f"The energies are off by {size:.4g} eV an atom"
    if len(errors) <= 2 * rank:
        guess = "The labels may have another zero or unit than the model"
        remark = f"{start}. {guess}, but they are too few to fit a shift."
        return Shift(remark, None) if size > _ABSURD_ERROR else None
    if rms(errors - shifts) > _MOST_LEFT * size:
        return None
    named = ""
    if rank == len(elements) <= _ELEMENTS_NAMED:
        pairs = zip(map(symbol, elements), -constants, strict=True)
        named = " (" + ", ".join(f"{name} {value:+.4g}" for name, value in pairs) + " eV)"
    return Shift(
        f"{start}, mostly by a constant for each element{named}. The labels seem to have another "
        "zero of energy than the model, as another code or functional has. The shifted energy "
        "adds those constants, which were fitted on this very file. Forces and stress do not "
        "depend on them. If those are far off too, check the labels' unit.",
        shifts,
    )
