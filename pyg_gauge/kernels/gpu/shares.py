"""Sorted edges in even shares, and joining the sums of the nodes that shares split.

The share in which a node's edges begin writes the node's row. A share that continues a node writes
to its own row of a spill buffer, and a second kernel adds those rows in a fixed order.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..indices import in_range, sort_index

_JOINED_SHARES, _JOINED_COLUMNS = 8, 128  # at once


class Shares(NamedTuple):
    """The edges, sorted by the end that owns them. A position is a place in that order."""

    first_edges: Tensor  # [owners + 1]: the position of each node's first edge
    cuts: Tensor  # [shares + 1]: the position of each share's first edge
    edge_at: Tensor  # [edges], as are the nodes at its two ends
    owner_at: Tensor
    other_at: Tensor


def share_edges(
    edge_index: Tensor, owner: int, owners: int, others: int | None, share_size: int
) -> Shares:
    """Cut after every ``share_size`` edges, or earlier to spare a node that has no more."""
    first_edges, edge_at, owner_at = sort_index("edge_index", edge_index[owner], owners)
    other_ends = edge_index[1 - owner]
    if others is not None:
        other_ends = in_range("edge_index", other_ends, others)
    even_cuts = torch.arange(0, len(edge_at), share_size, device=edge_index.device)
    cut_nodes = owner_at[::share_size]
    starts, stops = first_edges[cut_nodes], first_edges[1:][cut_nodes]
    cuts = torch.cat([starts.where(stops - starts <= share_size, even_cuts), first_edges[-1:]])
    return Shares(first_edges, cuts, edge_at, owner_at, other_ends[edge_at])


@triton.jit(do_not_specialize=["owners", "shares"])
def join_kernel(  # type: ignore[no-untyped-def]
    out, spill, first_edges, owners, shares, width,
    SHARE_SIZE: tl.constexpr, SHARES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    sample, node = row // owners, row % owners
    start, stop = tl.load(first_edges + node), tl.load(first_edges + node + 1)
    if (stop == start) | (stop - start > SHARE_SIZE):
        written_columns = tl.where(stop > start, width, 0)
        first_column = 0 * row
        while first_column < width:
            column = first_column + tl.arange(0, COLUMNS)[None, :]
            is_column = column < width
            total = tl.load(out + row * width + column, column < written_columns, 0.0)
            first_share = start // SHARE_SIZE + 1
            while first_share * SHARE_SIZE < stop:
                share = first_share + tl.arange(0, SHARES)[:, None]
                place = (sample * shares + share) * width + column
                spilled = tl.load(spill + place, is_column & (share * SHARE_SIZE < stop), 0.0)
                total += tl.sum(spilled, 0, keep_dims=True)
                first_share += SHARES
            tl.store(out + row * width + column, total, is_column)
            first_column += COLUMNS


def join(out: Tensor, spill: Tensor, shares: Shares, share_size: int) -> None:
    """Complete the rows of split nodes, and clear those of nodes that have no edge."""
    join_kernel[(out.shape[:-1].numel(),)](
        *(out, spill, shares.first_edges, out.size(-2), len(shares.cuts) - 1, out.size(-1)),
        *(share_size, _JOINED_SHARES, _JOINED_COLUMNS),
        num_warps=1,  # so that no warp stores a value that another has yet to load
        enable_fp_fusion=True,
    )
