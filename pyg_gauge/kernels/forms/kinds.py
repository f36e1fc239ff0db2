"""The three kinds of form."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

from . import validation
from .factoring import factored_sums
from .parts import (
    ENDS,
    Block,
    Coupling,
    Index,
    Link,
    Operand,
    Path,
    Polynomial,
    Segment,
    Slot,
    Term,
    split_sign,
    weight_operand,
)

# The operands of a Mixing. A MixedProduct has its sender on the left and its receiver on the right.
LEFT, RIGHT, WEIGHT = range(3)

FORMS: dict[str, "Form"] = {}


class Work(NamedTuple):
    """Rough numbers of multiply-adds."""

    per_edge: int
    per_node: int


@dataclass(eq=False)
class Form:
    """A form is checked when it is made, and never edited.

    Attributes:
        key: Names it in op calls and in the kernel cache.
        indices: The index of each operand.
        needs_graph: Whether it runs over the edges of an ``edge_index``. If not, it runs over rows
            that have nothing to do with each other: all of them nodes, or all of them edges.
        looks_up: Whether it needs a ``lookup`` or ``species``.
    """

    operands: tuple[Operand, ...]

    def __post_init__(self) -> None:
        key = hashlib.sha256(repr(self).encode()).hexdigest()[:32]
        if key not in FORMS:
            validation.check_operands(self.operands)
            self._validate()
        self.indices = indices = tuple(operand.index for operand in self.operands)
        on_edges = Index.EDGE in indices or Index.LOOKUP in indices
        self.needs_graph = Index.SENDER in indices or (Index.RECEIVER in indices and on_edges)
        self.looks_up = any(index.is_looked_up for index in indices)
        self.key = key
        FORMS.setdefault(key, self)

    def __setattr__(self, name: str, value: Any) -> None:
        if "key" in vars(self):
            raise AttributeError("A form cannot be edited: make a new one")
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        FORMS.setdefault(self.key, self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def _validate(self) -> None:
        raise TypeError("Make an EdgeProduct, a Mixing or a MixedProduct")

    @cached_property
    def work(self) -> Work:
        raise NotImplementedError

    def reads(self, operand: int, wanted: tuple[int, ...]) -> bool:
        """Whether the derivatives by ``wanted`` depend on this operand's values."""
        return wanted != (operand,) or self.operands[operand].polynomial


@dataclass(eq=False)
class EdgeProduct(Form):
    """The sum of ``paths`` over all edges, or over all rows if it needs no graph."""

    paths: tuple[Path, ...]

    def _validate(self) -> None:
        validation.check_paths(self.operands, self.paths)

    @cached_property
    def work(self) -> Work:
        terms = sum(path.channels * sum(map(len, path.factors)) for path in self.paths)
        node_widths = sum(operand.width for operand in self.operands if operand.index.is_node)
        return Work(terms, 4 * node_widths)

    @cached_property
    def on_node_rows(self) -> "EdgeProduct":
        """A form of edges alone as one of nodes alone, which is all that back ends know."""
        renamed = {Index.EDGE: Index.RECEIVER, Index.LOOKUP: Index.SPECIES}
        operands = (replace(o, index=renamed.get(o.index, o.index)) for o in self.operands)
        return EdgeProduct(tuple(operands), self.paths)


@cache
def directional_derivative(form: EdgeProduct, operand: int) -> EdgeProduct:
    """The derivative by a polynomial operand, in a direction that is a new, last operand."""
    direction = len(form.operands)

    def differentiated(factor: Polynomial) -> Polynomial:
        terms: dict[tuple[Slot, ...], float] = defaultdict(float)
        for coefficient, slots in factor:
            for n, slot in enumerate(slots):
                if slot.operand == operand:
                    others = sorted(slots[:n] + slots[n + 1 :])
                    terms[*others, slot._replace(operand=direction)] += coefficient
        return tuple(Term(coefficient, slots) for slots, coefficient in terms.items())

    paths = [
        path._replace(factors=(*path.factors[:n], derivative, *path.factors[n + 1 :]))
        for path in form.paths
        for n, factor in enumerate(path.factors)
        if (derivative := differentiated(factor))
    ]
    linear = replace(form.operands[operand], polynomial=False)
    return EdgeProduct((*form.operands, linear), tuple(paths))


@dataclass(eq=False)
class Mixing(Form):
    """The sum of ``links`` over all rows. The operands are left, right and the flat weight."""

    blocks: tuple[Block, ...]
    links: tuple[Link, ...]

    def _validate(self) -> None:
        validation.check_links(self.operands, self.blocks, self.links)

    @cached_property
    def work(self) -> Work:
        blocks = [self.blocks[link.block] for link in self.links]
        return Work(0, sum(block.rows * block.columns for block in blocks))

    @classmethod
    def between(
        cls,
        left: tuple[Segment, ...],
        right: tuple[Segment, ...],
        blocks: tuple[Block, ...],
        links: tuple[Link, ...],
        weights: Index = Index.SHARED,
    ) -> Self:
        """With ``weights=Index.SPECIES``, each row looks up its own flat weight."""
        sides = Operand("x", Index.RECEIVER, left), Operand("out", Index.RECEIVER, right)
        return cls((*sides, weight_operand(blocks, weights)), blocks, links)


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

    def _validate(self) -> None:
        validation.check_couplings(self.operands, self.blocks, self.couplings)

    @property
    def weight(self) -> int:
        """The position of the flat weight among the operands."""
        return len(self.operands) - 1

    @cached_property
    def stages(self) -> tuple[Stages, ...]:
        """For each end, the form as sums at that end, which are mixed once for each node."""
        return tuple(self._factorize(end) for end in range(len(ENDS)))

    @cached_property
    def work(self) -> Work:
        product, mixing = self.stages[RIGHT]
        return Work(product.work.per_edge, mixing.work.per_node)

    def _factorize(self, owner: int) -> Stages:
        other = 1 - owner
        feeds: dict[tuple[int, Slot, int, Slot | None], list[Term]] = defaultdict(list)
        for block, slots, scalars, guard in self.couplings:
            feeds[block, slots[owner], slots[other].segment, guard] += [
                Term(c, (slots[other], *rest)) for c, rest in scalars
            ]

        # Sums that agree up to sign, as the parts of a complex product do, are taken once.
        sums: dict[int, dict[Polynomial, Slot]] = defaultdict(dict)
        guarded: dict[tuple[int, Slot | None], dict[Slot, Polynomial]] = defaultdict(dict)
        links = []
        for (block, own, segment, guard), feed in feeds.items():
            sign, polynomial = split_sign(tuple(feed))
            known = sums[segment]
            if polynomial not in known:
                slot = known[polynomial] = Slot(owner, segment, len(known))
                guarded[segment, guard][slot] = polynomial
            total = known[polynomial]._replace(operand=other)
            links.append(Link(block, (total, own) if owner == RIGHT else (own, total), sign))

        channels = [segment.channels for segment in self.operands[other].segments]
        segments = tuple(Segment(n, len(sums[i]), False) for i, n in enumerate(channels))
        operands = list(self.operands[: self.weight])
        operands[owner] = replace(operands[owner], name="sums", segments=segments)
        paths = tuple(
            Path(channels[segment], factors, guard)
            for (segment, guard), polynomials in guarded.items()
            for factors in factored_sums(polynomials)
        )
        own_segments = self.operands[owner].segments
        left, right = (segments, own_segments) if owner == RIGHT else (own_segments, segments)
        return Stages(
            EdgeProduct(tuple(operands), paths),
            Mixing.between(left, right, self.blocks, tuple(links)),
        )
