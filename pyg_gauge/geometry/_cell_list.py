"""The compiled loops of the neighbour search.

Points and their nearby periodic images go into hashed bins as wide as the cutoff, so empty space
costs nothing. The bins of one column lie side by side, which leaves nine ranges to scan.
The points of one bin share those candidates.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from .._private import numba_trailing_zeros
from ..kernels.jit import ParallelJit, jit

Array = np.ndarray
trailing_zeros: Any = numba_trailing_zeros()

# A graph up to this size is quicker to scan whole, as one bin.
_SMALL = 96
# Bins and the first distance test are a little wide, so that rounding loses no pair.
_SLACK = 1 + 1e-6
_BLOCK = 64  # candidates whose tests make one bit mask


@register_jitable
def _bins(x: float, y: float, z: float, r: float, size: int) -> tuple[int, int, int]:
    scale = 1 / (r * _SLACK) if size > _SMALL else 0.0
    return _floor(x * scale), _floor(y * scale), _floor(z * scale)


@register_jitable
def _floor(value: float) -> int:
    return int(np.floor(min(max(value, -1e15), 1e15)))


@register_jitable
def _offset(cells: Array, g: Any, a: float, b: float, c: float, k: int) -> float:
    return a * cells[g, 0, k] + b * cells[g, 1, k] + c * cells[g, 2, k]


@register_jitable
def _bucket(graph: int, x: int, y: int, z: int, size: int) -> int:
    mixed = graph * 0x2545F4914F6CDD1D + x * 0x1E3779B97F4A7C15 + y * 0x42B2AE3D27D4EB4F
    mixed = (mixed ^ (mixed >> 29)) * 0x3F58476D1CE4E5B9
    return ((mixed >> 24) + z) & (size - 1)


@jit
def lattices(cells: Array, flags: Array, r: float) -> tuple[Array, Array, Array]:
    """Each graph's periodic vectors, with the other rows zero; their duals; and its images.

    The number of images is NaN if the vectors are not finite or not independent.
    """
    vectors, duals = np.zeros((len(cells), 3, 3)), np.zeros((len(cells), 3, 3))
    images, gram = np.ones(len(cells)), np.empty((3, 3))
    for g in range(len(cells)):
        for a in range(3):
            for k in range(3 if flags[g, a] else 0):
                vectors[g, a, k] = cells[g, a, k]
        for a in range(3):
            for b in range(3):
                gram[a, b] = a == b and not flags[g, a]
                for k in range(3):
                    gram[a, b] += vectors[g, a, k] * vectors[g, b, k]
        determinant = 0.0
        for b in range(3):
            determinant += gram[0, b] * _cofactor(gram, 0, b)
        for a in range(3):
            for b in range(3):
                for k in range(3):
                    duals[g, a, k] += _cofactor(gram, a, b) / determinant * vectors[g, b, k]
            images[g] *= 1 + 2 * r * _length(duals[g, a])
        if not determinant > 1e-12 * gram[0, 0] * gram[1, 1] * gram[2, 2]:
            images[g] = np.nan
    return vectors, duals, images


@register_jitable
def _cofactor(m: Array, a: int, b: int) -> float:
    c, d, e, f = (a + 1) % 3, (a + 2) % 3, (b + 1) % 3, (b + 2) % 3
    return m[c, e] * m[d, f] - m[c, f] * m[d, e]


@register_jitable
def _length(v: Array) -> float:
    return np.sqrt(v[0] * v[0] + v[1] * v[1] + v[2] * v[2])


@jit
def build(
    pos: Array, graph: Array, graphs: int, vectors: Array, duals: Array, r: float
) -> tuple[tuple[Array, ...], float]:
    """The grid, and the number of pairs of a point and an image that share a bucket.

    The grid is each slot's point and shift; its place; each point's shift into its cell; each
    bucket's first slot; and each graph's number of images.
    """
    count, periodic = len(pos), len(vectors) > 0
    home = np.zeros((count, 3), np.int64)
    low, high = np.zeros((count, 3), np.int64), np.ones((count, 3), np.int64)
    sizes = np.zeros(graphs, np.int64)
    for i in range(count):
        images = 1
        for k in range(3 if periodic else 0):
            a, b, c = duals[graph[i], k, 0], duals[graph[i], k, 1], duals[graph[i], k, 2]
            reach = r * _SLACK * np.sqrt(a * a + b * b + c * c)
            if reach > 0:
                fraction = a * pos[i, 0] + b * pos[i, 1] + c * pos[i, 2]
                home[i, k] = -int(np.floor(fraction))
                low[i, k] = min(int(np.ceil(-reach - fraction)), home[i, k])
                high[i, k] = max(int(np.floor(1 + reach - fraction)), home[i, k]) + 1
                images *= high[i, k] - low[i, k]
        sizes[graph[i]] += images

    total, size = sizes.sum(), 4
    while size < total:
        size *= 2
    images_of, places = np.empty((total, 4), np.int64), np.empty((total, 3))
    buckets, starts = np.empty(total, np.int64), np.zeros(size + 2, np.int64)
    pairs = 0.0
    for placing in (False, True):  # a counting sort, which makes each image twice
        n = 0
        for i in range(count):
            g = graph[i]
            for a in range(low[i, 0], high[i, 0]):
                for b in range(low[i, 1], high[i, 1]):
                    for c in range(low[i, 2], high[i, 2]):
                        x, y, z = pos[i, 0], pos[i, 1], pos[i, 2]
                        if periodic:
                            x += _offset(vectors, g, a, b, c, 0)
                            y += _offset(vectors, g, a, b, c, 1)
                            z += _offset(vectors, g, a, b, c, 2)
                        if placing:
                            slot = starts[buckets[n] + 1]
                            starts[buckets[n] + 1] += 1
                            images_of[slot, 0], images_of[slot, 1] = i, a
                            images_of[slot, 2], images_of[slot, 3] = b, c
                            places[slot, 0], places[slot, 1], places[slot, 2] = x, y, z
                        else:
                            bx, by, bz = _bins(x, y, z, r, sizes[g])
                            buckets[n] = _bucket(g, bx, by, bz, size)
                            starts[buckets[n] + 2] += 1
                        n += 1
        for bucket in range(0 if placing else size):
            pairs += float(starts[bucket + 2]) ** 2
            starts[bucket + 2] += starts[bucket + 1]
    return (images_of, places, home, starts, sizes), pairs * count / max(int(total), 1)


@register_jitable
def _gather(
    g: int, bins: tuple[int, int, int], graph: Array, grid: tuple[Array, ...], room: Array
) -> tuple[Array, np.int64]:
    """The candidates around a bin, in ``room`` or a larger one: rows of x, y, z and slot."""
    images, places, _, starts, sizes = grid
    (bx, by, bz), size, reach = bins, len(starts) - 2, int(sizes[g] > _SMALL)
    ranges, count, most = np.empty((18, 2), np.int64), 0, _BLOCK
    for cx in range(bx - reach, bx + reach + 1):
        for cy in range(by - reach, by + reach + 1):
            bucket = _bucket(g, cx, cy, bz - reach, size)
            end = bucket + 2 * reach + 1
            for low, high in ((bucket, min(end, size)), (0, end - size)):
                if high > low and starts[high] > starts[low]:
                    # Sorted, so that a bucket that two columns hash to is read once.
                    n = count
                    while n and ranges[n - 1, 0] > starts[low]:
                        ranges[n, 0], ranges[n, 1] = ranges[n - 1, 0], ranges[n - 1, 1]
                        n -= 1
                    ranges[n, 0], ranges[n, 1] = starts[low], starts[high]
                    count, most = count + 1, most + starts[high] - starts[low]
    if most > room.shape[1]:
        room = np.empty((4, 2 * most))
    found, done = np.uint64(0), 0
    for n in range(count):
        first, done = max(ranges[n, 0], done), max(ranges[n, 1], done)
        for slot in range(np.uint64(first), np.uint64(done)):
            room[0, found], room[1, found] = places[slot, 0], places[slot, 1]
            room[2, found], room[3, found] = places[slot, 2], slot
            found += np.uint64(len(sizes) == 1 or graph[images[slot, 0]] == g)
    for n in range(_BLOCK):
        room[0, found + np.uint64(n)] = np.nan  # which is close to nothing
    return room, np.int64(found)


@register_jitable
def _test_block(
    room: Array, start: int, x: float, y: float, z: float, r: float, same_place: float
) -> tuple[np.uint64, np.uint64]:
    """Bits for the candidates that may be neighbours, and for those that surely are."""
    maybe = sure = np.uint64(0)
    for k in range(np.uint64(_BLOCK)):
        n = np.uint64(start) + k
        square = (room[0, n] - x) ** 2 + (room[1, n] - y) ** 2 + (room[2, n] - z) ** 2
        maybe |= np.uint64(square < (r * _SLACK) ** 2) << k
        sure |= np.uint64((square < r * r / _SLACK) & (square >= same_place**2)) << k
    return maybe, sure


@register_jitable
def _exact_square(pos: Array, vectors: Array, g: int, i: int, j: int, shift: Any) -> float:
    """Each term only changes sign when the ends swap, so edges come in pairs."""
    square = 0.0
    for k in range(3):
        step = pos[j, k] - pos[i, k]
        if len(vectors):
            step += _offset(vectors, g, shift[0], shift[1], shift[2], k)
        square += step * step
    return square


@jit
def _search_slots(
    first: int, last: int, found: int, limit: int,
    pos: Array, graph: Array, vectors: Array, r: float, same_place: float,
    grid: tuple[Array, ...], senders: Array, runs: Array,
) -> int:  # fmt: skip
    images, places, home, _, sizes = grid
    room, candidates, gathered, one = np.empty((4, 0)), np.int64(0), (-1, (0, 0, 0)), np.uint64(1)
    for slot in range(first, last):
        i, a, b, c = images[slot, 0], images[slot, 1], images[slot, 2], images[slot, 3]
        if a != home[i, 0] or b != home[i, 1] or c != home[i, 2]:
            continue
        g, x, y, z = graph[i], places[slot, 0], places[slot, 1], places[slot, 2]
        bins = _bins(x, y, z, r, sizes[g])
        if (g, bins) != gathered:
            (room, candidates), gathered = _gather(g, bins, graph, grid, room), (g, bins)
        runs[0, i], runs[2, i] = found, -1
        for start in range(0, candidates, _BLOCK):
            close, sure = _test_block(room, start, x, y, z, r, same_place)
            doubtful = close & ~sure
            while doubtful:
                bit = np.uint64(trailing_zeros(doubtful))
                doubtful &= doubtful - one
                other = np.int64(room[3, np.uint64(start) + bit])
                shift = images[other, 1] - a, images[other, 2] - b, images[other, 3] - c
                j = images[other, 0]
                square = np.inf if other == slot else _exact_square(pos, vectors, g, i, j, shift)
                if square >= r * r:
                    close ^= one << bit
                elif square < same_place**2 and runs[2, i] < 0:
                    runs[2, i] = j
            while close:
                place = np.uint64(start) + np.uint64(trailing_zeros(close))
                senders[np.uint64(min(found, limit))] = room[3, place]
                close, found = close & (close - one), found + 1
        runs[1, i] = found - runs[0, i]
    return found


@ParallelJit
def search(
    pos: Array, graph: Array, vectors: Array, r: float, same_place: float,
    images: Array, places: Array, home: Array, starts: Array, sizes: Array,
    senders: Array, runs: Array,
) -> int:  # fmt: skip
    """List the slots of the senders, in a row for each part of the work.

    The rows of ``runs`` get where each receiver's senders start, how many they are, and another
    point at the same place or -1. The result is how long a row of ``senders`` had to be.
    """
    (parts, room), needed = senders.shape, 0
    for part in numba.prange(parts):
        n, grid = np.int64(part), (images, places, home, starts, sizes)
        end = _search_slots(
            len(images) * n // parts, len(images) * (n + 1) // parts, n * room, (n + 1) * room - 1,
            pos, graph, vectors, r, same_place, grid, senders.ravel(), runs,
        )  # fmt: skip
        needed = max(needed, end - n * room + 1)
    return needed


@ParallelJit
def write(
    edge_index: Array, shifts: Array, ends: Array,
    senders: Array, runs: Array, images: Array, home: Array,
) -> None:  # fmt: skip
    for i in numba.prange(len(ends)):
        a, b, c, degree = home[i, 0], home[i, 1], home[i, 2], runs[1, i]
        first, start = np.uint64(ends[i] - degree), np.uint64(runs[0, i])
        for n in range(np.uint64(degree)):
            slot, edge = np.uint64(senders[start + n]), first + n
            edge_index[0, edge], edge_index[1, edge] = images[slot, 0], i
            if len(shifts):
                shifts[edge, 0], shifts[edge, 1] = images[slot, 1] - a, images[slot, 2] - b
                shifts[edge, 2] = images[slot, 3] - c


@ParallelJit
def differences(
    out: Array, pos: Array, edge_index: Array, shifts: Array, cells: Array, graph: Array
) -> int:
    """Fill in the edges' vectors, and return how many have an index out of range."""
    bad = 0
    for edge in numba.prange(len(out)):
        j, i = np.uint64(edge_index[0, edge]), np.uint64(edge_index[1, edge])
        inside = max(i, j) < np.uint64(len(pos))
        g = np.uint64(graph[j] if inside and len(cells) > 1 else 0)
        if not inside or g >= np.uint64(max(len(cells), 1)):
            bad += 1
        elif len(cells):
            a, b, c = shifts[edge, 0], shifts[edge, 1], shifts[edge, 2]
            for k in range(3):
                out[edge, k] = pos[j, k] - pos[i, k] + _offset(cells, g, a, b, c, k)
        else:
            for k in range(3):
                out[edge, k] = pos[j, k] - pos[i, k]
    return bad
