"""Fields on the icosphere."""

from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch_geometric.data import Data

from ..geometry import icosphere, to_charts, vectors_to_3d
from ..geometry.latlon import unit_vectors
from ..geometry.sphere import chart_nodes, level_of


def _field(x: Any) -> Tensor:
    x = torch.as_tensor(x).detach().cpu().double()
    x = x[:, None] if x.dim() == 1 else x
    if x.dim() != 2 or x.size(1) > 2:
        raise ValueError(f"Expected one scalar [N, 1] or one vector [N, 2], got {list(x.shape)}")
    return x


def _colors(x: Tensor) -> np.ndarray:
    return (x[..., 0] if x.size(-1) == 1 else x.norm(dim=-1)).numpy()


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
    target = Figure(figsize=(4.8, 4), dpi=130, layout="constrained").subplots() if axes is None else axes
    mesh = target.tripcolor(*points.T, face[shown], colors, shading="gouraud", **style)
    if x.size(1) == 2:
        step = 2 ** max(level - 3, 0)
        nodes = chart_nodes(level)[:, ::step, ::step].unique().numpy()
        nodes = nodes[depth[nodes] > 0.1]
        arrows = vectors_to_3d(x, sphere).numpy()[nodes] @ screen
        scale = _arrow_scale(x, 8)
        target.quiver(*points[nodes].T, *arrows.T, color="white", scale=scale, scale_units="xy", pivot="mid")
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
