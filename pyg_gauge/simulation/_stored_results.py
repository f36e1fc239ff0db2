from typing import Any

from ase.calculators.singlepoint import SinglePointCalculator

from ..models.evaluator import Evaluation, needs_energy


class StoredResults(SinglePointCalculator):
    """A potential's results for one structure, which may be more or fewer than ASE's names.

    Attributes:
        refusal: Why there is no energy, if there is none.
    """

    def __init__(self, atoms: Any, evaluation: Evaluation) -> None:
        super().__init__(atoms)
        self.results, self.refusal = evaluation.results(atoms), evaluation.refusal

    def get_property(self, name: str, atoms: Any = None, allow_calculation: bool = True) -> Any:
        if self.refusal and allow_calculation and needs_energy(name):
            raise ValueError(self.refusal)
        return super().get_property(name, atoms, allow_calculation)
