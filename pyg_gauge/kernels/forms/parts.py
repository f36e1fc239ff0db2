"""The parts that forms are made of. ``docs/architecture.md`` has a glossary."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate
from typing import NamedTuple, Self


class Index(StrEnum):
    """Which row of an operand an edge reads."""

    SENDER = "sender"
    RECEIVER = "receiver"
    EDGE = "edge"
    LOOKUP = "lookup"  # the row that the edge names: a spline knot, or a kind of edge
    SPECIES = "species"  # the row that the receiver names, such as its element
    SHARED = "shared"  # the only row

    def __init__(self, value: str) -> None:
        self.is_node = value in ("sender", "receiver")
        self.is_looked_up = value in ("lookup", "species")
        self.is_table = self.is_looked_up or value == "shared"

    def __repr__(self) -> str:
        return f"Index({self.value!r})"


# In the order of the rows of an edge_index. An "end" is a position in this pair.
ENDS = Index.SENDER, Index.RECEIVER


@dataclass(frozen=True)
class Segment:
    """A stretch of a row that holds ``channels`` fields of ``dim`` components.

    It is stored as ``[channels, dim]`` if ``interleaved`` (e3nn's layout), else as
    ``[dim, channels]``. With a ``basis``, the form sees ``basis @ field``.
    """

    channels: int
    dim: int = 1
    interleaved: bool = True
    basis: tuple[tuple[float, ...], ...] | None = None

    @property
    def width(self) -> int:
        return self.channels * self.dim

    @property
    def channel_stride(self) -> int:
        return self.dim if self.interleaved else 1

    @property
    def component_stride(self) -> int:
        return 1 if self.interleaved else self.channels

    @property
    def is_plain(self) -> bool:
        """Whether each component is a run of channels that can be read where it lies."""
        return self.basis is None and (not self.interleaved or 1 in (self.channels, self.dim))


@dataclass(frozen=True)
class Operand:
    """One tensor of a form. Only node operands may have segments that are not plain.

    Args:
        name: For error messages.
        index: Which of its rows an edge reads.
        segments: The layout of a row.
        scalar: It has one channel, which all channels of a path share.
        span: The number of consecutive rows of a lookup table that the segments cover.
        polynomial: A term may hold it any number of times, or not at all. A form is linear in
            every other operand.
    """

    name: str
    index: Index
    segments: tuple[Segment, ...]
    scalar: bool = False
    span: int = 1
    polynomial: bool = False
    offsets: tuple[int, ...] = field(init=False, repr=False, compare=False)
    width: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Plain attributes, since torch.compile cannot trace a cached property.
        offsets = tuple(accumulate((segment.width for segment in self.segments), initial=0))
        object.__setattr__(self, "offsets", offsets)
        object.__setattr__(self, "width", offsets[-1] // max(self.span, 1))

    @classmethod
    def scalars(cls, name: str, index: Index, count: int, polynomial: bool = False) -> Self:
        return cls(name, index, (Segment(1, count),), scalar=True, polynomial=polynomial)

    @property
    def is_plain(self) -> bool:
        return all(segment.is_plain for segment in self.segments)

    def start(self, slot: "Slot") -> int:
        """Where a slot's first channel lies in a row."""
        stride = self.segments[slot.segment].component_stride
        return self.offsets[slot.segment] + slot.component * stride


class Slot(NamedTuple):
    """One component of one segment of one operand, over all of its channels."""

    operand: int
    segment: int
    component: int


class Term(NamedTuple):
    """``coefficient`` times the product of ``slots``."""

    coefficient: float
    slots: tuple[Slot, ...]


Polynomial = tuple[Term, ...]


def monomial(*slots: Slot) -> Polynomial:
    return (Term(1.0, slots),)


def split_sign(polynomial: Polynomial) -> tuple[int, Polynomial]:
    """Return a sign and a polynomial that is the same for ``p`` and ``-p``."""
    terms = sorted(polynomial, key=lambda term: term.slots)
    sign = 1 if terms[0].coefficient > 0 else -1
    # Equal coefficients that were computed in different ways differ in their last bits.
    return sign, tuple(Term(float(f"{sign * c:.15g}"), slots) for c, slots in terms)


class Path(NamedTuple):
    """A product of ``factors``, summed over ``channels``.

    Each linear operand of the form is in exactly one factor, once in each of its terms.

    Args:
        channels: The number of channels of each of its slots that is not a scalar.
        factors: Polynomials.
        guard: A scalar that is zero only where the path is, so that a back end may skip it there.
        mask: A polynomial in polynomial operands. Channels where it is zero or negative are left
            out, which makes a ReLU.
    """

    channels: int
    factors: tuple[Polynomial, ...]
    guard: Slot | None = None
    mask: Polynomial | None = None

    def slots(self) -> Iterator[Slot]:
        return (slot for factor in self.factors for term in factor for slot in term.slots)


class Block(NamedTuple):
    """A dense weight matrix, which the form multiplies by ``scale``."""

    rows: int
    columns: int
    scale: float


def block_offsets(blocks: tuple[Block, ...]) -> list[int]:
    """Where each block starts in the flat weight, and where the last one ends."""
    return list(accumulate((block.rows * block.columns for block in blocks), initial=0))


def weight_operand(blocks: tuple[Block, ...], index: Index = Index.SHARED) -> Operand:
    return Operand("weight", index, (Segment(block_offsets(blocks)[-1]),))


class Link(NamedTuple):
    """``sign * slots[0] @ block @ slots[1]``, where ``sign`` is 1 or -1."""

    block: int
    slots: tuple[Slot, Slot]
    sign: int = 1


class Coupling(NamedTuple):
    """``scalars * slots[0] @ block @ slots[1]``; ``guard`` is as in :class:`Path`."""

    block: int
    slots: tuple[Slot, Slot]
    scalars: Polynomial
    guard: Slot | None = None
