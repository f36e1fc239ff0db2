from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from .. import nn
from ..groups._e3nn import o3
from ._interaction import Interaction, inner_type, perceptron
from ._readouts import READOUTS, Atoms
from .atomistic import AtomisticModel, Exchange


class MoleculeNet(AtomisticModel):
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
        block: ``"basic"``, or ``"rich"``, which the training commands use. It adds a linear map
            before each convolution, logarithmic radial functions, a
            :class:`~pyg_gauge.nn.FieldCoupling` and a norm. ``"smooth"``, which they use for
            forces, has no norm and gentler radial functions.
        chiral: Keep only SE(3) symmetry, so that mirror images can differ.
        radial_features: See :class:`~pyg_gauge.nn.TensorProductConv`.

    Attributes:
        reference: Each element's constant term, by atomic number. It stays in float64.
        scale: The size of the learned atomic terms. Both have a last dimension for a list.
    """

    reference: Tensor
    scale: Tensor

    def __init__(
        self,
        elements: Sequence[int] = (1, 6, 7, 8, 9),
        irreps: str = "48x0e+16x1o+16x2e",
        layers: int = 4,
        cutoff: float = 5.0,
        readout: str | Sequence[str] = "sum",
        block: str = "basic",
        chiral: bool = False,
        radial_features: int | None = None,
    ) -> None:
        super().__init__(elements, cutoff)
        hidden = o3.Irreps(irreps)
        if [run.ir for run in hidden] != [(n, (-1) ** n) for n in range(len(hidden))] or layers < 1:
            raise ValueError("Expected 'irreps' of the form 'ax0e+bx1o+cx2e...', and layers >= 1")
        if block not in ("basic", "rich", "smooth"):
            raise ValueError(f"'block' must be 'basic', 'rich' or 'smooth', got {block!r}")
        self.readout = readout if isinstance(readout, str) else list(readout)
        self.readouts = [readout] if isinstance(readout, str) else list(readout)
        columns = () if isinstance(readout, str) else (len(readout),)
        _check_readouts(self.readouts, bool(columns))
        self.config = {
            "elements": self.elements,
            "irreps": str(hidden),
            "layers": layers,
            "cutoff": cutoff,
            "readout": self.readout,
            "block": block,
            "chiral": chiral,
            "radial_features": radial_features,
        }
        scalars, width = hidden[:1], hidden[0].mul
        degree = max(chiral, *(READOUTS[name].degree for name in self.readouts))
        last = o3.Irreps([run for run in hidden if run.ir.l <= degree])
        types = [scalars, *[hidden] * (layers - 1), last]
        last = inner_type(last)

        self.register_buffer(
            "reference", torch.zeros(len(self.species), *columns, dtype=torch.float64)
        )
        self.register_buffer("scale", torch.ones(columns, dtype=torch.float64))
        self.embedding = torch.nn.Embedding(len(self.elements), width)
        self.layers = torch.nn.ModuleList(
            Interaction(types[n], types[n + 1], hidden.lmax, cutoff, block, radial_features)
            for n in range(layers)
        )
        numbers = 1 + any(READOUTS[name].needs_second for name in self.readouts)
        self.head = perceptron(width, width, numbers * len(self.readouts))
        polar = len(last.runs) > 1 and {"dipole", "vector", "multipole_extent"}.intersection(
            self.readouts
        )
        self.dipoles = nn.VectorReadout(last, None) if polar else None
        self.tensors = nn.TensorReadout(last, None) if readout == "tensor" else None
        handed = chiral or "pseudoscalar" in self.readouts
        self.twists = nn.PseudoscalarReadout(last, width, None) if handed else None
        self.chiral = chiral

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        exact = self.reference, self.scale
        super()._apply(fn, recurse)
        # .float() must not round them.
        self.reference, self.scale = (each.to(self.reference.device) for each in exact)
        return self

    def check_structure(self, data: Data) -> None:
        super().check_structure(data)
        needs_origin = [name for name in self.readouts if READOUTS[name].needs_origin]
        if needs_origin and "cell" in data and ("pbc" not in data or data.pbc.any()):
            raise ValueError(f"The read-out '{needs_origin[0]}' has no meaning in a periodic cell")

    def forward(self, data: Data) -> Tensor:
        """Return the float64 output for each graph of a ``Data`` or ``Batch``."""
        z, batch = data.z.long(), data.batch
        x = self._features(z, *self.edges(data))
        graphs = 1 if batch is None else getattr(data, "num_graphs", None)
        return self._read_out(
            x, z, data.pos, torch.zeros_like(z) if batch is None else batch, graphs
        )

    def atom_energies(
        self, z: Tensor, edge_index: Tensor, vectors: Tensor, exchange: Exchange | None = None
    ) -> Tensor:
        """The terms of the first output, which must be a sum."""
        if self.readouts[0] != "sum":
            raise ValueError(f"The read-out '{self.readouts[0]}' is no sum over the atoms")
        numbers, _ = self._head(self._features(z, edge_index, vectors, exchange))
        reference = self.reference.view(len(self.species), -1)[:, 0]
        return numbers[:, 0] * self.scale.view(-1)[0] + reference[z]

    def _features(
        self, z: Tensor, edge_index: Tensor, vectors: Tensor, exchange: Exchange | None = None
    ) -> Tensor:
        x = self.embedding.weight.index_select(0, self.species.index_select(0, z))
        vectors = vectors.to(torch.promote_types(x.dtype, torch.float32))
        terms = self.layers[0].conv.edge_basis(vectors)  # type: ignore[operator, union-attr]
        for depth, layer in enumerate(self.layers):
            x = layer(exchange(x) if exchange and depth else x, edge_index, terms)
        return x

    def _head(self, x: Tensor) -> tuple[Tensor, Any]:
        """Each atom's numbers, and its pseudoscalars if the model has any."""
        scalars = x[:, : self.embedding.embedding_dim]
        twists: Any = None if self.twists is None else self.twists(x)
        return self.head(scalars + twists if self.chiral else scalars).double(), twists

    def _read_out(self, x: Tensor, z: Tensor, pos: Tensor, batch: Tensor, graphs: Any) -> Tensor:
        numbers, twists = self._head(x)
        count, scales = len(self.readouts), self.scale.view(-1)
        values = numbers[:, :count] * scales + self.reference[z].view(-1, count)
        outputs = []
        for n, name in enumerate(self.readouts):
            rotating = x.new_zeros(1, 1)
            if name == "pseudoscalar" and twists is not None:
                rotating = twists.sum(dim=1) * twists.size(1) ** -0.5
            elif READOUTS[name].degree and (layer := self.tensors or self.dipoles) is not None:
                rotating = layer(x)
            terms = values[:, n], numbers[:, n - count], rotating.double() * scales[n]
            outputs.append(READOUTS[name].pool(Atoms(z, pos, batch, graphs, *terms)))
        return outputs[0] if isinstance(self.readout, str) else torch.stack(outputs, dim=1)


def _check_readouts(names: list[str], in_list: bool) -> None:
    if not names or not set(names) <= set(READOUTS):
        raise ValueError(f"'readout' must be one of {', '.join(READOUTS)}, got {names}")
    if in_list and {"vector", "tensor"}.intersection(names):
        raise ValueError("A vector or a tensor must be a model's only read-out")
