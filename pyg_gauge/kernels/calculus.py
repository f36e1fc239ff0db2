"""The arithmetic of a path's derivatives, written once for every back end.

A back end supplies values that support ``+``, ``*`` and negation: LLVM vectors, lines of Triton
or torch tensors.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, reduce
from typing import Any

from .forms import Operand, Path, Polynomial, Slot, Term, split_sign


def total(values: Iterable[Any]) -> Any:
    return reduce(operator.add, values)


def product(values: Iterable[Any]) -> Any:
    return reduce(operator.mul, values)


def differentiate(
    path: Path,
    operands: tuple[Operand, ...],
    wanted: Collection[int],
    read: Callable[[Slot], Any],
    weigh: Callable[[Polynomial], Any],
) -> Iterator[tuple[Slot, Iterable[Any]]]:
    """Yield each slot of the ``wanted`` operands once, with the addends of its derivative.

    ``read`` loads a slot's channels. ``weigh`` evaluates a polynomial in scalar slots, which is the
    same for all channels. The derivative by a scalar slot is not yet summed over channels.
    """
    read = cache(read)

    @cache
    def monomial(slots: tuple[Slot, ...]) -> Any:
        return product(map(read, slots))

    def addends(terms: Iterable[Term]) -> Iterator[Any]:
        weights: dict[tuple[Slot, ...], list[Term]] = defaultdict(list)
        for coefficient, slots in terms:
            scalars = tuple(slot for slot in slots if operands[slot.operand].scalar)
            vectors = tuple(slot for slot in slots if slot not in scalars)
            weights[vectors].append(Term(coefficient, scalars))
        for vectors, weight in weights.items():
            sign, polynomial = split_sign(tuple(weight))
            if not vectors:
                value = weigh(polynomial)
            elif polynomial == (Term(1.0, ()),):
                value = monomial(vectors)
            else:
                value = weigh(polynomial) * monomial(vectors)
            yield value if sign > 0 else -value

    @cache
    def cofactors(factor: int, operand: int) -> dict[Slot, list[Term]]:
        found = defaultdict(list)
        for coefficient, slots in path.factors[factor]:
            (slot,) = (slot for slot in slots if slot.operand == operand)
            found[slot].append(Term(coefficient, tuple(s for s in slots if s != slot)))
        return found

    @cache
    def partial(factor: int, slot: Slot) -> Any:
        return total(addends(cofactors(factor, slot.operand)[slot]))

    members = [[slot.operand for slot in factor[0].slots] for factor in path.factors]

    @cache
    def value(factor: int) -> Any:
        vectors = [i for i in members[factor] if not operands[i].scalar]
        if len(vectors) < 2:
            return total(addends(path.factors[factor]))
        # Euler's identity, by an operand whose partials are needed anyway if there is one.
        pivot = min(vectors, key=lambda i: (i not in wanted, len(cofactors(factor, i))))
        return total(read(slot) * partial(factor, slot) for slot in cofactors(factor, pivot))

    for factor, inside in enumerate(members):
        targets = [i for i in inside if i in wanted]
        if not targets:
            continue
        others = [value(other) for other in range(len(members)) if other != factor]
        rest = product(others) if others else None
        for operand in targets:
            for slot, terms in cofactors(factor, operand).items():
                if rest is None:
                    yield slot, addends(terms)
                elif terms == [Term(1.0, ())]:
                    yield slot, [rest]
                else:
                    yield slot, [rest * partial(factor, slot)]
