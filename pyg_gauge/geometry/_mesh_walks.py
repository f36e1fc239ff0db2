"""The compiled walks over a mesh's edges."""

import heapq

import numpy as np
from numba.extending import register_jitable

from ..kernels.jit import jit

Array = np.ndarray

# The walk goes a little past the radius, to find vertices that are reached by a detour.
OVERSHOOT = 1.1317


@jit
def unfold(
    starts: Array, neighbors: Array, logs: Array, rotations: Array, flips: Array, radius: float
) -> tuple[Array, Array]:
    """Lay each vertex's surroundings out in its tangent plane, by the shortest paths along edges.

    A vertex takes the mean of what its nearer neighbours say. Each counts by how much nearer it is,
    so the result does not depend on how a tie between two paths is broken. The edges come grouped
    by sender.

    Returns rows of sender, receiver and whether they are adjacent; and rows of the sender's place,
    its transporter ``v -> a v + b conj(v)`` as ``a`` and ``b``, and its distance.
    """
    count, steps = len(starts) - 1, np.abs(logs)
    paths, reached, done = np.zeros(count), np.full(count, -1), np.full(count, -1)
    # Place, a, b, and by how much the distance exceeds the length of the place.
    state = np.zeros((count, 4), np.complex128)
    trust = np.zeros(count)
    ends, found = np.empty((8 * count, 3), np.int64), np.empty((8 * count, 4), np.complex128)
    total = 0
    for source in range(count):
        if total + count > len(ends):
            ends, found = np.concatenate((ends, ends)), np.concatenate((found, found))
        heap = [(0.0, source)]
        paths[source], reached[source] = 0.0, source
        while heap:
            path, vertex = heapq.heappop(heap)
            if done[vertex] == source:
                continue
            done[vertex] = source
            place, a, b, distance, weights, adjacent = 0j, 0j, 0j, 0.0, 0.0, 0
            for edge in range(starts[vertex], starts[vertex + 1]):
                other, step, rotation = neighbors[edge], logs[edge], rotations[edge]
                adjacent |= other == source
                if (
                    done[other] != source
                    or paths[other] >= path
                    or rotation == 0
                    or not trust[other]
                ):
                    continue
                start, turning, mirroring, excess = state[other]
                weight = trust[other] * ((path - paths[other]) / steps[edge]) ** 2
                end = start + (turning * step + mirroring * step.conjugate()) / trust[other]
                turning, mirroring = turning * rotation, mirroring * rotation.conjugate()
                weights, place = weights + weight, place + weight * end
                distance += weight * (excess.real + _length(end))
                a += weight * (mirroring if flips[edge] else turning)
                b += weight * (turning if flips[edge] else mirroring)
            if weights > 1e-20:
                place, a, b, distance = (
                    place / weights,
                    a / weights,
                    b / weights,
                    distance / weights,
                )
            else:
                place, a, b, distance = 0j, (vertex == source) + 0j, 0j, path
            state[vertex] = place, a, b, complex(distance - _length(place))
            trust[vertex] = _length(a) + _length(b)
            inside = distance < OVERSHOOT * radius
            if vertex != source and (inside or adjacent):
                ends[total], found[total] = (
                    (vertex, source, adjacent),
                    (place, a, b, complex(distance)),
                )
                total += 1
            for edge in range(starts[vertex], starts[vertex + 1] if inside else 0):
                other, further = neighbors[edge], path + steps[edge]
                if reached[other] != source or further < paths[other]:
                    paths[other], reached[other] = further, source
                    heapq.heappush(heap, (further, other))
    return ends[:total], found[:total]


@register_jitable
def _length(z: complex) -> float:
    return np.sqrt(z.real * z.real + z.imag * z.imag)  # abs guards against overflow, slowly


@jit
def choose_leaders(starts: Array, neighbors: Array, flips: Array) -> tuple[Array, Array]:
    """In order, each vertex without a leader becomes one, and leads its free neighbours.

    Also returns whether the edge from a vertex to its leader reflects.
    """
    leader, mirrored = np.full(len(starts) - 1, -1), np.zeros(len(starts) - 1, np.bool_)
    for vertex in range(len(leader)):
        if leader[vertex] < 0:
            leader[vertex] = vertex
            for edge in range(starts[vertex], starts[vertex + 1]):
                if leader[neighbors[edge]] < 0:
                    leader[neighbors[edge]], mirrored[neighbors[edge]] = vertex, flips[edge]
    return leader, mirrored
