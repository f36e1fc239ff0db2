"""The rules of forms. Kernels rely on them to stay inside their tensors."""

import math
from collections import Counter
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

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
    weight_operand,
)

Operands = tuple[Operand, ...]


def _require(holds: object, rule: str, culprit: object) -> None:
    if not holds:
        raise ValueError(f"{rule}, but got {str(culprit)[:200]}")


def _is_within(value: Any, start: int, stop: float = math.inf) -> bool:
    return isinstance(value, int | Integral) and start <= value < stop  # type: ignore[operator]


def _is_finite(value: Any) -> bool:
    return isinstance(value, float | Real) and math.isfinite(value)


def _check_tuple(values: Any, kind: type) -> None:
    """A list could be edited after it was checked."""
    if not (isinstance(values, tuple) and all(isinstance(each, kind) for each in values)):
        raise TypeError(f"Expected a tuple of {kind.__name__}, but got {str(values)[:200]}")


def check_operands(operands: Operands) -> None:
    _check_tuple(operands, Operand)
    for operand in operands:
        _check_tuple(operand.segments, Segment)
        _require(isinstance(operand.index, Index), "An operand's index is an Index", operand)
        for segment in operand.segments:
            _check_segment(segment)
        rule = "Only nodes may have a basis, or interleave several channels and components"
        _require(operand.index.is_node or operand.is_plain, rule, operand)
        if operand.scalar:
            single = all(s.channels == 1 and s.basis is None for s in operand.segments)
            _require(single, "A scalar operand has one channel and no basis", operand)
        looked_up = operand.index.is_looked_up
        rule = "Only a table that is looked up spans several rows, which are equally wide"
        _require(_is_within(operand.span, 1, math.inf if looked_up else 2), rule, operand)
        _require(operand.offsets[-1] % operand.span == 0, rule, operand)
    indices = [operand.index for operand in operands]
    _require(not all(i.is_table for i in indices), "A form needs rows of nodes or edges", indices)
    if Index.SPECIES in indices:
        _require(Index.RECEIVER in indices, "Species are those of a receiver operand", indices)


def _check_segment(segment: Segment) -> None:
    counts = _is_within(segment.channels, 0) and _is_within(segment.dim, 0)
    _require(counts, "A segment's sizes are whole numbers from 0", segment)
    if (basis := segment.basis) is not None:
        _check_tuple(basis, tuple)
        square = len(basis) == segment.dim and all(len(row) == segment.dim for row in basis)
        _require(square, "A basis is a matrix of dim x dim", segment)
        for line in (*basis, *zip(*basis, strict=True)):
            usable = all(map(_is_finite, line)) and any(line)
            _require(usable, "A basis is finite, with no row or column of zeros", segment)


def _segment_of(operands: Operands, slot: Slot) -> Segment:
    _require(_is_within(slot.operand, 0, len(operands)), "A slot names an operand", slot)
    operand = operands[slot.operand]
    rule = f"'{operand.name}' has {len(operand.segments)} segments"
    _require(_is_within(slot.segment, 0, len(operand.segments)), rule, slot)
    segment = operand.segments[slot.segment]
    rule = f"That segment of '{operand.name}' has {segment.dim} components"
    _require(_is_within(slot.component, 0, segment.dim), rule, slot)
    return segment


def _linear_members(operands: Operands, polynomial: Polynomial, channels: int) -> Counter[int]:
    """Check a polynomial, and count the linear operands that are in each of its terms."""
    _check_tuple(polynomial, Term)
    _require(polynomial, "A polynomial needs a term", polynomial)
    for coefficient, slots in polynomial:
        _check_tuple(slots, Slot)
        _require(_is_finite(coefficient), "A coefficient is a finite number", coefficient)
    for slot in {slot for term in polynomial for slot in term.slots}:
        fits = _segment_of(operands, slot).channels == channels or operands[slot.operand].scalar
        _require(fits, f"A slot here is a scalar or has {channels} channels", slot)
    members = {
        tuple(sorted(slot.operand for slot in slots if not operands[slot.operand].polynomial))
        for _, slots in polynomial
    }
    _require(len(members) == 1, "All terms of a factor hold the same linear operands", members)
    return Counter(members.pop())


def _check_each_once(operands: Operands, found: Counter[int], expected: Collection[int]) -> None:
    for i, operand in enumerate(operands):
        count = int(i in expected)
        rule = f"Each term of this product holds '{operand.name}' {count} times"
        _require(found[i] == count, f"{rule}, unless that is a polynomial operand", found[i])


def _check_guard(operands: Operands, guard: Slot | None) -> None:
    if guard is not None:
        _check_tuple((guard,), Slot)
        _segment_of(operands, guard)
        operand = operands[guard.operand]
        _require(operand.scalar and not operand.polynomial, "A guard is a linear scalar", guard)


def check_paths(operands: Operands, paths: tuple[Path, ...]) -> None:
    _check_tuple(paths, Path)
    linear = [i for i, operand in enumerate(operands) if not operand.polynomial]
    for channels, factors, guard, mask in paths:
        _check_tuple(factors, tuple)
        _require(_is_within(channels, 1), "A path has one channel or more", channels)
        _require(factors, "A path needs a factor", factors)
        counts = (_linear_members(operands, factor, channels) for factor in factors)
        _check_each_once(operands, sum(counts, Counter()), linear)
        _check_guard(operands, guard)
        if mask is not None:
            members = _linear_members(operands, mask, channels)
            _require(not members, "A mask holds polynomial operands only", mask)


def _check_dense(
    operands: Operands, blocks: tuple[Block, ...], uses: tuple[Link, ...] | tuple[Coupling, ...]
) -> None:
    """What a mixing and a mixed product share: two sides first, and the flat weight last."""
    _check_tuple(blocks, Block)
    for block in blocks:
        valid = _is_within(block.rows, 1) and _is_within(block.columns, 1)
        _require(valid and _is_finite(block.scale), "A block has rows, columns and a scale", block)
    weight = operands[-1]
    expected = weight_operand(blocks, weight.index)
    flat = (weight.segments, weight.span) == (expected.segments, 1) and not weight.scalar
    _require(flat, f"The weight is one segment of {expected.width} channels", weight)
    for operand in operands:
        _require(not operand.polynomial, "Only an EdgeProduct has polynomial operands", operand)
    for side in operands[:2]:
        _require(not side.scalar, "The two sides are not scalar operands", side)
    for use in uses:
        _check_tuple(use.slots, Slot)
        _require(_is_within(use.block, 0, len(blocks)), f"There are {len(blocks)} blocks", use)
        _require([s.operand for s in use.slots] == [0, 1], "A block joins operands 0 and 1", use)
        channels = tuple(_segment_of(operands, slot).channels for slot in use.slots)
        rule = f"These slots need a block of {channels[0]} x {channels[1]}"
        _require(blocks[use.block][:2] == channels, rule, blocks[use.block])


def check_links(operands: Operands, blocks: tuple[Block, ...], links: tuple[Link, ...]) -> None:
    _check_tuple(links, Link)
    indices = [operand.index for operand in operands]
    roles = indices[:2] == [Index.RECEIVER] * 2 and indices[2:] in ([Index.SHARED], [Index.SPECIES])
    _require(
        roles, "A mixing has two receivers, and a weight that is shared or by species", indices
    )
    _check_dense(operands, blocks, links)
    for link in links:
        _require(link.sign in (1, -1), "A link's sign is 1 or -1", link)


def check_couplings(
    operands: Operands, blocks: tuple[Block, ...], couplings: tuple[Coupling, ...]
) -> None:
    _check_tuple(couplings, Coupling)
    indices = [operand.index for operand in operands]
    scalars = range(len(ENDS), len(operands) - 1)
    roles = tuple(indices[:2]) == ENDS and indices[-1] is Index.SHARED
    roles = roles and all(operands[i].scalar and not indices[i].is_node for i in scalars)
    rule = "A mixed product has a sender, a receiver, scalars of edges or tables, and a weight"
    _require(roles, rule, indices)
    _check_dense(operands, blocks, couplings)
    for coupling in couplings:
        _check_each_once(operands, _linear_members(operands, coupling.scalars, 1), scalars)
        _check_guard(operands, coupling.guard)
