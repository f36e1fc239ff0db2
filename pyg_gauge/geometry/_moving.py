"""The compiled loops of :mod:`~pyg_gauge.geometry.neighbor_list`."""

import numpy as np

from ..kernels.jit import jit

Array = np.ndarray


@jit
def least_length(
    length: float, pos: Array, cells: Array, graph: Array, old_pos: Array, old_cells: Array,
    duals: Array,
) -> float:  # fmt: skip
    """How short a vector between two atoms can be now, if it had at least this length before.

    The cell's change is a strain of all space, which shrinks a vector by at most its norm. What
    the atoms have moved beside that strain shortens it at either end.
    """
    strains, most_strain, most_moved = np.zeros_like(cells), 0.0, 0.0
    for g in range(len(cells)):
        square = 0.0
        for a in range(3):
            for k in range(3):
                for axis in range(3):
                    strains[g, a, k] += duals[g, a, axis] * (
                        cells[g, axis, k] - old_cells[g, axis, k]
                    )
                square += strains[g, a, k] ** 2
        most_strain = np.maximum(most_strain, square)  # which keeps a NaN
    for i in range(len(pos)):
        square = 0.0
        for k in range(3):
            moved = pos[i, k] - old_pos[i, k]
            for a in range(3):
                moved -= old_pos[i, a] * strains[graph[i], a, k]
            square += moved * moved
        most_moved = np.maximum(most_moved, square)
    return length * (1 - np.sqrt(most_strain)) - 2 * np.sqrt(most_moved)


@jit
def keep_closer(
    cutoff: float, pos: Array, cells: Array, graph: Array, pairs: Array, shifts: Array,
    vectors: Array,
) -> tuple[Array, Array]:  # fmt: skip
    """The pairs within the cutoff, and each graph's shortest. Their vectors fill ``vectors``."""
    kept, count = np.empty(len(vectors), np.int64), 0
    least_squares = np.full(len(cells), np.inf)
    for pair in range(len(vectors)):
        j, i, square = pairs[0, pair], pairs[1, pair], 0.0
        g = graph[i]
        for k in range(3):
            offset = 0.0
            for axis in range(3):
                offset += shifts[pair, axis] * cells[g, axis, k]
            step = pos[j, k] - pos[i, k] + offset
            vectors[count, k] = step
            square += step * step
        least_squares[g] = min(least_squares[g], square)
        kept[count] = pair
        count += square < cutoff * cutoff
    edge_index = np.empty((2, count), np.int64)
    for edge in range(count):
        edge_index[0, edge], edge_index[1, edge] = pairs[0, kept[edge]], pairs[1, kept[edge]]
    return edge_index, np.sqrt(least_squares)


@jit
def pull_back(
    gradients: Array, edge_index: Array, vectors: Array, graph: Array, graphs: int
) -> tuple[Array, Array]:
    of_pos, of_strain = np.zeros((len(graph), 3)), np.zeros((graphs, 3, 3))
    for edge in range(len(vectors)):
        j, i = edge_index[0, edge], edge_index[1, edge]
        for k in range(3):
            gradient = np.float64(gradients[edge, k])
            of_pos[j, k] += gradient
            of_pos[i, k] -= gradient
            for a in range(3):
                of_strain[graph[i], a, k] += vectors[edge, a] * gradient
    for g in range(graphs):  # a strain is symmetric
        for a, k in ((0, 1), (0, 2), (1, 2)):
            of_strain[g, a, k] = of_strain[g, k, a] = (of_strain[g, a, k] + of_strain[g, k, a]) / 2
    return of_pos, of_strain
