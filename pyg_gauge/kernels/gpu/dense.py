"""A mixing on the GPU: all of its matrix products in one launch, driven by a table."""

from collections import defaultdict
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..forms import WEIGHT, Mixing, Slot, block_offsets

_TILE = 32
_ROWS = 64
_MOST_CHUNKS = 128


@triton.jit(do_not_specialize=["rows", "count"])
def side_kernel(  # type: ignore[no-untyped-def]
    source, weight, target, jobs, links, scales, rows, count, source_width, target_width,
    ROWS: tl.constexpr, TILE: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    job = jobs + tl.program_id(0) % count * 6
    row = (tl.program_id(0) // count).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.load(job + 3) + tl.arange(0, TILE)[None, :]
    live, valid = row < rows, column < tl.load(job + 2)
    total = tl.zeros([ROWS, TILE], tl.float32)
    n = tl.load(job + 4)
    while n < tl.load(job + 5):
        link = links + n * 6
        depth = tl.load(link + 2)
        start = 0 * depth
        while start < depth:
            k = start + tl.arange(0, TILE)
            a_place = row * source_width + tl.load(link) + k[None, :] * tl.load(link + 1)
            b_place = (
                tl.load(link + 3) + k[:, None] * tl.load(link + 4) + column * tl.load(link + 5)
            )
            a = tl.load(source + a_place, live & (k[None, :] < depth), 0.0)
            b = tl.load(weight + b_place, valid & (k[:, None] < depth), 0.0) * tl.load(scales + n)
            total = tl.dot(a, b, total, input_precision=PRECISION)
            start += TILE
        n += 1
    place = row * target_width + tl.load(job) + column * tl.load(job + 1)
    tl.store(target + place, total, live & valid)


@triton.jit(do_not_specialize=["rows", "count", "chunk_rows"])
def weight_kernel(  # type: ignore[no-untyped-def]
    left, right, sums, jobs, links, scales, rows, count, chunk_rows, left_width, right_width, size,
    ROWS: tl.constexpr, TILE: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    job, chunk = jobs + tl.program_id(0) % count * 7, (tl.program_id(0) // count).to(tl.int64)
    u = tl.load(job + 3) + tl.arange(0, TILE)[:, None]
    v = tl.load(job + 4) + tl.arange(0, TILE)[None, :]
    u_valid, v_valid = u < tl.load(job + 1), v < tl.load(job + 2)
    total = tl.zeros([TILE, TILE], tl.float32)
    start, stop = chunk * chunk_rows, tl.minimum((chunk + 1) * chunk_rows, rows)
    while start < stop:
        row = start + tl.arange(0, ROWS)
        n = tl.load(job + 5)
        while n < tl.load(job + 6):
            link = links + n * 4
            a_place = row[None, :] * left_width + tl.load(link) + u * tl.load(link + 1)
            b_place = row[:, None] * right_width + tl.load(link + 2) + v * tl.load(link + 3)
            a = tl.load(left + a_place, u_valid & (row[None, :] < stop), 0.0) * tl.load(scales + n)
            b = tl.load(right + b_place, v_valid & (row[:, None] < stop), 0.0)
            total = tl.dot(a, b, total, input_precision=PRECISION)
            n += 1
        start += ROWS
    place = chunk * size + tl.load(job) + u * tl.load(job + 2) + v
    tl.store(sums + place, total, u_valid & v_valid)


def _place(form: Mixing, slot: Slot) -> tuple[int, int]:
    """Where a slot's first channel is in a row, and the step to the next."""
    operand = form.operands[slot.operand]
    return operand.start(slot), operand.segments[slot.segment].channel_stride


@cache
def _tables(form: Mixing, wanted: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The jobs, their links and the links' scales, as the kernels above read them."""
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
                links.append((*_place(form, slots[0]), *_place(form, slots[1])))
            elif wanted == 1:
                links.append((*_place(form, slots[0]), rows, starts[block], columns, 1))
            else:
                links.append((*_place(form, slots[1]), columns, starts[block], 1, columns))
        return len(links) - len(by_target[target]), len(links)

    if wanted == WEIGHT:
        for index, (rows, columns, _) in enumerate(form.blocks):
            span = add_links(index)
            tiles = [(u, v) for u in range(0, rows, _TILE) for v in range(0, columns, _TILE)]
            jobs += [(starts[index], rows, columns, *tile, *span) for tile in tiles]
    else:
        for index, segment in enumerate(form.operands[wanted].segments):
            for slot in (Slot(wanted, index, m) for m in range(segment.dim)):
                head, span = (*_place(form, slot), segment.channels), add_links(slot)
                jobs += [(*head, start, *span) for start in range(0, segment.channels, _TILE)]
    return (
        torch.tensor(jobs, dtype=torch.int32, device=device),
        torch.tensor(links, dtype=torch.int32, device=device),
        torch.tensor(scales, dtype=torch.float32, device=device),
    )


def mixing_partial(form: Mixing, wanted: int, tensors: list[Tensor]) -> Tensor:
    """One derivative, in float32, of a mixing whose two sides are in the basis that it sees."""
    inputs = [tensor.contiguous() for i, tensor in enumerate(tensors) if i != wanted]
    rows, widths = tensors[0].shape[:-1].numel(), [operand.width for operand in form.operands]
    tables = _tables(form, wanted, tensors[0].device)
    count = len(tables[0])
    precision = "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"
    if rows == 0:
        return tensors[0].new_zeros(tensors[wanted].shape)
    if wanted != WEIGHT:
        out = tensors[0].new_empty(tensors[wanted].shape)
        sizes = rows, count, widths[1 - wanted], widths[wanted]
        grid = (count * triton.cdiv(rows, _ROWS),)
        side_kernel[grid](*inputs, out, *tables, *sizes, _ROWS, _TILE, precision)
        return out
    chunk_rows = _ROWS * max(triton.cdiv(rows, _ROWS * _MOST_CHUNKS), 4)
    sums = tensors[0].new_empty(triton.cdiv(rows, chunk_rows), widths[WEIGHT])
    grid = (count * len(sums),)
    weight_kernel[grid](
        *inputs, sums, *tables, rows, count, chunk_rows, *widths, _ROWS, _TILE, precision
    )
    return sums.sum(dim=0)
