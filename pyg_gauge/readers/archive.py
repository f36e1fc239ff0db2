"""NetCDF files that together hold a record of weather, divided by time, variable or level."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..geometry.cf import around, find_coordinates
from .netcdf import Stored, open_netcdf
from .variables import Layout, Variable

Files = str | Path | Iterable[str | Path]

NETCDF_SUFFIXES = ".nc", ".nc4", ".cdf", ".netcdf"
_ALONG_THE_GRID = r"^grid_|(^|_)[xy](_|$)"


def find_files(files: Files) -> list[Path]:
    """Each file once, from names, patterns such as ``z_*.nc``, and folders."""
    found: dict[Path, Path] = {}
    for each in [files] if isinstance(files, str | Path) else files:
        path = Path(each).expanduser()
        if path.is_dir():
            inside = (p for p in path.rglob("[!.]*") if p.suffix.lower() in NETCDF_SUFFIXES)
            matches = sorted(inside)
        elif path.exists():
            matches = [path]
        else:
            matches = sorted(map(Path, glob.glob(os.fspath(path), recursive=True)))
        if not matches:
            raise FileNotFoundError(f"No NetCDF file matches {each}")
        found |= {match.resolve(): match for match in matches}
    return list(found.values())


class Archive:
    def __init__(self, paths: Sequence[Path]) -> None:
        if not paths:
            raise ValueError("Expected one or more NetCDF files")
        self.paths, self._datasets = paths, [open_netcdf(path) for path in paths]
        self._pieces: dict[str, list[Stored]] = {}

    def __str__(self) -> str:
        others = len(self.paths) - 1
        return f"{self.paths[0]}" + (f" and {others} more" if others else "")

    def gridded_names(self) -> list[str]:
        names = (name for each in self._datasets for name in each.data_vars if _is_map(each, name))
        return list(dict.fromkeys(names))

    def pieces(self, name: str) -> list[Stored]:
        """The variable in each file that has it."""
        if name not in self._pieces:
            files = zip(self.paths, self._datasets, strict=True)
            self._pieces[name] = [Stored(*file, name) for file in files if name in file[1]]
        if not self._pieces[name]:
            known = ", ".join(self.gridded_names()) or "none on a grid"
            raise ValueError(f"There is no variable '{name}' in {self}. There are: {known}.")
        return self._pieces[name]

    def variable(self, name: str, levels: Sequence[float] = ()) -> Variable:
        """With all its levels. If it has several, ``levels`` may choose among them."""
        described = [piece.variable for piece in self.pieces(name)]
        found = list(dict.fromkeys(level for each in described for level in each.levels))
        if levels and len(found) > 1:
            if lacking := [level for level in levels if level not in found]:
                raise ValueError(
                    f"'{name}' has no level {lacking[0]:g} in {self}. It has "
                    f"{', '.join(f'{level:g}' for level in found)}."
                )
            found = [level for level in found if level in levels]
        return max(described, key=lambda each: bool(each.levels))._replace(levels=found)

    def layout(
        self,
        scalars: Sequence[str],
        vectors: Sequence[Sequence[str]] = (),
        levels: Sequence[float] = (),
    ) -> Layout:
        names = [*scalars, *(name for pair in vectors for name in pair)]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"'{repeated[0]}' is named twice")
        pairs = [_vector([self.variable(name, levels) for name in pair]) for pair in vectors]
        return Layout([self.variable(name, levels) for name in scalars], pairs)


def _is_map(dataset: Any, name: str) -> bool:
    try:
        axes = find_coordinates(around(dataset, name))
    except ValueError:
        return False
    is_bounds = any(name in (axis.name, axis.attrs.get("bounds")) for axis in axes)
    return not is_bounds and dataset[name].dtype.kind in "iufb"


def _vector(parts: Sequence[Variable]) -> tuple[Variable, Variable]:
    names = ",".join(each.name for each in parts)
    if len(parts) != 2:
        raise ValueError(f"A vector is an eastward and a northward variable, as u,v, not {names}")
    east, north = parts
    meanings = [each.attrs.get("standard_name", "") for each in parts]
    if "northward" in meanings[0] or "eastward" in meanings[1]:
        raise ValueError(f"Name the eastward part of {names} first")
    if any(re.search(_ALONG_THE_GRID, meaning) for meaning in meanings):
        raise ValueError(
            f"{names} are components along the grid's own axes ({meanings[0]}). Turn them to east "
            "and north, or name them as scalars."
        )
    if set(east.levels) != set(north.levels):
        raise ValueError(f"The two parts of {names} have different levels")
    return east, north._replace(levels=east.levels)
