"""``pyg-gauge predict`` for gridded models."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from .._files import atomic_path
from ..models.gridded.files import predicted_frames
from ..readers.archive import NETCDF_SUFFIXES, find_files
from .output import check_output


def write_netcdf(
    model: Any,
    inputs: Sequence[str],
    output: Path | None,
    steps: int | None,
    dates: Sequence[str] | None,
) -> None:
    if output is None:
        raise ValueError("This model writes NetCDF. Name the file, as in --output forecast.nc")
    paths = find_files(inputs)
    check_output(output, NETCDF_SUFFIXES, map(str, paths))
    frames = predicted_frames(model, paths, steps, dates)
    first = next(frames)
    with atomic_path(output.resolve()) as path:
        first.to_netcdf(path, engine="netcdf4", unlimited_dims=["time"])
        _append(path, iter(tqdm(frames, total=steps, initial=1, leave=False, disable=None)))


def _append(path: Path, frames: Iterator[Any]) -> None:
    """xarray cannot add records to a file, and a long forecast need not fit in memory."""
    import netCDF4

    with netCDF4.Dataset(path, "a") as file:
        for record, frame in enumerate(frames, 1):
            for name, variable in frame.variables.items():
                if "time" in variable.dims:
                    file[name][record] = variable.values[0]
