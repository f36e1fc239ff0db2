import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from .. import nn
from ..groups._e3nn import o3
from ._atom_heads import AtomHeads
from ._exact import ExactBuffers
from ._interaction import STORED_BLOCKS, Interaction, LayerOptions, inner_type, perceptron
from ._lone_atoms import LoneAtoms, by_symbol
from ._readouts import READOUTS, Atoms
from ._repulsion import Repulsion
from ._states import States, structure_sizes
from .atomistic import AtomisticModel, Edges, Exchange


class _Graphs(NamedTuple):
    z: Tensor
    edges: Edges
    batch: Any  # [N]; None only where nothing needs it
    size: int | None  # the number of graphs
    states: Any  # [N], each atom's place among the model's states, if it has any


class MoleculeNet(AtomisticModel, ExactBuffers):
    """Properties of molecules or crystals, from ``z`` and ``pos``.

    Each layer is a :class:`~pyg_gauge.nn.TensorProductConv` and an update of each atom after
    PaiNN (arXiv 2102.03150). The model builds its own edges, so it ignores ``edge_index``.

    Args:
        elements: The atomic numbers that it accepts.
        irreps: The hidden type: one run for each degree, with the parity of the harmonics.
        layers: The number of convolutions.
        cutoff: Their range in Å.
        readout: How atoms add up to the output; the manual lists the choices. A list of those that
            give one number each makes the output ``[graphs, len(readout)]``.
        block: What models of release 0.3.0 store in place of the options from ``repulsion`` on.
            It overrides them.
        chiral: Keep only SE(3) symmetry, so that mirror images can differ.
        radial_features: See :class:`~pyg_gauge.nn.TensorProductConv`.
        states: The total charges and spins that it tells apart and accepts, such as
            ``[{"charge": 0, "spin": 1}, {"charge": 1, "spin": 2}]``.
        lone_energies: By element, the exact first output of a neutral atom without neighbours.
        atom_targets: The keys of :meth:`atom_outputs`, each with 1 for a number or 3 for a polar
            vector. With these, the list of read-outs may be empty.
        repulsion: Treat the first output as an energy in eV, which rises without bound as atoms
            approach. It is on if that output is a sum; turn it off for any other property.
        bond_length: See :class:`~pyg_gauge.nn.TensorProductConv`.
        radial_gain: The same.
        pair_rank: The same. With 0 the radial functions do not depend on the elements.
        mix_first: Mix the channels by a linear map before each convolution.
        couple_fields: Multiply each atom's features by themselves in a
            :class:`~pyg_gauge.nn.FieldCoupling`, which raises the body order.
        norm_eps: That of a :class:`~pyg_gauge.nn.LayerNorm` after each layer, or ``None`` for no
            norm. A large one leaves small features alone, and still bounds the large ones.

    Attributes:
        reference: Each element's constant term, by atomic number. It stays in float64.
        scale: The size of the learned atomic terms. Both have a last dimension for a list.
        offsets: With ``states``, the constant that each adds to each output.
    """

    reference: Tensor
    scale: Tensor
    offsets: Tensor
    exact = "reference", "scale", "offsets"

    def __init__(
        self,
        elements: Sequence[int] = (1, 6, 7, 8, 9),
        irreps: str = "48x0e+16x1o+16x2e",
        layers: int = 4,
        cutoff: float = 5.0,
        readout: str | Sequence[str] = "sum",
        block: str | None = None,
        chiral: bool = False,
        radial_features: int | None = None,
        states: Sequence[Mapping[str, int]] = (),
        lone_energies: Mapping[Any, float] | None = None,
        atom_targets: Mapping[str, int] | None = None,
        repulsion: bool | None = None,
        bond_length: float | None = 1.5,
        radial_gain: float = 1.0,
        pair_rank: int = 0,
        mix_first: bool = True,
        couple_fields: bool = True,
        norm_eps: float | None = 4.0,
    ) -> None:
        super().__init__(elements, cutoff)
        hidden = o3.Irreps(irreps)
        if [run.ir for run in hidden] != [(n, (-1) ** n) for n in range(len(hidden))] or layers < 1:
            raise ValueError("Expected 'irreps' of the form 'ax0e+bx1o+cx2e...', and layers >= 1")
        self.readout = readout if isinstance(readout, str) else list(readout)
        self.readouts = [readout] if isinstance(readout, str) else list(readout)
        columns = () if isinstance(readout, str) else (len(readout),)
        if self.readouts or not atom_targets:
            _check_readouts(self.readouts, bool(columns))
        self.config = {
            "elements": self.elements,
            "irreps": str(hidden),
            "layers": layers,
            "cutoff": cutoff,
            "readout": self.readout,
            "chiral": chiral,
            "radial_features": radial_features,
        }
        if block is None:
            options = LayerOptions(
                bond_length, radial_gain, pair_rank, mix_first, couple_fields, norm_eps
            )
            repulsion = self.readouts[:1] == ["sum"] if repulsion is None else repulsion
            self.config |= options._asdict() | {"repulsion": repulsion}
        elif block in STORED_BLOCKS:
            options, repulsion, self.config["block"] = STORED_BLOCKS[block], False, block
        else:
            raise ValueError(f"'block' must be one of {', '.join(STORED_BLOCKS)}, got {block!r}")
        if (repulsion or lone_energies) and self.readouts[:1] != ["sum"]:
            raise ValueError("'repulsion' and 'lone_energies' need a first read-out that is a sum")
        scalars, width = hidden[:1], hidden[0].mul
        has_vectors = 3 in (atom_targets or {}).values()
        degree = max(chiral, has_vectors, *(READOUTS[name].degree for name in self.readouts))
        last = o3.Irreps([run for run in hidden if run.ir.l <= degree])
        types = [scalars, *[hidden] * (layers - 1), last]
        last = inner_type(last)

        self.register_buffer(
            "reference", torch.zeros(len(self.species), *columns, dtype=torch.float64)
        )
        self.register_buffer("scale", torch.ones(columns, dtype=torch.float64))
        self.embedding = torch.nn.Embedding(len(self.elements), width)
        self.layers = torch.nn.ModuleList(
            Interaction(*ends, hidden.lmax, cutoff, len(self.elements), radial_features, options)
            for ends in itertools.pairwise(types)
        )
        numbers = 1 + any(READOUTS[name].needs_second for name in self.readouts)
        self.head: Any = perceptron(width, width, numbers * len(self.readouts)) if readout else None
        polar = len(last.runs) > 1 and {"dipole", "vector", "multipole_extent"}.intersection(
            self.readouts
        )
        self.dipoles = nn.VectorReadout(last, None) if polar else None
        self.tensors = nn.TensorReadout(last, None) if readout == "tensor" else None
        handed = chiral or "pseudoscalar" in self.readouts
        self.twists = nn.PseudoscalarReadout(last, width, None) if handed else None
        self.chiral = chiral

        self.repulsion = Repulsion(cutoff) if repulsion else None
        self.states = States(states, width) if states else None
        self.lone_atoms = LoneAtoms(by_symbol(lone_energies), cutoff) if lone_energies else None
        self.atom_heads = None
        # What is not used stays out of the config, which stored runs are compared by.
        if self.states is not None:
            self.conditions, self.config["states"] = self.states.conditions, list(self.states.known)
            self.register_buffer("offsets", self.scale.new_zeros(len(states), len(self.readouts)))
        if lone_energies:
            self.config["lone_energies"] = by_symbol(lone_energies)
        if atom_targets:
            self.atom_heads = AtomHeads(atom_targets, last, width, len(self.elements))
            self.config["atom_targets"] = dict(atom_targets)

    def check_structure(self, data: Data) -> None:
        super().check_structure(data)
        needs_origin = [name for name in self.readouts if READOUTS[name].needs_origin]
        if needs_origin and "cell" in data and ("pbc" not in data or data.pbc.any()):
            raise ValueError(f"The read-out '{needs_origin[0]}' has no meaning in a periodic cell")

    def forward(self, data: Data) -> Tensor:
        """Return the float64 output for each graph of a ``Data`` or ``Batch``."""
        graphs = self._graphs(data)
        x = self._features(graphs.z, *graphs.edges, states=graphs.states)
        return self._placed(self._read_out(x, graphs, data.pos), data)

    def atom_outputs(self, data: Data) -> dict[str, Tensor]:
        graphs = self._graphs(data)
        x = self._features(graphs.z, *graphs.edges, states=graphs.states)
        return self._of_atoms(x, graphs.z)

    def all_outputs(self, data: Data) -> tuple[Tensor, dict[str, Tensor]]:
        """What ``forward`` and :meth:`atom_outputs` return, from one pass."""
        graphs = self._graphs(data)
        x = self._features(graphs.z, *graphs.edges, states=graphs.states)
        return self._placed(self._read_out(x, graphs, data.pos), data), self._of_atoms(x, graphs.z)

    def atom_energies(
        self,
        z: Tensor,
        edge_index: Tensor,
        vectors: Tensor,
        exchange: Exchange | None = None,
        conditions: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        """The terms of the first output, which must be a sum."""
        if self.readouts[:1] != ["sum"]:
            raise ValueError(f"The read-out '{self.readout}' is no sum over the atoms")
        states = None
        if self.states is not None:
            if conditions is None:
                raise ValueError(f"This model needs the '{self.conditions[0]}' of each structure")
            states = self.states.numbers(conditions)
            batch = torch.zeros_like(z) if batch is None else batch
        numbers, _ = self._head(self._features(z, edge_index, vectors, exchange, states))
        graphs = _Graphs(z, Edges(edge_index, vectors), batch, None, states)
        return self._atom_terms(numbers, graphs, 0)

    def _graphs(self, data: Data) -> _Graphs:
        z, states = data.z.long(), None
        batch = torch.zeros_like(z) if data.batch is None else data.batch
        count = 1 if data.batch is None else getattr(data, "num_graphs", None)
        if self.states is not None:
            states = self.states.numbers(self.conditions_of(data)).index_select(0, batch)
        return _Graphs(z, self.edges(data), batch, count, states)

    def _features(
        self,
        z: Tensor,
        edge_index: Tensor,
        vectors: Tensor,
        exchange: Exchange | None = None,
        states: Tensor | None = None,
    ) -> Tensor:
        species = self.species.index_select(0, z)
        x = self.embedding.weight.index_select(0, species)
        if self.states is not None and states is not None:
            x = x + self.states.features.index_select(0, states)
        vectors = vectors.to(torch.promote_types(x.dtype, torch.float32))
        terms = self.layers[0].conv.edge_basis(vectors)  # type: ignore[operator, union-attr]
        for depth, layer in enumerate(self.layers):
            x = layer(exchange(x) if exchange and depth else x, edge_index, terms, species)
        return x

    def _head(self, x: Tensor) -> tuple[Tensor, Any]:
        """Each atom's numbers, and its pseudoscalars if the model has any."""
        twists: Any = None if self.twists is None else self.twists(x)
        return self.head(self._scalars(x, twists)).double(), twists

    def _scalars(self, x: Tensor, twists: Any) -> Tensor:
        scalars = x[:, : self.embedding.embedding_dim]
        return scalars + twists if self.chiral else scalars

    def _of_atoms(self, x: Tensor, z: Tensor) -> dict[str, Tensor]:
        if self.atom_heads is None:
            return {}
        scalars = self._scalars(x, self.twists(x) if self.chiral and self.twists else None)
        return self.atom_heads(scalars, x, self.species.index_select(0, z))

    def _atom_terms(self, numbers: Tensor, graphs: _Graphs, output: int) -> Tensor:
        """What each atom brings to one output, with all constants."""
        z, scaling = graphs.z, READOUTS[self.readouts[output]].scaling
        reference = self.reference.view(len(self.species), -1)[:, output]
        terms = numbers[:, output] * self.scale.view(-1)[output]
        if self.repulsion is not None and output == 0:
            terms = self.repulsion(terms, z, graphs.edges)
        terms = terms + reference[z]
        if graphs.states is not None and scaling is not None:
            offsets = self.offsets[:, output].index_select(0, graphs.states)
            terms = terms + (offsets / structure_sizes(graphs.batch) if scaling else offsets)
        if self.lone_atoms is None or output > 0:
            return terms
        loneliness = self.lone_atoms.loneliness(z, *graphs.edges)
        if self.states is not None:  # the references are those of neutral atoms
            loneliness = loneliness * self.states.are_neutral(graphs.states)
        return self.lone_atoms(terms, z, loneliness)

    def _read_out(self, x: Tensor, graphs: _Graphs, pos: Tensor) -> Tensor:
        z, _, batch, size, _ = graphs
        if not self.readouts:
            return self.scale.new_zeros(int(batch.max()) + 1 if size is None else size, 0)
        numbers, twists = self._head(x)
        count, scales = len(self.readouts), self.scale.view(-1)
        outputs = []
        for n, name in enumerate(self.readouts):
            rotating = x.new_zeros(1, 1)
            if name == "pseudoscalar" and twists is not None:
                rotating = twists.sum(dim=1) * twists.size(1) ** -0.5
            elif READOUTS[name].degree and (layer := self.tensors or self.dipoles) is not None:
                rotating = layer(x)
            values = self._atom_terms(numbers, graphs, n)
            terms = values, numbers[:, n - count], rotating.double() * scales[n]
            outputs.append(READOUTS[name].pool(Atoms(z, pos, batch, size, *terms)))
        return outputs[0] if isinstance(self.readout, str) else torch.stack(outputs, dim=1)


def _check_readouts(names: list[str], in_list: bool) -> None:
    if not names or not set(names) <= set(READOUTS):
        raise ValueError(f"'readout' must be one of {', '.join(READOUTS)}, got {names}")
    if in_list and {"vector", "tensor"}.intersection(names):
        raise ValueError("A vector or a tensor must be a model's only read-out")
