"""MACE (arXiv 2206.07697), as mace-torch computes it."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from ... import nn
from ..._expect import expect
from ..._private import is_traced
from ...groups import FieldType, field_type
from ...groups._e3nn import o3
from ...groups.spatial import coupling
from ...nn.base.constant import Constant
from ...nn.spatial.radial_network import polynomial_envelope
from ...nn.spatial.radial_table import RadialFunction
from .base import Exchange, Potential
from .mace_radial import RadialBasis

# For the slopes of the tables. Finer ones would only add float32's rounding.
_TOLERANCE = 3e-5
# A network that no table follows so well is rough closer in than any bond, where it had no data.
_TOLERANCE_IF_ROUGH = 1e-3


class MACE(Potential):
    """Sums of messages, and polynomials in those sums, with an energy read from each layer.

    :func:`load_model` makes one from a file of mace-torch. ``docs/mace.md`` has the options.

    Args:
        elements: Atomic numbers, rising.
        cutoff: The range of one layer in Å.
        lmax: The highest degree of the harmonics.
        basis: The arguments of the radial basis.
        layers: The arguments of each layer.
        repulsion: The arguments of the repulsion of nuclei, if there is one.
        scale: Multiplies everything but the reference energies.
        lone_energies: See :meth:`set_lone_energies`.
    """

    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float,
        lmax: int,
        basis: dict[str, Any],
        layers: Sequence[dict[str, Any]],
        repulsion: dict[str, Any] | None = None,
        scale: float = 1.0,
        lone_energies: dict[str, float] | None = None,
    ) -> None:
        super().__init__(elements, cutoff)
        self.config = {
            "elements": self.elements,
            "cutoff": cutoff,
            "lmax": lmax,
            "basis": basis,
            "layers": list(layers),
            "repulsion": repulsion,
            "scale": scale,
        }
        self.set_lone_energies(lone_energies)
        count, self.scale = len(self.elements), scale
        self.basis, self.table = RadialBasis(cutoff, **basis), nn.RadialTable(cutoff, lmax)
        self.layers: Any = torch.nn.ModuleList(_Layer(count, lmax, **each) for each in layers)
        width = field_type(layers[0]["fields"][0]).dim
        self.embedding = torch.nn.Parameter(torch.randn(count, width))
        self.repulsion = None if repulsion is None else _Repulsion(cutoff, **repulsion)

    def atom_energies(
        self,
        z: Tensor,
        edge_index: Tensor,
        vectors: Tensor,
        exchange: Exchange | None = None,
        pairs: Tensor | None = None,
    ) -> Tensor:
        """As in :class:`Potential`. With :meth:`element_pairs` as ``pairs``, it reads no value."""
        species, vectors = self.species.index_select(0, z), vectors.to(self.embedding.dtype)
        table_of_edge = None
        if self.basis.transform is not None:
            pairs, table_of_edge = self._choose_tables(species, edge_index, pairs)
        terms, basis = self.table.locate(vectors, table_of_edge), partial(self.basis, pairs=pairs)
        x, parts = self.embedding.index_select(0, species), []
        for number, layer in enumerate(self.layers):
            tables = layer.tabulate(self.table, basis)
            x = layer(x, species, edge_index, terms, tables, exchange if number else None)
            if layer.readout is not None:
                parts.append(layer.readout(x)[:, 0])
        if self.repulsion is not None:
            parts.append(self.repulsion(z, species, edge_index, vectors))
        learned = self.scale * sum(parts[1:], parts[0]).double()
        return self._with_references(learned, z, edge_index, vectors)

    def prepare(self, data: Data) -> Data:
        data = super().prepare(data)
        data["element_pairs"] = self.element_pairs(data.z.long(), data.batch)
        return data

    def _energies_of_atoms(self, data: Data) -> Tensor:
        return self.atom_energies(data.z.long(), *self.edges(data), None, data.get("element_pairs"))

    def element_pairs(self, z: Tensor, batch: Tensor | None = None) -> Tensor | None:
        if self.basis.transform is None:
            return None
        batch = torch.zeros_like(z) if batch is None else batch
        present = torch.zeros(len(z) and int(batch.max()) + 1, len(self.elements))
        present[batch.cpu(), self.species.cpu()[z.cpu()]] = 1
        return self.basis.kinds.cpu()[present.T @ present > 0].unique().to(z.device)

    def _choose_tables(
        self, species: Tensor, edge_index: Tensor, pairs: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The kinds of pair to tabulate, and which of those tables each edge reads."""
        sender, receiver = (species.index_select(0, end) for end in edge_index)
        of_edges, kinds = sender * len(self.elements) + receiver, self.basis.kinds.flatten()
        if pairs is None or (species.is_cpu and not is_traced()):
            with_itself = species[:1] * (len(self.elements) + 1)  # even a lone atom needs a table
            pairs = kinds[torch.cat([of_edges, with_itself])].unique()
        places = torch.full_like(kinds, -1)
        places[pairs] = torch.arange(len(pairs), device=pairs.device)
        table_of_edge = places.index_select(0, kinds).index_select(0, of_edges)
        expect(table_of_edge >= 0, "The elements have changed since model.prepare. Call it again")
        return pairs, table_of_edge

    def refine_tables(self) -> float:
        networks = [layer.radial for layer in self.layers]
        networks += [layer.density.of_edge for layer in self.layers if layer.density is not None]

        def sample(network: RadialFunction, pair: Tensor | None, r: Tensor) -> Tensor:
            return network(self.basis(r, pair))

        pairs = self.basis.typical_pairs()
        functions = [partial(sample, *each) for each in product(networks, pairs)]
        try:
            return self.table.refine(functions, _TOLERANCE)
        except ValueError:
            return self.table.refine(functions, _TOLERANCE_IF_ROUGH)


class _Layer(torch.nn.Module):
    """One of MACE's interaction blocks, with the product block and the read-out that follow it.

    Args:
        elements: How many there are.
        lmax: The highest degree of the harmonics.
        fields: The types of the input, of what is sent, of its sums over edges, of those after
            mixing, and of the output.
        paths: For each coupling on an edge: a run that is sent, the degree of a harmonic, a run of
            the sums, and a factor.
        radial: The arguments of the radial network.
        density: Those of a network whose sum over edges divides the messages.
        neighbors: A constant that divides the messages.
        skip: Where weights for each element act: from the ``"input"`` to the output, or on the
            ``"messages"``.
        correlation: The degree of the polynomial.
        shared_product: All elements have the same polynomial.
        readout: The arguments of the layer's share of the energy, if it has one.
    """

    def __init__(
        self,
        elements: int,
        lmax: int,
        fields: Sequence[str],
        paths: Sequence[tuple[int, int, int, float]],
        radial: dict[str, Any],
        density: dict[str, Any] | None,
        neighbors: float,
        skip: str,
        correlation: int,
        shared_product: bool,
        readout: dict[str, Any] | None,
    ) -> None:
        super().__init__()
        inputs, sent, sums, messages, outputs = (field_type(f).by_component() for f in fields)
        sent_degrees, sum_degrees = (o3.Irreps(str(each)) for each in (sent, sums))
        instructions = [
            (a, degree, b, factor * coupling(sent_degrees[a].ir.l, degree, sum_degrees[b].ir.l))
            for a, degree, b, factor in paths
        ]
        self.up = nn.ElementLinear(inputs, sent)
        self.radial = nn.RadialNetwork(**radial)
        self.conv = nn.TabulatedConv(sent, sums, instructions, lmax)
        self.down = nn.ElementLinear(sums, messages, gain=1 / neighbors)
        self.density: Any = None if density is None else _Density(lmax, **density)
        self.is_residual = {"input": True, "messages": False}[skip]
        ends = (inputs, outputs) if self.is_residual else (messages, messages)
        self.skip = nn.ElementLinear(*ends, elements, gain=elements**-0.5)
        sets = 1 if shared_product else elements
        self.product = nn.SymmetricContraction(messages, outputs, correlation, sets)
        self.mix = nn.ElementLinear(outputs, outputs)
        self.readout = None if readout is None else _Readout(outputs, **readout)

    def forward(
        self,
        x: Tensor,
        species: Tensor,
        edge_index: Tensor,
        terms: nn.EdgeTerms,
        tables: Sequence[Tensor],
        exchange: Exchange | None,
    ) -> Tensor:
        sent = self.up(x) if exchange is None else exchange(self.up(x))
        messages = self.down(self.conv(sent, edge_index, terms, tables[0]))
        if self.density is not None:
            messages = self.density(messages, edge_index, terms, tables[1])
        if not self.is_residual:
            messages = self.skip(messages, species)
        out = self.mix(self.product(messages, species if self.product.num_species > 1 else None))
        return out + self.skip(x, species) if self.is_residual else out

    def tabulate(self, table: nn.RadialTable, basis: RadialFunction) -> list[Tensor]:
        """The splines of the convolution, and those of the density if there is one."""
        tables = [self.radial.tabulate(table, basis)]
        if self.density is not None:
            tables.append(table(lambda r: self.density.of_edge(basis(r))).to(tables[0].dtype))
        return tables


class _Density(torch.nn.Module):
    """Divides messages by one more than a learned, smooth count of the neighbours."""

    def __init__(self, lmax: int, **network: Any) -> None:
        super().__init__()
        self.network = nn.RadialNetwork(**network)
        self.count = nn.TabulatedConv("0e", "0e", [(0, 0, 0, torch.ones(1, 1, 1))], lmax)

    def of_edge(self, features: Tensor) -> Tensor:
        return torch.tanh(self.network(features) ** 2)

    def forward(
        self, messages: Tensor, edge_index: Tensor, terms: nn.EdgeTerms, table: Tensor
    ) -> Tensor:
        density = self.count(messages.new_ones(len(messages), 1), edge_index, terms, table)
        return messages * (density + 1).reciprocal()


class _Readout(torch.nn.Module):
    """A linear map to one number, or with ``hidden`` units a perceptron with SiLU."""

    def __init__(self, fields: FieldType, hidden: int = 0, gain: float = 1.0) -> None:
        super().__init__()
        self.hidden = nn.ElementLinear(fields, hidden) if hidden else None
        self.last = nn.ElementLinear(hidden or fields, 1, gain=gain)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(x if self.hidden is None else torch.nn.functional.silu(self.hidden(x)))


class _Repulsion(torch.nn.Module):
    """ZBL, faded out at the sum of two atoms' covalent ``radii``."""

    def __init__(self, cutoff: float, radii: Sequence[float], power: float, **zbl: Any) -> None:
        super().__init__()
        self.cutoff, self.power, self.zbl = cutoff, power, nn.ZBL(**zbl)
        self.radii = Constant(torch.tensor(radii, dtype=torch.float64))

    def forward(self, z: Tensor, species: Tensor, edge_index: Tensor, vectors: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(vectors, dim=1)
        radii = self.radii.value.index_select(0, species)
        reach = radii.index_select(0, edge_index[0]) + radii.index_select(0, edge_index[1])
        envelope = polynomial_envelope(lengths / reach, self.power) * (lengths < self.cutoff)
        return self.zbl(z, edge_index, lengths, envelope)
