"""The compiled loops of the neighbour search.

Points and their nearby periodic images go into hashed bins as wide as the cutoff, so empty space
costs nothing. The bins of one column lie side by side, which leaves nine ranges to scan.
"""

import numpy as np
from numba.extending import register_jitable

from ..kernels.jit import jit

Array = np.ndarray

# A graph up to this size is quicker to scan whole, as one bin.
_SMALL = 96
# Bins and the first distance test are a little wide, so that rounding loses no pair.
_SLACK = 1 + 1e-6


@register_jitable
def _bin(coordinate: float, r: float) -> int:
    return int(np.floor(min(max(coordinate / (r * _SLACK), -1e15), 1e15)))


@register_jitable
def _bucket(graph: int, x: int, y: int, z: int, size: int) -> int:
    mixed = graph * 0x2545F4914F6CDD1D + x * 0x1E3779B97F4A7C15 + y * 0x42B2AE3D27D4EB4F
    mixed = (mixed ^ (mixed >> 29)) * 0x3F58476D1CE4E5B9
    return ((mixed >> 24) + z) & (size - 1)


@jit
def build(
    pos: Array, graph: Array, graphs: int, vectors: Array, duals: Array, r: float
) -> tuple[Array, ...]:
    count, periodic = len(pos), len(vectors) > 0
    home = np.zeros((count, 3), np.int64)  # the shift that takes a point into its cell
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
    while size < 2 * total:
        size *= 2
    images_of = np.empty((total, 4), np.int64)  # the point, then its shift
    places, buckets = np.empty((total, 3)), np.empty(total, np.int64)
    starts, centers = np.zeros(size + 2, np.int64), np.empty((count, 3))
    n = 0
    for i in range(count):
        g = graph[i]
        for a in range(low[i, 0], high[i, 0]):
            for b in range(low[i, 1], high[i, 1]):
                for c in range(low[i, 2], high[i, 2]):
                    images_of[n, 0], images_of[n, 1], images_of[n, 2], images_of[n, 3] = i, a, b, c
                    for k in range(3):
                        places[n, k] = pos[i, k]
                        if periodic:
                            cell = vectors[g]
                            places[n, k] += a * cell[0, k] + b * cell[1, k] + c * cell[2, k]
                        if a == home[i, 0] and b == home[i, 1] and c == home[i, 2]:
                            centers[i, k] = places[n, k]
                    x, y, z = _bin(places[n, 0], r), _bin(places[n, 1], r), _bin(places[n, 2], r)
                    if sizes[g] <= _SMALL:
                        x = y = z = 0
                    buckets[n] = _bucket(g, x, y, z, size)
                    starts[buckets[n] + 2] += 1
                    n += 1

    for bucket in range(size):
        starts[bucket + 2] += starts[bucket + 1]
    sorted_images, sorted_places = np.empty_like(images_of), np.empty((3, total))
    for n in range(total):
        slot = starts[buckets[n] + 1]
        starts[buckets[n] + 1] += 1
        for k in range(4):
            sorted_images[slot, k] = images_of[n, k]
        for k in range(3):
            sorted_places[k, slot] = places[n, k]
    return sorted_images, home, sorted_places, centers, starts, sizes


@jit
def search(
    pos: Array,
    graph: Array,
    vectors: Array,
    r: float,
    same_place: float,
    start: int,
    stop: int,
    images: Array,
    home: Array,
    places: Array,
    centers: Array,
    starts: Array,
    sizes: Array,
) -> tuple[Array, Array, int, int]:
    """Images that send to receivers ``start:stop``, their degrees, and a coincident pair or -1."""
    size, wide = len(starts) - 2, (r * _SLACK) ** 2
    xs, ys, zs = places[0], places[1], places[2]
    near, degrees = np.empty(len(images) + 1, np.uint64), np.zeros(stop - start, np.int64)
    senders, found = np.empty(32 * (stop - start), np.int64), 0
    first = second = -1
    scanned = np.empty((18, 2), np.int64)
    for i in range(start, stop):
        g, x, y, z = graph[i], centers[i, 0], centers[i, 1], centers[i, 2]
        reach = int(sizes[g] > _SMALL)
        bx, by, bz = _bin(x, r) * reach, _bin(y, r) * reach, _bin(z, r) * reach
        ranges = 0
        for cx in range(bx - reach, bx + reach + 1):
            for cy in range(by - reach, by + reach + 1):
                bucket = _bucket(g, cx, cy, bz - reach, size)
                end = bucket + 2 * reach + 1
                for low, high in ((bucket, min(end, size)), (0, end - size)):
                    if high > low:
                        # Sorted, so that a bucket that two columns hash to is scanned once.
                        slot = ranges
                        while slot and scanned[slot - 1, 0] > low:
                            scanned[slot, 0] = scanned[slot - 1, 0]
                            scanned[slot, 1] = scanned[slot - 1, 1]
                            slot -= 1
                        scanned[slot, 0], scanned[slot, 1] = low, high
                        ranges += 1
        candidates, done = np.uint64(0), 0
        for slot in range(ranges):
            low = max(starts[scanned[slot, 0]], done)
            done = max(starts[scanned[slot, 1]], done)
            for n in range(np.uint64(low), np.uint64(done)):
                near[candidates] = n  # kept only if close, without a branch to mispredict
                square = (xs[n] - x) ** 2 + (ys[n] - y) ** 2 + (zs[n] - z) ** 2
                candidates += np.uint64(square < wide)

        if found + np.int64(candidates) > len(senders):
            expected = (found + np.int64(candidates)) * (stop - start) // (i - start + 1)
            grown = np.empty(min(2 * expected, 8 * (found + np.int64(candidates))), np.int64)
            grown[:found] = senders[:found]
            senders = grown
        before = found
        for n in near[:candidates]:
            square = (xs[n] - x) ** 2 + (ys[n] - y) ** 2 + (zs[n] - z) ** 2
            j = images[n, 0]
            if graph[j] != g:
                continue
            if square * _SLACK > r * r or square < same_place**2:
                a, b = images[n, 1] - home[i, 0], images[n, 2] - home[i, 1]
                c = images[n, 3] - home[i, 2]
                # This sum only changes sign when the ends swap, so edges come in pairs.
                square = 0.0
                for k in range(3):
                    step = pos[j, k] - pos[i, k]
                    if len(vectors):
                        step += a * vectors[g, 0, k] + b * vectors[g, 1, k] + c * vectors[g, 2, k]
                    square += step * step
                if square >= r * r or (i == j and a == 0 and b == 0 and c == 0):
                    continue
                if square < same_place**2 and first < 0:
                    first, second = i, j
            senders[found] = n
            found += 1
        degrees[i - start] = found - before
    return senders[:found], degrees, first, second


@jit
def write(
    senders: Array,
    degrees: Array,
    first_edge: int,
    first_receiver: int,
    edge_index: Array,
    shift: Array,
    images: Array,
    home: Array,
) -> None:
    edge = first_edge
    for receiver in range(first_receiver, first_receiver + len(degrees)):
        for _ in range(degrees[receiver - first_receiver]):
            image = senders[edge - first_edge]
            edge_index[0, edge], edge_index[1, edge] = images[image, 0], receiver
            for k in range(3 if len(shift) else 0):
                shift[edge, k] = images[image, k + 1] - home[receiver, k]
            edge += 1
