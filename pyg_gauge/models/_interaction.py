"""One layer of ``MoleculeNet``."""

import torch
from torch import Tensor

from .. import nn
from ..groups import FieldType, field_type
from ..groups._e3nn import o3
from ..nn.base.dense import Dense

_BOND_LENGTH = 1.5  # Å


def inner_type(irreps: o3.Irreps) -> FieldType:
    """Between layers, features stay in the kernels' own layout."""
    return field_type(irreps).by_component()


def perceptron(inputs: int, hidden: int, outputs: int) -> torch.nn.Sequential:
    return torch.nn.Sequential(Dense(inputs, hidden), torch.nn.SiLU(), Dense(hidden, outputs))


class Interaction(torch.nn.Module):
    def __init__(
        self,
        irreps_in: o3.Irreps,
        irreps_out: o3.Irreps,
        lmax: int,
        cutoff: float,
        block: str,
        radial_features: int | None,
    ) -> None:
        super().__init__()
        rich, source, target = block != "basic", inner_type(irreps_in), inner_type(irreps_out)
        self.mix = nn.Linear(source, source, bias=False) if rich and irreps_in.lmax else None
        bond_length = min(_BOND_LENGTH, cutoff) if rich else None
        self.conv = nn.TensorProductConv(
            source,
            target,
            lmax,
            cutoff,
            bond_length=bond_length,
            radial_features=radial_features,
            radial_gain=0.3 if block == "smooth" else 1.0,
        )
        # Runs are in order of degree, so the narrower of two types is the start of the wider.
        self.growth = irreps_out.dim - irreps_in.dim
        self.values = nn.Linear(target, target, bias=False)
        self.product = nn.FieldProduct(target)
        self.coupling = nn.FieldCoupling(target) if rich and irreps_out.lmax > 1 else None
        self.width, self.fields = irreps_out[0].mul, irreps_out.num_irreps
        weights = self.fields + (0 if self.coupling is None else self.coupling.num_weights)
        self.gates = perceptron(self.width + self.fields, self.width, weights)
        self.norm = nn.LayerNorm(target) if block == "rich" else None

    def forward(self, x: Tensor, edge_index: Tensor, terms: nn.EdgeTerms) -> Tensor:
        skip = torch.nn.functional.pad(x, (0, self.growth)) if self.growth else x
        x = skip + self.conv(x if self.mix is None else self.mix(x), edge_index, terms)
        values = self.values(x)
        invariants = self.product.dot(values, x)
        gates = self.gates(torch.cat([x[:, : self.width], invariants], dim=1))
        if self.coupling is not None:
            gates, weights = gates.split([self.fields, self.coupling.num_weights], dim=1)
            x = x + self.coupling(values, x, weights)
        x = x + self.product.scale(values, gates)
        return x if self.norm is None else self.norm(x)
