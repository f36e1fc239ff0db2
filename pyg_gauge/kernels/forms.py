"""What a kernel computes, independent of any back end.

A form is one number that is linear in each of its operands. A layer's output is the derivative of
a form by one operand, the gradients are its derivatives by the others, and so on to every order.
"""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, Self


class Index(StrEnum):
    """Which row of an operand an edge reads."""

    SENDER = "sender"
    RECEIVER = "receiver"
    EDGE = "edge"
    LOOKUP = "lookup"  # the row that the edge names: a spline knot, or a kind of edge
    SHARED = "shared"  # the only row

    def __init__(self, value: str) -> None:
        self.is_node = value in ("sender", "receiver")
        self.is_table = value in ("lookup", "shared")

    def __repr__(self) -> str:
        return f"Index({self.value!r})"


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

    A ``scalar`` operand has one channel, which all channels of a path share. The segments of a
    lookup operand cover ``span`` consecutive rows.
    """

    name: str
    index: Index
    segments: tuple[Segment, ...]
    scalar: bool = False
    span: int = 1
    offsets: tuple[int, ...] = field(init=False, repr=False, compare=False)
    width: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Plain attributes, since torch.compile cannot trace a cached property.
        offsets = tuple(accumulate((segment.width for segment in self.segments), initial=0))
        object.__setattr__(self, "offsets", offsets)
        object.__setattr__(self, "width", offsets[-1] // self.span)

    @classmethod
    def scalars(cls, name: str, index: Index, count: int) -> Self:
        return cls(name, index, (Segment(1, count),), scalar=True)


class Slot(NamedTuple):
    """One component of one segment of one operand, over all of its channels."""

    operand: int
    segment: int
    component: int


class Term(NamedTuple):
    coefficient: float
    slots: tuple[Slot, ...]


Polynomial = tuple[Term, ...]


class Path(NamedTuple):
    """A product of ``factors``, summed over ``channels``.

    Every operand of the form appears in exactly one factor, once in each of its terms. ``guard``
    names a scalar that is zero only where the path is, so that a back end may skip the path there.
    """

    channels: int
    factors: tuple[Polynomial, ...]
    guard: Slot | None = None


def split_sign(polynomial: Polynomial) -> tuple[int, Polynomial]:
    """Return a sign and a polynomial that is the same for ``p`` and ``-p``."""
    terms = sorted(polynomial, key=lambda term: term.slots)
    sign = 1 if terms[0].coefficient > 0 else -1
    # Equal coefficients that were computed in different ways differ in their last bits.
    return sign, tuple(Term(round(sign * c, 15), slots) for c, slots in terms)


FORMS: dict[str, "Form"] = {}


@dataclass(eq=False)
class Form:
    """A form is never edited. Its ``key`` names it in op calls and in the kernel cache."""

    operands: tuple[Operand, ...]

    def __post_init__(self) -> None:
        self.key = hashlib.sha256(repr(self).encode()).hexdigest()[:32]
        FORMS.setdefault(self.key, self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        FORMS.setdefault(self.key, self)

    @cached_property
    def work(self) -> tuple[int, int]:
        """Roughly, the multiply-adds for each edge and for each node."""
        raise NotImplementedError

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


@dataclass(eq=False)
class EdgeProduct(Form):
    """The sum of ``paths`` over all edges.

    If all operands are receivers or shared it needs no graph, and each row is its own edge.
    """

    paths: tuple[Path, ...]

    def __post_init__(self) -> None:
        for path in self.paths:
            found = sorted(slot.operand for factor in path.factors for slot in factor[0].slots)
            if found != list(range(len(self.operands))):
                raise ValueError(f"A path must hold each operand once, but one holds {found}")
        super().__post_init__()

    @cached_property
    def work(self) -> tuple[int, int]:
        terms = sum(path.channels * sum(map(len, path.factors)) for path in self.paths)
        return terms, 4 * sum(operand.width for operand in self.operands if operand.index.is_node)

    @cached_property
    def needs_graph(self) -> bool:
        return any(o.index not in (Index.RECEIVER, Index.SHARED) for o in self.operands)


class Block(NamedTuple):
    """A dense weight matrix, which the form multiplies by ``scale``."""

    rows: int
    columns: int
    scale: float


def block_offsets(blocks: tuple[Block, ...]) -> list[int]:
    """Where each block starts in the flat weight, and where the last one ends."""
    return list(accumulate((block.rows * block.columns for block in blocks), initial=0))


def weight_operand(blocks: tuple[Block, ...]) -> Operand:
    return Operand("weight", Index.SHARED, (Segment(block_offsets(blocks)[-1]),))


class Link(NamedTuple):
    """``sign * slots[0] @ block @ slots[1]``."""

    block: int
    slots: tuple[Slot, Slot]
    sign: int = 1


@dataclass(eq=False)
class Mixing(Form):
    """The sum of ``links`` over all rows. The operands are left, right and the flat weight."""

    blocks: tuple[Block, ...]
    links: tuple[Link, ...]

    @cached_property
    def work(self) -> tuple[int, int]:
        blocks = [self.blocks[link.block] for link in self.links]
        return 0, sum(block.rows * block.columns for block in blocks)

    @classmethod
    def between(
        cls,
        left: tuple[Segment, ...],
        right: tuple[Segment, ...],
        blocks: tuple[Block, ...],
        links: tuple[Link, ...],
    ) -> Self:
        sides = Operand("x", Index.RECEIVER, left), Operand("out", Index.RECEIVER, right)
        return cls((*sides, weight_operand(blocks)), blocks, links)


class Coupling(NamedTuple):
    """``scalars * slots[0] @ block @ slots[1]``; ``guard`` is as in :class:`Path`."""

    block: int
    slots: tuple[Slot, Slot]
    scalars: Polynomial
    guard: Slot | None = None


class Stages(NamedTuple):
    product: EdgeProduct
    mixing: Mixing


@dataclass(eq=False)
class MixedProduct(Form):
    """The sum of ``couplings`` over all edges: a dense product for each edge, in effect.

    The operands are the sender, the receiver, any number of scalars, and the flat weight.
    """

    blocks: tuple[Block, ...]
    couplings: tuple[Coupling, ...]

    @cached_property
    def stages(self) -> tuple[Stages, Stages]:
        """The form as sums at each sender (0) or receiver (1), mixed once for each node."""
        return self._factorize(0), self._factorize(1)

    @cached_property
    def work(self) -> tuple[int, int]:
        product, mixing = self.stages[1]
        return product.work[0], mixing.work[1]

    def _factorize(self, owner: int) -> Stages:
        gathered = 1 - owner
        feeds: dict[tuple[int, Slot, int, Slot | None], list[Term]] = defaultdict(list)
        for block, slots, scalars, guard in self.couplings:
            feeds[block, slots[owner], slots[gathered].segment, guard] += [
                Term(c, (slots[gathered], *rest)) for c, rest in scalars
            ]

        # Sums that agree up to sign, as the parts of a complex product do, are taken once.
        sums: dict[int, dict[Polynomial, Slot]] = defaultdict(dict)
        terms: dict[tuple[int, Slot | None], list[Term]] = defaultdict(list)
        links = []
        for (block, own, segment, guard), feed in feeds.items():
            sign, polynomial = split_sign(tuple(feed))
            known = sums[segment]
            if polynomial not in known:
                slot = known[polynomial] = Slot(owner, segment, len(known))
                terms[segment, guard] += [Term(c, (slot, *rest)) for c, rest in polynomial]
            total = known[polynomial]._replace(operand=gathered)
            links.append(Link(block, (total, own) if owner else (own, total), sign))

        channels = [segment.channels for segment in self.operands[gathered].segments]
        segments = tuple(Segment(n, len(sums[i]), False) for i, n in enumerate(channels))
        operands = list(self.operands[:-1])
        operands[owner] = replace(operands[owner], name="sums", segments=segments)
        paths = tuple(Path(channels[i], (tuple(t),), guard) for (i, guard), t in terms.items())
        own_segments = self.operands[owner].segments
        left, right = (segments, own_segments) if owner else (own_segments, segments)
        return Stages(
            EdgeProduct(tuple(operands), paths),
            Mixing.between(left, right, self.blocks, tuple(links)),
        )
