"""From recordings at a few sizes to the steps at any size.

Every whole number in a recording, such as a shape, a stride or a kernel's argument, is fitted as an
affine function of the inputs' sizes. The fit must be exact, and must hold on one recording more
than it needs.
"""

from collections.abc import Sequence

import numpy as np

from .steps import Affine, CannotReplay, Trace, find, substitute


class Template:
    """What the recordings so far have in common.

    Args:
        extrapolates: Trust the fit beyond the range of sizes that was recorded. That is wrong for
            code that branches on a size.
    """

    def __init__(self, extrapolates: bool) -> None:
        self.extrapolates = extrapolates
        self._skeleton: Trace | None = None
        self._samples: dict[tuple[int, ...], np.ndarray] = {}
        self._repeated: set[tuple[int, ...]] = set()  # the sizes that were recorded twice
        self._is_exact = self._is_confirmed = False
        self._free: list[int] = []  # the sizes that determine the others
        self._size_factors = self._factors = np.zeros((0, 0), np.int64)

    def add(self, sizes: Sequence[int], trace: Trace) -> bool:
        """Take in a recording. True if the fit has changed."""
        skeleton, numbers = substitute(int, lambda _: 0, trace), np.array(list(find(int, trace)))
        if self._skeleton is not None and skeleton != self._skeleton:
            raise CannotReplay("Its operations differ from call to call")
        self._skeleton, key = skeleton, tuple(sizes)
        point = self._point(key)
        expected = self._samples.get(key) if point is None else self._factors @ point
        if expected is not None and (expected != numbers).any():
            raise CannotReplay("Its shapes or arguments do not follow from the sizes of its inputs")
        if key in self._samples:
            self._repeated.add(key)
        elif point is not None:
            self._is_confirmed = True
        self._samples[key] = numbers
        self._least, self._most = (f(list(self._samples), axis=0) for f in (np.min, np.max))
        if point is None:
            self._fit(self._samples)
            # Few recordings may allow no fit in whole numbers, but this size can be replayed.
            if not self._is_exact and key in self._repeated:
                self._fit({key: numbers})
        return point is None

    def _fit(self, samples: dict[tuple[int, ...], np.ndarray]) -> None:
        sizes = np.array(list(samples))
        ones = np.ones((len(sizes), 1), np.int64)
        # The smallest first: the others are then whole multiples, as atoms are of molecules.
        self._free = []
        for column in np.argsort(np.ptp(sizes, axis=0), kind="stable").tolist():
            basis = sizes[:, [*self._free, column]] - sizes[0, [*self._free, column]]
            if np.linalg.matrix_rank(basis) > len(self._free):
                self._free.append(column)
        points = np.hstack([ones, sizes[:, self._free]])
        values = np.hstack([sizes, np.array(list(samples.values()))])
        # Relative to the first recording, since an address or a sentinel is too large for a float.
        changes = (points[:, 1:] - points[0, 1:]).astype(float), (values - values[0]).astype(float)
        slopes = np.linalg.lstsq(*changes, rcond=None)[0].round().astype(np.int64)
        factors = np.vstack([values[0] - points[0, 1:] @ slopes, slopes]).T
        self._is_exact = bool((points @ factors.T == values).all())
        self._size_factors, self._factors = np.split(factors, [sizes.shape[1]])
        self._is_confirmed = self._is_exact and len(sizes) > points.shape[1]

    def _point(self, sizes: Sequence[int]) -> tuple[int, ...] | None:
        point = 1, *(sizes[column] for column in self._free)
        fits = self._is_exact and (self._size_factors @ point).tolist() == list(sizes)
        return point if fits else None

    def locate(self, sizes: Sequence[int]) -> tuple[int, ...] | None:
        """Where to evaluate the :class:`Affine` numbers, if the template holds for these sizes."""
        if not self._is_confirmed:
            return self._point(sizes) if tuple(sizes) in self._repeated else None
        if not (self.extrapolates or ((self._least <= sizes) & (sizes <= self._most)).all()):
            return None
        return self._point(sizes)

    def fitted(self) -> Trace:
        rows = iter(self._factors.tolist())

        def number(_: int) -> int | Affine:
            row = next(rows)
            return Affine(tuple(row)) if any(row[1:]) else row[0]

        return substitute(int, number, self._skeleton)
