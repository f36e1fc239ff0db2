"""The cells of a weather file or an image, whatever their layout."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from . import latlon
from .delaunay import Delaunay

Array = np.ndarray

# In degrees. Files round their coordinates to float32, or to a few decimals.
_TOLERANCE = 2e-3


class EarthGrid:
    """Rows and columns of latitude and longitude, or cells that each have their own of both.

    Args:
        lat: In degrees.
        lon: The same.
        scattered: Two lists of one length name single points, and not rows and columns. Arrays of
            two or more dimensions always do.
    """

    def __init__(self, lat: Any, lon: Any, scattered: bool = False) -> None:
        lat, lon = (np.array(np.asarray(values), np.float64) for values in (lat, lon))
        self.is_scattered = scattered or lat.ndim > 1
        for name, values in (("lat", lat), ("lon", lon)):
            if not values.ndim or len(np.unique(values)) < 2 or not np.isfinite(values).all():
                raise ValueError(f"'{name}' must list two or more finite degrees")
        if lat.shape != lon.shape and (self.is_scattered or lon.ndim > 1):
            raise ValueError(f"'lat' has the shape {list(lat.shape)}, and 'lon' {list(lon.shape)}")
        if np.abs(lat).max() > 90 + 1e-4:
            raise ValueError(f"'lat' reaches {np.abs(lat).max():g}°. Are 'lat' and 'lon' swapped?")
        if np.abs(lat).max() < 1.58 and 6.0 < np.ptp(lon) < 6.29:
            raise ValueError("'lat' and 'lon' look like radians. Give degrees.")
        if not self.is_scattered and len(np.unique(lat)) < len(lat):
            raise ValueError("'lat' lists a latitude twice. For single points, say scattered=True.")
        self.lat, self.lon = lat.clip(-90, 90), lon
        self.shape: tuple[int, ...] = lat.shape if self.is_scattered else (len(lat), len(lon))
        self.size = math.prod(self.shape)

    def __str__(self) -> str:
        ranges = (f"{each.min():g}° to {each.max():g}°" for each in (self.lat, self.lon))
        shape = " x ".join(map(str, self.shape))
        return "{} cells at latitudes {} and longitudes {}".format(shape, *ranges)

    def degrees(self) -> tuple[Array, Array]:
        """The latitude and the longitude of each cell, ``[cells]``."""
        lat, lon = np.broadcast_arrays(
            self.lat if self.is_scattered else self.lat[:, None], self.lon
        )
        return lat.ravel(), lon.ravel()

    @cached_property
    def _triangles(self) -> Delaunay:
        return Delaunay(latlon.unit_vectors(*self.degrees())[0])

    @cached_property
    def areas(self) -> Array:
        """Of each cell on the unit sphere, ``[cells]``."""
        if self.is_scattered:
            return self._triangles.areas()
        return latlon.cell_areas(self.lat, self.lon).ravel()

    def to_sphere(self, pos: Array, face: Array) -> Any:
        """The weights ``[nodes, cells]``. A row sums to the share of its node that is covered."""
        if self.is_scattered:
            return latlon.points_to_sphere(pos, face, self._triangles, self.size)
        return latlon.grid_to_sphere(pos, face, self.lat, self.lon)

    def from_sphere(self, pos: Array, face: Array) -> Any:
        """The weights ``[cells, nodes]``."""
        if self.is_scattered:
            return latlon.sphere_to_points(pos, face, *self.degrees(), self.areas)
        return latlon.sphere_to_grid(pos, face, self.lat, self.lon)

    def places_in(self, other: "EarthGrid") -> Array | None:
        """Each cell's number in ``other``, or ``None`` unless that has the same cells.

        Its rows may run the other way, and its columns may start elsewhere.
        """
        if (self.shape, self.is_scattered) != (other.shape, other.is_scattered):
            return None
        if self.is_scattered:
            same = _agree(self.lat, other.lat) and _agree(self.lon, other.lon)
            return np.arange(self.size) if same else None
        places = []
        for ours, theirs in ((self.lat, other.lat), (self.lon, other.lon)):
            order, other_order = (
                ((each + _TOLERANCE) % 360).argsort(kind="stable") for each in (ours, theirs)
            )
            if not _agree(ours[order], theirs[other_order]):
                return None
            places.append(other_order[order.argsort()])
        return (places[0][:, None] * len(self.lon) + places[1]).ravel()


def _agree(first: Array, second: Array) -> bool:
    return bool((np.abs((first - second + 180) % 360 - 180) <= _TOLERANCE).all())
