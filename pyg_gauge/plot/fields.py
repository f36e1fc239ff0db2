"""Fields on the icosphere and on meshes."""

from typing import Any

import numpy as np
import torch
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from torch import Tensor
from torch_geometric.data import Data

from ..geometry import icosphere, to_charts, vectors_to_3d
from ..geometry.latlon import unit_vectors
from ..geometry.mesh import read_mesh_arrays
from ..geometry.sphere import chart_nodes, level_of
from ..geometry.triangles import corners


def _field(x: Any) -> Tensor:
    x = torch.as_tensor(x).detach().cpu().double()
    x = x[:, None] if x.dim() == 1 else x
    if x.dim() != 2 or x.size(1) > 2:
        raise ValueError(f"Expected one scalar [N, 1] or one vector [N, 2], got {list(x.shape)}")
    return x


def _colors(x: Tensor) -> np.ndarray:
    return (x[..., 0] if x.size(-1) == 1 else x.norm(dim=-1)).numpy()


def _new_axes() -> Any:
    return Figure(figsize=(4.8, 4), dpi=130, layout="constrained").subplots()


def _arrow_scale(x: Tensor, per_unit: float) -> float:
    return float(np.nanquantile(_colors(x), 0.95)) * per_unit or 1.0


def plot_globe(
    x: Any,
    sphere: Data | None = None,
    center: tuple[float, float] = (30.0, 0.0),
    axes: Any = None,
    **style: Any,
) -> Figure:
    """A scalar ``[N, 1]`` in colour, or a vector ``[N, 2]`` as arrows over its length.

    Args:
        x: The field.
        sphere: Its icosphere, needed only if the gauge was changed.
        center: The latitude and longitude that face the viewer.
        axes: Where to draw. By default a new figure, with a colour bar.
        style: For Matplotlib's ``tripcolor``, such as ``cmap``, ``vmin`` and ``vmax``.
    """
    x = _field(x)
    level = level_of(len(x))
    sphere = icosphere(level) if sphere is None else sphere.clone().cpu()
    up, east, north = unit_vectors(*np.array(center))
    screen, pos, face = np.stack([east, north], axis=1), sphere.pos.numpy(), sphere.face.T.numpy()
    colors, points, depth = _colors(x), pos @ screen, pos @ up
    shown = (depth[face].mean(axis=1) > 0) & np.isfinite(colors[face]).all(axis=1)
    target = _new_axes() if axes is None else axes
    mesh = target.tripcolor(*points.T, face[shown], colors, shading="gouraud", **style)
    if x.size(1) == 2:
        step = 2 ** max(level - 3, 0)
        nodes = chart_nodes(level)[:, ::step, ::step].unique().numpy()
        nodes = nodes[depth[nodes] > 0.1]
        arrows = vectors_to_3d(x, sphere).numpy()[nodes] @ screen
        scale = _arrow_scale(x, 8)
        target.quiver(
            *points[nodes].T, *arrows.T, color="white", scale=scale, scale_units="xy", pivot="mid"
        )
    target.set(aspect="equal", xlim=(-1.02, 1.02), ylim=(-1.02, 1.02))
    target.set_axis_off()
    if axes is None:
        target.figure.colorbar(mesh, shrink=0.8)
    return target.figure


def plot_charts(x: Any, **style: Any) -> Figure:
    """A field as in :func:`plot_globe`, on the five charts. ``style`` is for ``imshow``."""
    x = _field(x)
    charts = to_charts(x)[:, 1:-1, 1:-1]
    colors, size = _colors(charts), charts.size(1)
    style = {"vmin": np.nanmin(colors), "vmax": np.nanmax(colors)} | style
    figure = Figure(figsize=(11, 1.5), dpi=130, layout="constrained")
    for number, axes in enumerate(figure.subplots(1, 5)):
        image = axes.imshow(colors[number], **style)
        if x.size(1) == 2:
            cells = np.arange(size // 12, 2 * size, max(size // 6, 1))
            rows = cells[cells < size]
            along, across = charts[number][rows][:, cells].permute(2, 0, 1).numpy()
            # A chart shears the hexagonal lattice into a square one.
            arrows = along + across / 3**0.5, 2 * across / 3**0.5
            axes.quiver(cells, rows, *arrows, color="white", scale=_arrow_scale(x, 12), pivot="mid")
        axes.set(xticks=[], yticks=[], title=f"Chart {number}")
    figure.colorbar(image, ax=figure.axes)
    return figure


def plot_mesh(
    x: Any,
    mesh: Data,
    toward: tuple[float, float, float] = (1.0, 0.4, 0.6),
    up: tuple[float, float, float] = (0.0, 1.0, 0.0),
    axes: Any = None,
    **style: Any,
) -> Figure:
    """A field as in :func:`plot_globe`, on a shaded mesh. A vector needs the mesh's ``frame``.

    Args:
        x: The field.
        mesh: Its ``pos`` and ``face``.
        toward: The direction from the mesh to the viewer.
        up: The direction that points up in the picture.
        axes: Where to draw. By default a new figure, with a colour bar.
        style: For Matplotlib's ``PolyCollection``, such as ``cmap`` and ``clim``.
    """
    x, (pos, triangles) = _field(x), read_mesh_arrays(mesh.pos, mesh.face)
    right = np.cross(up, toward)
    view = np.stack([right, np.cross(toward, right), toward], axis=1)
    view /= np.linalg.norm(view, axis=0)
    points, depth = (pos @ view)[:, :2], pos @ view[:, 2]
    triangles = triangles[depth[triangles].mean(axis=1).argsort()]  # the nearest are painted last
    faces = PolyCollection(
        list(points[triangles]), array=_colors(x)[triangles].mean(axis=1), **style
    )
    light = 0.45 + 0.55 * np.abs(corners(pos, triangles).normals @ view[:, 2:])
    shaded = faces.to_rgba(np.asarray(faces.get_array()))[:, :3] * light.clip(max=1)
    target = _new_axes() if axes is None else axes
    target.add_collection(PolyCollection(list(points[triangles]), color=shaded, linewidth=0.2))
    if x.size(1) == 2:
        # The nearest vertex in each square of the picture is one that is not hidden.
        size, nearest = np.ptp(points, axis=0).max() / 24, (-depth).argsort()
        shown = nearest[np.unique(points[nearest] // size, axis=0, return_index=True)[1]]
        arrows = vectors_to_3d(x, mesh).numpy()[shown] @ view[:, :2]
        scale = _arrow_scale(x, 0.8 / size)
        target.quiver(
            *points[shown].T, *arrows.T, color="white", scale=scale, scale_units="xy", pivot="mid"
        )
    target.set(aspect="equal")
    target.autoscale()
    target.set_axis_off()
    if axes is None:
        target.figure.colorbar(faces, ax=target, shrink=0.8)
    return target.figure
