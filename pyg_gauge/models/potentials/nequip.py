"""NequIP's architecture, which is also that of SevenNet and of Nequix."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ... import nn
from ...groups import FieldType, field_type
from ...groups._e3nn import o3
from ...groups.spatial import coupling
from ...nn.base.scalar_bias import ScalarBias
from ...nn.spatial.radial_network import polynomial_envelope, xplor_envelope
from .activations import ACTIVATIONS, GatedActivation, RootMeanSquareNorm
from .base import Exchange, Potential

# With this, the forces of published models are as close to their own as float32 allows.
_TABLE_TOLERANCE = 3e-5
# A rough function reaches the tolerance only at short distances. A gentle one would reach it at
# every bond length, which adds up in the forces.
_FEWEST_INTERVALS = 384


class NequIP(Potential):
    """The potential of Batzner et al. (arXiv 2101.03164), with the options of its descendants.

    :func:`load_model` builds it from the files of SevenNet, Nequix and NequIP.

    Args:
        elements: The atomic numbers that it accepts.
        cutoff: The range of one layer in Å.
        lmax: The highest degree of the harmonics.
        width: The number of scalars that embed an element.
        bessels: The number of functions that the radial networks read.
        envelope: ``["polynomial", power]`` or ``["xplor", start]``.
        layers: The options of each :class:`Layer`.
        readout: The ``hidden`` widths, the ``gains`` and the ``act`` of the last perceptron.
        solid_harmonics: Whether those of degree l are multiplied by the distance to the power l.
        pair_cutoffs: Whether each pair of elements has a shorter cutoff of its own.
        repulsion: Add :class:`~pyg_gauge.nn.ZBL`, with a polynomial envelope of this power.
        lone_energies: See :meth:`set_lone_energies`.

    Attributes:
        scale: The size of the learned energy of each of the ``elements``.
        stretch: The ``cutoff`` over that of each receiving and sending element, or ``None``.
    """

    scale: Tensor
    stretch: Tensor | None

    def __init__(
        self,
        elements: Sequence[int],
        cutoff: float,
        lmax: int,
        width: int,
        bessels: int,
        envelope: Sequence[Any],
        layers: Sequence[dict[str, Any]],
        readout: dict[str, Any],
        solid_harmonics: bool = False,
        pair_cutoffs: bool = False,
        repulsion: float | None = None,
        lone_energies: dict[str, float] | None = None,
    ) -> None:
        super().__init__(elements, cutoff)
        self.config = {
            "elements": self.elements,
            "cutoff": cutoff,
            "lmax": lmax,
            "width": width,
            "bessels": bessels,
            "envelope": list(envelope),
            "layers": list(layers),
            "readout": readout,
            "solid_harmonics": solid_harmonics,
            "pair_cutoffs": pair_cutoffs,
            "repulsion": repulsion,
        }
        self.set_lone_energies(lone_energies)
        count, fields = len(self.elements), _fields(f"{width}x0e")
        self.basis = BesselBasis(bessels, cutoff, *envelope)
        self.table = nn.RadialTable(cutoff, lmax, self.basis.kinks)
        self.embedding = torch.nn.Embedding(count, width)
        self.layers: Any = torch.nn.ModuleList()
        for options in layers:
            layer = Layer(fields, count, lmax, bessels, solid_harmonics, **options)
            self.layers.append(layer)
            fields = layer.gate.out_fields
        if str(fields) != f"{fields.dim}x0e":
            raise ValueError(f"The last layer must give even scalars alone, not {fields}")
        self.readout = _perceptron(fields.dim, 1, **readout)
        self.zbl, self.zbl_power = None if repulsion is None else nn.ZBL(), repulsion
        self.register_buffer("scale", torch.ones(count))
        self.register_buffer("stretch", torch.ones(count, count) if pair_cutoffs else None)

    def refine_tables(self) -> float:
        functions = [partial(layer.radial_at, self.basis) for layer in self.layers]
        return self.table.refine(functions, _TABLE_TOLERANCE, _FEWEST_INTERVALS)

    def atom_energies(
        self, z: Tensor, edge_index: Tensor, vectors: Tensor, exchange: Exchange | None = None
    ) -> Tensor:
        species = self.species.index_select(0, z)
        vectors = stretched = vectors.to(self.scale.dtype)
        if self.stretch is not None:
            ends = species.index_select(0, edge_index.flatten()).view(2, -1)
            pair = ends[1] * len(self.elements) + ends[0]
            stretched = vectors * self.stretch.view(-1, 1).index_select(0, pair)
        terms = self.table.locate(stretched)

        x = self.embedding(species)
        for n, layer in enumerate(self.layers):
            coefficients = layer.coefficients(self.table, self.basis)
            x = layer(x, species, edge_index, terms, coefficients, exchange if n else None)
        energies = self.readout(x)[:, 0] * self.scale.index_select(0, species)

        if self.zbl is not None and self.zbl_power is not None:
            envelope = polynomial_envelope(stretched.norm(dim=1) / self.cutoff, self.zbl_power)
            energies = energies + self.zbl(z, edge_index, vectors.norm(dim=1), envelope)
        return self._with_references(energies.double(), z, edge_index, vectors)


class BesselBasis(torch.nn.Module):
    """``sin(f r) / r`` for learned frequencies, faded out at the cutoff."""

    def __init__(self, count: int, cutoff: float, envelope: str, parameter: float) -> None:
        super().__init__()
        if envelope not in ("polynomial", "xplor"):
            raise ValueError(f"The envelope must be 'polynomial' or 'xplor', got {envelope!r}")
        self.cutoff, self.envelope, self.parameter = cutoff, envelope, parameter
        self.kinks = (parameter,) if envelope == "xplor" else ()
        frequencies = torch.arange(1, count + 1, dtype=torch.float64) * math.pi / cutoff
        self.frequencies = torch.nn.Parameter(frequencies.to(torch.get_default_dtype()))

    def forward(self, r: Tensor) -> Tensor:
        if self.envelope == "xplor":
            envelope = xplor_envelope(r, self.parameter, self.cutoff)
        else:
            envelope = polynomial_envelope(r / self.cutoff, self.parameter)
        waves = torch.sin(r[:, None] * self.frequencies.to(r.dtype))
        return waves * (2 / self.cutoff * envelope / r)[:, None]


class Layer(torch.nn.Module):
    """Mix channels, convolve, mix again, add a linear map of the input, and gate.

    Args:
        fields: The type of the input. The next four are the model's.
        inner: The type before the gate.
        out: The type after it.
        paths: An input run, a harmonic's degree, an irrep of ``inner``, and a sign by which the
            file's coupling coefficients differ from ours. They are in the radial network's order.
        radial: The ``hidden`` widths, the ``gains`` and the ``act`` of that network.
        acts: See :class:`GatedActivation`.
        gain: The factor of the sum over neighbours.
        sender_gains: Whether the senders' elements have constant factors too.
        skip: The weights of the input's map: ``"shared"``, ``"elements"``, or ``None``.
        bias: Add constants to the scalars of both mixings.
        norm: Normalise before the gate.
        residual: Add the input after the gate.
    """

    sender_gains: Tensor | None
    degrees: Tensor | None

    def __init__(
        self,
        fields: FieldType,
        elements: int,
        lmax: int,
        bessels: int,
        solid_harmonics: bool,
        inner: str,
        out: str,
        paths: Sequence[Sequence[Any]],
        radial: dict[str, Any],
        acts: dict[str, Any],
        gain: float,
        sender_gains: bool = False,
        skip: str | None = None,
        bias: bool = False,
        norm: bool = False,
        residual: bool = False,
    ) -> None:
        super().__init__()
        instructions, runs, degrees = [], [], []
        for n, (source, degree, irrep, sign) in enumerate(paths):
            (channels, field), result = fields.runs[source], o3.Irrep(irrep)
            symbols = coupling(field.dim // 2, degree, result.l) * (sign * math.sqrt(result.dim))
            instructions.append((source, degree, n, symbols))
            runs.append(f"{channels}x{result}")
            degrees += [degree] * channels
        sums, before_gate = _fields("+".join(runs)), _fields(inner)

        self.before = nn.ElementLinear(fields, fields)
        self.before_bias = ScalarBias.where_possible(fields, bias)
        self.conv = nn.TabulatedConv(fields, sums, instructions, lmax)
        self.radial = _perceptron(bessels, self.conv.num_functions, **radial)
        self.after = nn.ElementLinear(sums, before_gate, gain=gain)
        self.after_bias = ScalarBias.where_possible(before_gate, bias)
        rows = {"shared": None, "elements": elements}
        self.skip = None if skip is None else nn.ElementLinear(fields, before_gate, rows[skip])
        self.norm = RootMeanSquareNorm(before_gate) if norm else None
        self.gate, self.residual = GatedActivation(before_gate, _fields(out), acts), residual
        self.register_buffer("sender_gains", torch.ones(elements, 1) if sender_gains else None)
        powers = torch.tensor(degrees) if solid_harmonics else None
        self.register_buffer("degrees", powers, persistent=False)

    def radial_at(self, basis: BesselBasis, r: Tensor) -> Tensor:
        functions = self.radial(basis(r))
        return functions if self.degrees is None else functions * r[:, None] ** self.degrees

    def coefficients(self, table: nn.RadialTable, basis: BesselBasis) -> Tensor:
        if self.degrees is None:
            return self.radial.tabulate(table, basis)
        return table(partial(self.radial_at, basis))

    def forward(
        self,
        x: Tensor,
        species: Tensor,
        edge_index: Tensor,
        terms: nn.EdgeTerms,
        coefficients: Tensor,
        exchange: Exchange | None,
    ) -> Tensor:
        sent = self.before(x)
        if self.before_bias is not None:
            sent = self.before_bias.add_to(sent)
        if self.sender_gains is not None:
            sent = sent * self.sender_gains.index_select(0, species)
        if exchange is not None:
            sent = exchange(sent)
        y = self.after(self.conv(sent, edge_index, terms, coefficients))
        if self.after_bias is not None:
            y = self.after_bias.add_to(y)
        if self.skip is not None:
            y = y + self.skip(x, species)
        y = self.gate(y if self.norm is None else self.norm(y))
        return x + y if self.residual else y


def _fields(irreps: str) -> FieldType:
    return field_type(irreps, "O3").by_component()


def _perceptron(
    inputs: int, outputs: int, hidden: Sequence[int], gains: Sequence[float], act: str
) -> nn.RadialNetwork:
    return nn.RadialNetwork([inputs, *hidden, outputs], gains, ACTIVATIONS[act])
