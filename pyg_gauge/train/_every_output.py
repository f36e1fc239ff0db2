"""One training pass for labels of atoms, labels of structures, forces and stress."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..models import ForceField, MoleculeNet


class Outputs(NamedTuple):
    energy: Tensor  # all outputs for whole structures, under the name that ForceField gives them
    forces: Tensor | None
    stress: Tensor | None
    of_atoms: dict[str, Tensor]


class EveryOutput(torch.nn.Module):
    def __init__(self, model: MoleculeNet, forces: bool, stress: bool) -> None:
        super().__init__()
        self.model, self.differentiates, self.stress = model, forces or stress, stress

    def forward(self, data: Data) -> Outputs:
        of_atoms: dict[str, Tensor] = {}

        def of_structures(data: Data) -> Tensor:
            outputs, others = self.model.all_outputs(data)
            of_atoms.update(others)
            return outputs

        if not self.differentiates:
            return Outputs(of_structures(data), None, None, of_atoms)
        energetics = ForceField(of_structures, self.stress).train(self.training)(data)
        return Outputs(energetics.energy, energetics.forces, energetics.stress, of_atoms)
