"""One layer of ``MoleculeNet``."""

from typing import NamedTuple

import torch
from torch import Tensor

from .. import nn
from ..groups import FieldType, field_type
from ..groups._e3nn import o3
from ..nn.base.dense import Dense


class LayerOptions(NamedTuple):
    """The arguments of ``MoleculeNet`` that shape each of its layers."""

    bond_length: float | None
    radial_gain: float
    pair_rank: int
    mix_first: bool
    couple_fields: bool
    norm_eps: float | None


# The models of release 0.3.0 store one of these names in place of the options.
STORED_BLOCKS = {
    "basic": LayerOptions(None, 1.0, 0, mix_first=False, couple_fields=False, norm_eps=None),
    "rich": LayerOptions(1.5, 1.0, 0, mix_first=True, couple_fields=True, norm_eps=1e-5),
    "smooth": LayerOptions(1.5, 0.3, 0, mix_first=True, couple_fields=True, norm_eps=None),
}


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
        elements: int,
        radial_features: int | None,
        options: LayerOptions,
    ) -> None:
        super().__init__()
        source, target = inner_type(irreps_in), inner_type(irreps_out)
        mixes = options.mix_first and irreps_in.lmax > 0
        self.mix = nn.Linear(source, source, bias=False) if mixes else None
        self.conv = nn.TensorProductConv(
            source,
            target,
            lmax,
            cutoff,
            bond_length=options.bond_length and min(options.bond_length, cutoff),
            radial_features=radial_features,
            radial_gain=options.radial_gain,
            elements=elements if options.pair_rank else None,
            pair_rank=options.pair_rank or 1,
        )
        # Runs are in order of degree, so the narrower of two types is the start of the wider.
        self.growth = irreps_out.dim - irreps_in.dim
        self.values = nn.Linear(target, target, bias=False)
        self.product = nn.FieldProduct(target)
        couples = options.couple_fields and irreps_out.lmax > 1
        self.coupling = nn.FieldCoupling(target) if couples else None
        self.width, self.fields = irreps_out[0].mul, irreps_out.num_irreps
        weights = self.fields + (0 if self.coupling is None else self.coupling.num_weights)
        self.gates = perceptron(self.width + self.fields, self.width, weights)
        self.norm = None
        if options.norm_eps is not None:
            self.norm = nn.LayerNorm(target, eps=options.norm_eps)
            # Features of unit size keep it at first.
            torch.nn.init.constant_(self.norm.weight, (1 + options.norm_eps) ** 0.5)

    def forward(
        self, x: Tensor, edge_index: Tensor, terms: nn.EdgeTerms, species: Tensor
    ) -> Tensor:
        skip = torch.nn.functional.pad(x, (0, self.growth)) if self.growth else x
        sent = x if self.mix is None else self.mix(x)
        x = skip + self.conv(
            sent, edge_index, terms, species=species if self.conv.elements else None
        )
        values = self.values(x)
        invariants = self.product.dot(values, x)
        gates = self.gates(torch.cat([x[:, : self.width], invariants], dim=1))
        if self.coupling is not None:
            gates, weights = gates.split([self.fields, self.coupling.num_weights], dim=1)
            x = x + self.coupling(values, x, weights)
        x = x + self.product.scale(values, gates)
        return x if self.norm is None else self.norm(x)
