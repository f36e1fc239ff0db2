"""Whether a label is better read out as a sum over the atoms or as their mean."""

from ..models.atomistic import AtomisticModel
from ._portions import Portions
from .references import fit_constants


def choose_pooling(portions: Portions, column: int) -> str:
    learned = portions.learned
    counter = AtomisticModel(learned.survey.elements, 1.0)
    extensive, intensive = (
        fit_constants(counter, ((b, b.y[:, column]) for b in learned.batches()), scaling)
        for scaling in (1, 0)
    )
    return "mean" if intensive.spread < 0.999 * extensive.spread else "sum"
