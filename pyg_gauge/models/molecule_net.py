import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from e3nn import o3
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from .. import nn
from ..elements import MAX_ATOMIC_NUMBER, symbol
from ..geometry import edge_vectors, find_neighbors

READOUTS = ("sum", "mean", "dipole", "extent")


class MoleculeNet(torch.nn.Module):
    """An E(3)-invariant property of molecules or crystals, from ``z`` and ``pos``.

    Each layer is a :class:`~pyg_gauge.nn.TensorProductConv` and an update of each atom after
    PaiNN (arXiv 2102.03150). The model builds its own edges, so it ignores ``edge_index``.

    Args:
        elements: The atomic numbers that it accepts.
        irreps: The hidden type: one run for each degree, with the parity of the harmonics.
        layers: The number of convolutions.
        cutoff: Their range in Å.
        readout: ``"sum"`` or ``"mean"`` of atomic terms; ``"dipole"``, the length of the dipole of
            atomic charges and dipoles; or ``"extent"``, the second moment of atomic charges.

    Attributes:
        reference: Each element's constant term, by atomic number. It stays in float64.
        scale: The size of the learned atomic terms.
    """

    reference: Tensor
    scale: Tensor
    species: Tensor

    def __init__(
        self,
        elements: Sequence[int] = (1, 6, 7, 8, 9),
        irreps: str = "48x0e+16x1o+16x2e",
        layers: int = 4,
        cutoff: float = 5.0,
        readout: str = "sum",
    ) -> None:
        super().__init__()
        hidden = o3.Irreps(irreps)
        if [run.ir for run in hidden] != [(n, (-1) ** n) for n in range(len(hidden))] or layers < 1:
            raise ValueError("Expected 'irreps' of the form 'ax0e+bx1o+cx2e...', and layers >= 1")
        if readout not in READOUTS:
            raise ValueError(f"'readout' must be one of {READOUTS}, got {readout!r}")
        self.elements, self.cutoff, self.readout = sorted(set(map(int, elements))), cutoff, readout
        self.config: dict[str, Any] = {
            "elements": self.elements,
            "irreps": str(hidden),
            "layers": layers,
            "cutoff": cutoff,
            "readout": readout,
        }
        scalars, width = hidden[:1], hidden[0].mul
        last = o3.Irreps([run for run in hidden if run.ir.l <= (readout == "dipole")])
        types = [scalars, *[hidden] * (layers - 1), last]

        species = torch.full((MAX_ATOMIC_NUMBER + 1,), -1)
        species[self.elements] = torch.arange(len(self.elements))
        self.register_buffer("species", species, persistent=False)
        self.register_buffer("reference", torch.zeros(MAX_ATOMIC_NUMBER + 1, dtype=torch.float64))
        self.register_buffer("scale", torch.ones((), dtype=torch.float64))
        self.embedding = torch.nn.Embedding(len(self.elements), width)
        self.layers = torch.nn.ModuleList(
            _Interaction(types[n], types[n + 1], hidden.lmax, cutoff) for n in range(layers)
        )
        self.head = _perceptron(width, width, 1)
        self.dipoles = nn.VectorReadout(last, None) if readout == "dipole" and last.lmax else None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        exact = self.reference, self.scale
        super()._apply(fn, recurse)
        # .float() must not round them.
        self.reference, self.scale = (each.to(self.reference.device) for each in exact)
        return self

    def prepare(self, data: Data) -> Data:
        """Check the atoms and find their neighbours, in a shallow copy of ``data``.

        ``forward`` does this itself. Doing it first, on the CPU, keeps a GPU from waiting. The
        result holds for these positions only.
        """
        self._check_elements(data.z, data.pos)
        cell, pbc = getattr(data, "cell", None), getattr(data, "pbc", None)
        data = copy.copy(data)
        data.neighbor_index, data.neighbor_shift = find_neighbors(
            data.pos, self.cutoff, data.batch, cell, pbc
        )
        return data

    def forward(self, data: Data) -> Tensor:
        """Return one float64 value for each graph of a ``Data`` or ``Batch``."""
        data = data if hasattr(data, "neighbor_index") else self.prepare(data)
        z, batch, edge_index = data.z.long(), data.batch, data.neighbor_index
        shift, cell = getattr(data, "neighbor_shift", None), getattr(data, "cell", None)
        vectors = edge_vectors(data.pos, edge_index, shift, cell, batch)
        x = self.embedding(self.species[z])
        terms = self.layers[0].conv.edge_basis(vectors.to(x.dtype))  # type: ignore[operator, union-attr]
        for layer in self.layers:
            x = layer(x, edge_index, terms)

        graphs = 1 if batch is None else getattr(data, "num_graphs", None)
        batch = torch.zeros_like(z) if batch is None else batch
        atomic = self.head(x[:, : self.embedding.embedding_dim])[:, 0].double() * self.scale
        atomic = atomic + self.reference[z]
        if self.readout in ("sum", "mean"):
            return scatter(atomic, batch, 0, graphs, self.readout)

        def centered(values: Tensor, weights: Tensor) -> Tensor:
            means = scatter(values * weights, batch, 0, graphs) / scatter(
                weights, batch, 0, graphs
            ).clamp(min=1)
            return values - means[batch]

        offsets = centered(data.pos.double(), z[:, None].double())
        if self.readout == "extent":
            second_moments = (
                (z + atomic / 10) * offsets.square().sum(dim=1) * _BOHRS_PER_ANGSTROM**2
            )
            return scatter(second_moments + atomic, batch, 0, graphs)
        dipoles = centered(atomic, torch.ones_like(atomic))[:, None] * offsets
        if self.dipoles is not None:
            dipoles = dipoles + self.dipoles(x) * self.scale
        return (scatter(dipoles, batch, 0, graphs).square().sum(dim=1) + 1e-18).sqrt()

    def _check_elements(self, z: Tensor, pos: Tensor) -> None:
        if z.shape != pos.shape[:1]:
            raise ValueError(f"Expected 'z' of shape [{len(pos)}], got {list(z.shape)}")
        if unknown := sorted(set(z.tolist()).difference(self.elements)):
            names, known = (", ".join(map(symbol, each)) for each in (unknown, self.elements))
            raise ValueError(f"Unknown element {names}: this model only knows {known}")


_BOHRS_PER_ANGSTROM = 1 / 0.529177210544


def _perceptron(inputs: int, hidden: int, outputs: int) -> torch.nn.Module:
    return torch.nn.Sequential(
        torch.nn.Linear(inputs, hidden), torch.nn.SiLU(), torch.nn.Linear(hidden, outputs)
    )


class _Interaction(torch.nn.Module):
    def __init__(
        self, irreps_in: o3.Irreps, irreps_out: o3.Irreps, lmax: int, cutoff: float
    ) -> None:
        super().__init__()
        self.conv = nn.TensorProductConv(irreps_in, irreps_out, lmax, cutoff)
        # Runs are in order of degree, so the narrower of two types is the start of the wider.
        self.growth = irreps_out.dim - irreps_in.dim
        self.values = nn.Linear(irreps_out, irreps_out, bias=False)
        self.product = nn.FieldProduct(irreps_out)
        self.width, fields = irreps_out[0].mul, irreps_out.num_irreps
        self.gates = _perceptron(self.width + fields, self.width, fields)

    def forward(self, x: Tensor, edge_index: Tensor, terms: nn.EdgeTerms) -> Tensor:
        skip = torch.nn.functional.pad(x, (0, self.growth)) if self.growth else x
        x = skip + self.conv(x, edge_index, terms)
        values = self.values(x)
        invariants = self.product.dot(values, x)
        gates = self.gates(torch.cat([x[:, : self.width], invariants], dim=1))
        return x + self.product.scale(values, gates)
