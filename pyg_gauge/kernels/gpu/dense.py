"""A mixing on the GPU: all of its matrix products in one launch, driven by tables.

A program takes one job, which is a tile of the result, and one piece of the rows. Where weights go
by species, the rows are read in order of species, and a piece holds only one.
"""

from collections import defaultdict
from functools import cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..forms import LEFT, RIGHT, WEIGHT, Mixing, Slot, block_offsets
from ..indices import SortedIndex
from ..schedule import Schedule

# For the gradient of the weights, where each piece has a sum of its own.
_MOST_PIECES, _LEAST_STEPS_IN_A_PIECE = 128, 4
_SIZES = ["rows", "job_count", "piece_rows"]


@triton.jit
def _bounds(piece, cuts, rows, piece_rows):  # type: ignore[no-untyped-def]
    if cuts is None:
        start, stop = piece * piece_rows, tl.minimum((piece + 1) * piece_rows, rows)
    else:
        start, stop = tl.load(cuts + piece), tl.load(cuts + piece + 1)
    return start, stop


@triton.jit(do_not_specialize=_SIZES)
def side_kernel(  # type: ignore[no-untyped-def]
    source, weight, target, jobs, links, scales, order, cuts, piece_species,
    rows, job_count, piece_rows, source_width, target_width, weight_width,
    ROWS: tl.constexpr, TILE: tl.constexpr, REAL: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    job = jobs + tl.program_id(0) % job_count * 6
    target_start, target_stride = tl.load(job), tl.load(job + 1)
    target_channels, first_channel = tl.load(job + 2), tl.load(job + 3)
    link_number, last_link = tl.load(job + 4), tl.load(job + 5)

    piece = (tl.program_id(0) // job_count).to(tl.int64)
    start, stop = _bounds(piece, cuts, rows, piece_rows)
    row = start + tl.arange(0, ROWS)[:, None]
    is_row = row < stop
    if order is not None:
        row = tl.load(order + row, is_row, 0)
        weight += tl.load(piece_species + piece) * weight_width
    channel = first_channel + tl.arange(0, TILE)[None, :]
    is_channel = channel < target_channels

    total = tl.full([ROWS, TILE], 0.0, REAL)
    while link_number < last_link:
        link = links + link_number * 6
        source_start, source_stride, depth = tl.load(link), tl.load(link + 1), tl.load(link + 2)
        block_start, depth_stride = tl.load(link + 3), tl.load(link + 4)
        channel_stride, scale = tl.load(link + 5), tl.load(scales + link_number)
        done = 0 * depth
        while done < depth:
            inner = done + tl.arange(0, TILE)
            in_source = row * source_width + source_start + inner[None, :] * source_stride
            in_weight = block_start + inner[:, None] * depth_stride + channel * channel_stride
            features = tl.load(source + in_source, is_row & (inner[None, :] < depth), 0.0)
            matrix = tl.load(weight + in_weight, is_channel & (inner[:, None] < depth), 0.0)
            total = tl.dot(features, matrix * scale, total, PRECISION, out_dtype=REAL)
            done += TILE
        link_number += 1
    in_target = row * target_width + target_start + channel * target_stride
    tl.store(target + in_target, total, is_row & is_channel)


@triton.jit(do_not_specialize=_SIZES)
def weight_kernel(  # type: ignore[no-untyped-def]
    left, right, sums, jobs, links, scales, order, cuts,
    rows, job_count, piece_rows, left_width, right_width, weight_width,
    ROWS: tl.constexpr, TILE: tl.constexpr, REAL: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    job = jobs + tl.program_id(0) % job_count * 7
    block_start, left_channels, right_channels = tl.load(job), tl.load(job + 1), tl.load(job + 2)
    left_channel = tl.load(job + 3) + tl.arange(0, TILE)[:, None]
    right_channel = tl.load(job + 4) + tl.arange(0, TILE)[None, :]
    first_link, last_link = tl.load(job + 5), tl.load(job + 6)
    is_left, is_right = left_channel < left_channels, right_channel < right_channels

    piece = (tl.program_id(0) // job_count).to(tl.int64)
    start, stop = _bounds(piece, cuts, rows, piece_rows)
    total = tl.full([TILE, TILE], 0.0, REAL)
    while start < stop:
        row = start + tl.arange(0, ROWS)
        is_row = row < stop
        if order is not None:
            row = tl.load(order + row, is_row, 0)
        link_number = first_link
        while link_number < last_link:
            link, scale = links + link_number * 4, tl.load(scales + link_number)
            left_start, left_stride = tl.load(link), tl.load(link + 1)
            right_start, right_stride = tl.load(link + 2), tl.load(link + 3)
            in_left = row[None, :] * left_width + left_start + left_channel * left_stride
            in_right = row[:, None] * right_width + right_start + right_channel * right_stride
            lefts = tl.load(left + in_left, is_left & is_row[None, :], 0.0)
            rights = tl.load(right + in_right, is_right & is_row[:, None], 0.0)
            total = tl.dot(lefts * scale, rights, total, PRECISION, out_dtype=REAL)
            link_number += 1
        start += ROWS
    in_sums = piece * weight_width + block_start + left_channel * right_channels + right_channel
    tl.store(sums + in_sums, total, is_left & is_right)


def _place(form: Mixing, slot: Slot) -> tuple[int, int]:
    """Where a slot's first channel is in a row, and the step to the next."""
    operand = form.operands[slot.operand]
    return operand.start(slot), operand.segments[slot.segment].channel_stride


@cache
def _tables(
    form: Mixing, wanted: int, tile: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """The jobs, their links and the links' scales. CUDA graphs rely on their being kept."""
    starts = block_offsets(form.blocks)
    by_target = defaultdict(list)
    for link in form.links:
        by_target[link.block if wanted == WEIGHT else link.slots[wanted]].append(link)
    jobs: list[tuple[int, ...]] = []
    links: list[tuple[int, ...]] = []
    scales: list[float] = []

    def add_links(target: Any) -> tuple[int, int]:
        for block, slots, sign in by_target[target]:
            rows, columns, scale = form.blocks[block]
            scales.append(sign * scale)
            if wanted == WEIGHT:
                links.append((*_place(form, slots[LEFT]), *_place(form, slots[RIGHT])))
            elif wanted == RIGHT:
                links.append((*_place(form, slots[LEFT]), rows, starts[block], columns, 1))
            else:
                links.append((*_place(form, slots[RIGHT]), columns, starts[block], 1, columns))
        return len(links) - len(by_target[target]), len(links)

    if wanted == WEIGHT:
        for index, (rows, columns, _) in enumerate(form.blocks):
            span = add_links(index)
            corners = [(u, v) for u in range(0, rows, tile) for v in range(0, columns, tile)]
            jobs += [(starts[index], rows, columns, *corner, *span) for corner in corners]
    else:
        for index, segment in enumerate(form.operands[wanted].segments):
            for slot in (Slot(wanted, index, m) for m in range(segment.dim)):
                head, span = (*_place(form, slot), segment.channels), add_links(slot)
                jobs += [(*head, start, *span) for start in range(0, segment.channels, tile)]
    return (
        torch.tensor(jobs, dtype=torch.int32, device=device),
        torch.tensor(links, dtype=torch.int32, device=device),
        torch.tensor(scales, dtype=dtype, device=device),
    )


class _Pieces(NamedTuple):
    """Runs of rows, some of which may be empty. Shared weights need no tensors."""

    number: int
    order: Tensor | None = None  # the rows, by species
    cuts: Tensor | None = None  # [number + 1]: where each piece starts in that order
    species: Tensor | None = None  # [number]


def _cut_rows(rows: int, piece_rows: int, species: SortedIndex | None) -> _Pieces:
    if species is None:
        return _Pieces(triton.cdiv(rows, piece_rows))
    even_cuts = torch.arange(0, rows, piece_rows, device=species.order.device)
    cuts = torch.cat([even_cuts, species.starts[1:]]).sort().values
    return _Pieces(
        len(cuts) - 1, species.order, cuts, species.values[cuts[:-1].clamp(max=rows - 1)]
    )


def mixing_partial(
    form: Mixing,
    wanted: int,
    tensors: list[Tensor],
    species: SortedIndex | None,
    schedule: Schedule,
) -> Tensor:
    """One derivative of a mixing whose two sides are in the basis that it sees."""
    first, shape = tensors[0], tensors[wanted].shape
    rows, widths = first.shape[:-1].numel(), [operand.width for operand in form.operands]
    if rows == 0 or not form.links:
        return first.new_zeros(shape)
    inputs = [tensor.contiguous() for i, tensor in enumerate(tensors) if i != wanted]
    tables = _tables(form, wanted, schedule.dense_channels, first.dtype, first.device)
    job_count, piece_rows = len(tables[0]), schedule.dense_rows
    is_single = first.dtype == torch.float32
    may_round = is_single and torch.backends.cuda.matmul.fp32_precision == "tf32"
    options = {
        "ROWS": schedule.dense_rows,
        "TILE": schedule.dense_channels,
        "REAL": tl.float32 if is_single else tl.float64,
        "PRECISION": "tf32" if may_round else "ieee",
        "num_warps": schedule.dense_warps,
        "enable_fp_fusion": True,
    }
    if wanted != WEIGHT:
        pieces, out = _cut_rows(rows, piece_rows, species), first.new_empty(shape)
        side_kernel[(job_count * pieces.number,)](
            *(*inputs, out, *tables, pieces.order, pieces.cuts, pieces.species),
            *(rows, job_count, piece_rows, widths[1 - wanted], widths[wanted], widths[WEIGHT]),
            **options,
        )
        return out
    piece_rows *= max(triton.cdiv(rows, piece_rows * _MOST_PIECES), _LEAST_STEPS_IN_A_PIECE)
    pieces = _cut_rows(rows, piece_rows, species)
    sums = first.new_empty(pieces.number, widths[WEIGHT])
    weight_kernel[(job_count * pieces.number,)](
        *(*inputs, sums, *tables, pieces.order, pieces.cuts),
        *(rows, job_count, piece_rows, *widths),
        **options,
    )
    if pieces.species is None:
        return sums.sum(dim=0)
    return sums.new_zeros(shape).index_add_(0, pieces.species, sums)
