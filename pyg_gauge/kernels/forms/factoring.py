"""Finding the arithmetic that a node's sums over edges have in common."""

from collections import defaultdict
from collections.abc import Iterable

from .parts import ENDS, Polynomial, Slot, Term, split_sign


def _varying_operands(polynomials: Iterable[Polynomial]) -> set[int]:
    """Those whose slot differs between the terms of some polynomial."""
    varying = set()
    for polynomial in polynomials:
        slots = [set(term.slots) for term in polynomial]
        varying |= {slot.operand for slot in set.union(*slots) - set.intersection(*slots)}
    return varying


def factored_sums(sums: dict[Slot, Polynomial]) -> list[tuple[Polynomial, ...]]:
    """The factors of paths that add each polynomial to its slot.

    Polynomials that differ only by a scalar factor share the rest. So a field is turned into its
    edge's frame once, and not for each harmonic that it is multiplied by.
    """
    varying, ends = _varying_operands(sums.values()), range(len(ENDS))
    sharing: dict[Polynomial, list[Term]] = defaultdict(list)
    for target, polynomial in sums.items():
        common = [slot for slot in polynomial[0].slots if slot.operand not in {*varying, *ends}]
        rest = [Term(c, tuple(s for s in slots if s not in common)) for c, slots in polynomial]
        sign, shared = split_sign(tuple(rest))
        sharing[shared].append(Term(float(sign), (target, *common)))
    if varying and len(sharing) < len(sums):
        return [(tuple(targets), shared) for shared, targets in sharing.items()]
    terms = (Term(c, (target, *rest)) for target, each in sums.items() for c, rest in each)
    return [(tuple(terms),)]
