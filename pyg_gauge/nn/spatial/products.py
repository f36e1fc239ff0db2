"""The one builder of tensor products: from instructions and sources of weights to a form."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from torch import Tensor
from torch.nn.functional import pad

from ...groups.spatial import coupling
from ...kernels import Block, EdgeProduct, Index, Link, Mixing, Operand, Path, Segment, Slot, Term
from ...kernels.forms import Polynomial, monomial

SPLINE_SPAN = 4  # the knots that a cubic B-spline reads at any one point
_FIRST, _OUT, _SECOND = range(3)


class Instruction(NamedTuple):
    """Couple a segment of each input into one of the output, channel by channel."""

    first: int
    second: int
    out: int
    coefficients: Tensor  # [first.dim, second.dim, out.dim], with any normalisation included


class Weights(NamedTuple):
    """Where a weight for each channel of each instruction comes from.

    ``index`` says whose row holds them: each edge's, each node's, its species', or a shared one.
    With ``blend``, a weight is a sum over ``terms`` such rows, each times one of the edge's
    scalars of that name. Those scalars are then an operand of their own, before the rows.
    """

    name: str
    index: Index  # type: ignore[assignment]
    blend: str | None = None
    terms: int = 1

    @classmethod
    def spline(cls, name: str) -> Self:
        """A table of coefficients, whose first row for each edge is the call's ``lookup``."""
        return cls(name, Index.LOOKUP, "spline", SPLINE_SPAN)

    @classmethod
    def gate(cls, name: str, edge_dim: int) -> Self:
        """``1 + edge_attr @ matrix``, from the results of :func:`gate_operands`."""
        return cls(name, Index.SHARED, "edge_attr", 1 + edge_dim)


def gate_operands(edge_attr: Tensor, matrix: Tensor) -> list[Tensor]:
    return [pad(edge_attr, (1, 0), value=1.0), pad(matrix, (0, 0, 1, 0), value=1.0).flatten()]


def harmonics_operand(dims: Iterable[int]) -> Operand:
    """Scalars on each edge, in segments of these sizes."""
    return Operand("harmonics", Index.EDGE, tuple(Segment(1, dim) for dim in dims), scalar=True)


def scaled_coupling(source: int, harmonic: int, target: int) -> Tensor:
    """For these degrees, such that an output component has the variance of an input component."""
    return coupling(source, harmonic, target) * math.sqrt(2 * target + 1)


def tensor_product(
    first: Operand,
    out: Operand,
    second: Operand,
    instructions: Sequence[Instruction],
    weights: Sequence[Weights] = (),
) -> EdgeProduct:
    """The form's operands are the three given, and then those of each source of ``weights``.

    The second input may be scalar, as harmonics are. The weights of all sources multiply.
    """
    channels = [first.segments[each.first].channels for each in instructions]
    operands, factors = [first, out, second], [[_coupling(each)] for each in instructions]
    for source in weights:
        weight_of = _add_source(operands, source, channels)
        for own, weight in zip(factors, weight_of, strict=True):
            own.append(weight)
    paths = (
        Path(count, tuple(own)) for count, own in zip(channels, factors, strict=True) if own[0]
    )
    return EdgeProduct(tuple(operands), tuple(paths))


def separate_sums(
    first: Operand, instructions: Sequence[Instruction]
) -> tuple[Operand, list[Instruction]]:
    """An output with a segment for each instruction, and the instructions that write there."""
    layout = tuple(
        Segment(first.segments[each.first].channels, each.coefficients.size(2), interleaved=False)
        for each in instructions
    )
    rerouted = [each._replace(out=n) for n, each in enumerate(instructions)]
    return Operand("sums", Index.RECEIVER, layout), rerouted


def mixing_of_sums(
    sums: Operand, out: tuple[Segment, ...], targets: Sequence[Sequence[int]], scale: float = 1.0
) -> Mixing:
    """A dense block from each segment of ``sums`` to each of its ``targets`` in ``out``."""
    blocks: list[Block] = []
    links = []
    for n, (segment, reached) in enumerate(zip(sums.segments, targets, strict=True)):
        for target in reached:
            slots = [(Slot(0, n, m), Slot(1, target, m)) for m in range(segment.dim)]
            links += [Link(len(blocks), pair) for pair in slots]
            blocks.append(Block(segment.channels, out[target].channels, scale))
    return Mixing.between(sums.segments, out, tuple(blocks), tuple(links))


def _coupling(instruction: Instruction) -> Polynomial:
    first, second, out, table = instruction
    values, places = table[table != 0].tolist(), table.nonzero().tolist()
    return tuple(
        Term(value, (Slot(_FIRST, first, i), Slot(_SECOND, second, j), Slot(_OUT, out, k)))
        for value, (i, j, k) in zip(values, places, strict=True)
    )


def _add_source(operands: list[Operand], source: Weights, channels: list[int]) -> list[Polynomial]:
    """Append a source's operands, and return the weight of each instruction."""
    row, scalars = tuple(map(Segment, channels)), len(operands)
    if source.blend is not None:
        operands.append(Operand.scalars(source.blend, Index.EDGE, source.terms))
    table, span = len(operands), source.terms if source.index is Index.LOOKUP else 1
    operands.append(Operand(source.name, source.index, row * source.terms, span=span))
    if source.blend is None:
        return [monomial(Slot(table, n, 0)) for n in range(len(row))]
    return [
        tuple(
            Term(1.0, (Slot(scalars, 0, k), Slot(table, k * len(row) + n, 0)))
            for k in range(source.terms)
        )
        for n in range(len(row))
    ]
