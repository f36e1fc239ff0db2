"""How the Triton kernels divide their work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_LEAST_DENSE_SIDE = 16  # which tl.dot takes in every Triton
_MOST_WARPS = 32


@dataclass(frozen=True)
class Schedule:
    """It changes speed and rounding only. Every number is a power of two.

    Args:
        warps: The warps of a program that sums over edges or runs over rows.
        rows: The rows, or shares of edges, that such a program takes at once. It takes more if it
            has too few channels to give one to each thread.
        channels: The most channels that it takes.
        sums_per_warp: Paths share a program while they have at most this many sums for a channel.
        edges: The edges in a share. Only a node with more than this is split between shares.
        dense_warps: The warps of a program that multiplies matrices.
        dense_rows: The rows that it takes at once, from 16.
        dense_channels: The side of its tile of weights, from 16.
    """

    warps: int = 1
    rows: int = 1
    channels: int = 64
    sums_per_warp: int = 32
    edges: int = 32
    dense_warps: int = 4
    dense_rows: int = 64
    dense_channels: int = 32

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) is not int or value < 1 or value.bit_count() != 1:
                raise ValueError(f"'{name}' must be a power of two, got {value!r}")
        if min(self.dense_rows, self.dense_channels) < _LEAST_DENSE_SIDE:
            raise ValueError(f"A dense tile has {_LEAST_DENSE_SIDE} or more rows and channels")
        if max(self.warps, self.dense_warps) > _MOST_WARPS:
            raise ValueError(f"A program has at most {_MOST_WARPS} warps")


_current = Schedule()


def current_schedule() -> Schedule:
    return _current


@contextmanager
def use_schedule(schedule: Schedule) -> Iterator[None]:
    """Launch Triton kernels by this schedule, in every thread, since autograd has its own."""
    global _current
    if not isinstance(schedule, Schedule):
        raise TypeError(f"Expected a Schedule, got {schedule!r}")
    before, _current = _current, schedule
    try:
        yield
    finally:
        _current = before
