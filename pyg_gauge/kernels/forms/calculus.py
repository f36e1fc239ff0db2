"""The arithmetic of a path's derivatives, written once for every back end."""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

from .parts import Operand, Path, Polynomial, Slot, Term, monomial, split_sign


class Arithmetic(NamedTuple):
    """How a back end makes its values: LLVM vectors, lines of Triton or torch tensors.

    The values themselves support ``+``, ``*`` and negation.
    """

    read: Callable[[Slot], Any]  # a slot's channels
    weigh: Callable[[Polynomial], Any]  # a polynomial in scalar slots, the same for all channels
    masked: Callable[[Any, Any], Any]  # the first value, with zero where the second is <= 0


def total(values: Iterable[Any]) -> Any:
    return reduce(operator.add, values)


def product(values: Iterable[Any]) -> Any:
    return reduce(operator.mul, values)


@lru_cache(4096)
def _partials(factor: Polynomial, operand: int) -> dict[Slot, Polynomial]:
    """The derivative of a polynomial by each slot that it holds of one operand."""
    found: dict[Slot, dict[tuple[Slot, ...], float]] = defaultdict(lambda: defaultdict(float))
    for coefficient, slots in factor:
        for n, slot in enumerate(slots):
            if slot.operand == operand:
                found[slot][tuple(sorted(slots[:n] + slots[n + 1 :]))] += coefficient
    return {
        slot: tuple(Term(c, rest) for rest, c in terms.items()) for slot, terms in found.items()
    }


def differentiate(
    path: Path, operands: tuple[Operand, ...], wanted: Collection[int], arithmetic: Arithmetic
) -> Iterator[tuple[Slot, Iterable[Any]]]:
    """Yield slots of the ``wanted`` operands, each with addends of the path's derivative by it.

    A slot comes once for each factor that holds it. The derivative by a scalar slot is not yet
    summed over channels. Values are made only as they are asked for, which keeps few alive.
    """
    read = cache(arithmetic.read)

    @cache
    def product_of(slots: tuple[Slot, ...]) -> Any:
        return product_of(slots[:-1]) * read(slots[-1]) if slots[1:] else read(slots[0])

    def addends(polynomial: Polynomial) -> Iterator[Any]:
        """Terms that differ only in their scalars are weighed together."""
        weights: dict[tuple[Slot, ...], list[Term]] = defaultdict(list)
        for coefficient, slots in polynomial:
            scalars = tuple(slot for slot in slots if operands[slot.operand].scalar)
            vectors = tuple(slot for slot in slots if not operands[slot.operand].scalar)
            weights[vectors].append(Term(coefficient, scalars))
        for vectors, terms in weights.items():
            sign, weight = split_sign(tuple(terms))
            if not vectors:
                value = arithmetic.weigh(weight)
            elif weight == monomial():
                value = product_of(vectors)
            else:
                value = arithmetic.weigh(weight) * product_of(vectors)
            yield value if sign > 0 else -value

    @cache
    def evaluate(polynomial: Polynomial) -> Any:
        return total(addends(polynomial))

    @cache
    def value_of(position: int) -> Any:
        factor = path.factors[position]
        vectors = [s.operand for s in factor[0].slots if not operands[s.operand].scalar]
        linear = [i for i in vectors if not operands[i].polynomial]
        if len(vectors) < 2 or not linear:
            return evaluate(factor)
        # Euler's identity, by an operand whose partials are needed anyway if there is one.
        pivot = min(linear, key=lambda i: (i not in wanted, len(_partials(factor, i))))
        return total(read(slot) * evaluate(rest) for slot, rest in _partials(factor, pivot).items())

    for position, factor in enumerate(path.factors):
        partials = [each for i in wanted for each in _partials(factor, i).items()]
        others = [n for n in range(len(path.factors)) if n != position]
        rest = product(map(value_of, others)) if partials and others else None
        for slot, partial in partials:
            terms: Iterable[Any]
            if rest is None:
                terms = addends(partial)
            else:
                terms = [rest if partial == monomial() else rest * evaluate(partial)]
            if path.mask is not None:
                terms = [arithmetic.masked(total(terms), evaluate(path.mask))]
            yield slot, terms
