"""Flat grids."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..groups import Group, PlanarGroup, planar_group
from ..groups.stencil import check_rings
from ._limits import check_memory
from .surface_edges import SurfaceEdges, group_code

# Whether rows wrap, whether columns wrap, and whether wrapping the columns mirrors the rows.
_TOPOLOGIES = {
    "torus": (True, True, False),
    "plane": (False, False, False),
    "cylinder": (False, True, False),
    "mobius": (False, True, True),
    "klein": (True, True, True),
}


def lattice_edges(down: Tensor, across: Tensor, flip: Tensor, group: PlanarGroup) -> SurfaceEdges:
    """The geometry of edges whose senders lie so many rows down and columns across."""
    down, across = down.double(), across.double()
    is_adjacent = torch.maximum(down.abs(), across.abs()) <= 1
    return SurfaceEdges(
        direction=torch.atan2(down, across) % (2 * math.pi),
        distance=torch.hypot(down, across),
        turn=torch.tensor(0),
        flip=flip,
        weight=0.5 ** (down.abs() + across.abs()) * is_adjacent,
        singular=torch.tensor(0),
        group=torch.tensor(group_code(group)),
    )


def grid(
    shape: int | Sequence[int], group: Group | str = "C1", topology: str = "torus", rings: int = 1
) -> Data:
    """A line or a rectangle of pixels, each joined to those around it.

    Nodes are numbered row by row. ``pos`` is ``(column, row, 0)``, and every ``frame`` is the x
    and y axes.

    Args:
        shape: ``length`` or ``(rows, columns)``.
        group: ``"C1"``, ``"C2"``, ``"C4"``, ``"D1"``, ``"D2"`` or ``"D4"``.
        topology: ``"torus"``; ``"plane"``, which is zero padding; ``"cylinder"``, which joins the
            last column to the first; or ``"mobius"`` and ``"klein"``, which join them upside down.
        rings: 1 joins 3x3 pixels, 2 joins 5x5, and so on. Give the layer the same.
    """
    sizes, group = (shape,) if isinstance(shape, int) else tuple(shape), planar_group(group)
    if len(sizes) not in (1, 2) or min(sizes) < 1:
        raise ValueError(f"'shape' must be a length or (rows, columns), all positive, got {shape}")
    if group.rotations not in (1, 2, 4) or (len(sizes) == 1 and group.rotations == 4):
        choices = "C1, C2, D1 or D2" if len(sizes) == 1 else "C1, C2, C4, D1, D2 or D4"
        raise ValueError(f"This grid does not have the symmetry {group}. Use {choices}.")
    if (name := topology.lower().replace("ö", "o").replace("oe", "o")) not in _TOPOLOGIES:
        raise ValueError(f"'topology' must be one of {', '.join(_TOPOLOGIES)}, got '{topology}'")
    wrap_rows, wrap_columns, mirror = _TOPOLOGIES[name]
    if mirror and not group.reflections:
        suitable = PlanarGroup(group.rotations, True)
        raise ValueError(f"Transport on '{topology}' reflects, and {group} cannot. Use {suitable}.")
    height, width = (1, *sizes)[-2:]
    reach = range(-check_rings(rings), rings + 1)
    steps = [s for s in itertools.product(reach if len(sizes) == 2 else (0,), reach) if any(s)]
    check_memory(len(steps) * height * width, f"A grid of {height} x {width}", "a smaller shape")

    down, across = torch.tensor(steps).T
    receiver = torch.arange(height * width)[:, None]
    row, column = receiver // width + down, receiver % width + across
    past_row, past_column = (row < 0) | (row >= height), (column < 0) | (column >= width)
    flip = (column // width % 2 == 1) & mirror
    sender = torch.where(flip, height - 1 - row, row) % height * width + column % width
    exists = (~past_row | wrap_rows) & (~past_column | wrap_columns)
    receiver, step = exists.nonzero().T
    edges = lattice_edges(down[step], across[step], flip[exists], group)
    pos = torch.cartesian_prod(torch.arange(1), torch.arange(height), torch.arange(width)).flip(1)
    return Data(
        pos=pos.to(torch.get_default_dtype()),
        frame=torch.eye(2, 3).repeat(height * width, 1, 1),
        edge_index=torch.stack([sender[exists], receiver]),
        edge_geom=edges.pack(),
    )
