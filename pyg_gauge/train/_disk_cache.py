"""States that are read and prepared once, and then kept on disk for the rest of a run."""

import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..readers.series import Series

_TIMES_IN_A_BLOCK = 16  # neighbours in time are wanted together, and are cheaper to read together
_SPARE_BYTES = 2 << 30  # on a disk that is fuller, states are prepared again instead


class DiskCache:
    """Its file has no name, so the system removes it however the process ends."""

    def __init__(
        self,
        series: Series,
        times: np.ndarray,
        prepare: Callable[[Tensor], Tensor],
        folder: Path | None,
    ) -> None:
        self._series, self._times, self._prepare = series, times, prepare
        self._folder = folder or tempfile.gettempdir()
        self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._block = min(series.block, _TIMES_IN_A_BLOCK)
        self._offsets: dict[float, int] = {}
        self._unknown: Tensor | None = None

    def __call__(self, times: np.ndarray) -> Tensor:
        """``[times, rows, channels]``. A time that is NaN gives a state of NaN."""
        found = {time: self._state(time) for time in times[~np.isnan(times)]}
        assert self._unknown is not None
        return torch.stack([found.get(time, self._unknown) for time in times])

    def _state(self, time: float) -> Tensor:
        if time in self._offsets and self._unknown is not None:
            state = torch.empty(self._unknown.shape, dtype=self._unknown.dtype)
            self._file.seek(self._offsets[time])
            self._file.readinto(state.numpy().data)
            return state
        block, place = divmod(int(np.searchsorted(self._times, time)), self._block)
        times = self._times[block * self._block :][: self._block]
        with torch.no_grad():
            states = self._prepare(torch.from_numpy(self._series.read(times))).cpu().contiguous()
        self._unknown = states.new_tensor(torch.nan).expand(states.shape[1:])
        if shutil.disk_usage(self._folder).free > _SPARE_BYTES + states.nbytes:
            for each, state in zip(times, states, strict=True):
                self._offsets[each] = self._file.seek(0, 2)
                self._file.write(state.numpy().data)
        return states[place]
