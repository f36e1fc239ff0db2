"""The 60 rotations of the icosahedron, and the atlas of five charts."""

from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import Data

from ..groups import field_type
from .sphere import C6, chart_nodes, icosphere, level_of, node_positions
from .surface_edges import SurfaceEdges, singular_nodes

# The step in (row, column) of each of the six directions.
CHART_STEPS = ((0, 1), (-1, 1), (-1, 0), (0, -1), (1, -1), (1, 0))


def icosahedral_rotations(dtype: torch.dtype | None = None) -> Tensor:
    """``[60, 3, 3]``, the identity first. Each takes the first edge to another directed edge."""
    b, a = node_positions(0)[icosphere(0).edge_index]
    normal = normalize(torch.linalg.cross(a, b), dim=1)
    axes = torch.stack([a, normal, torch.linalg.cross(a, normal)], dim=2)
    return (axes @ axes[0].T).to(dtype or torch.get_default_dtype())


def draw_rotations(kind: str, count: int, generator: np.random.Generator) -> Tensor:
    """``[count, 3, 3]``: identities, some of the icosahedron's 60 rotations, or any at all."""
    if kind not in ("none", "icosahedral", "random"):
        raise ValueError(f"'rotation' must be none, icosahedral or random, got {kind!r}")
    if kind == "random":
        matrices = Rotation.from_quat(generator.normal(size=(count, 4))).as_matrix()
        return torch.from_numpy(matrices).to(torch.get_default_dtype())
    return icosahedral_rotations()[
        generator.integers(60 if kind == "icosahedral" else 1, size=count)
    ]


def rotation_action(sphere: Data, rotation: Tensor) -> tuple[Tensor, Tensor]:
    """For each node: the node that ``rotation`` moves there, and the C6 angle its frame turns by.

    A corner's frame turns by a multiple of 72°, and gets the nearest angle.
    """
    pos, frame, rotation = (t.detach().cpu().double() for t in (sphere.pos, sphere.frame, rotation))
    distance, nearest = cKDTree(pos.numpy()).query((pos @ rotation).numpy())
    if distance.max() > 1e-5 or torch.linalg.det(rotation) < 0:
        raise ValueError("This is none of the 60 rotations of geometry.icosahedral_rotations()")
    source = torch.from_numpy(nearest)
    moved_axis = frame @ (frame[source, 0] @ rotation.T)[:, :, None]
    angle = C6.snap(torch.atan2(moved_axis[:, 1, 0], moved_axis[:, 0, 0]))
    return source.to(sphere.pos.device), angle.to(sphere.pos.device)


def rotate_field(x: Tensor, fields: Any, sphere: Data, rotation: Tensor) -> Tensor:
    """The field ``[..., N, dim]`` after one of the 60 rotations, a ``[3, 3]`` matrix."""
    source, angle = rotation_action(sphere, rotation)
    if x.size(-2) != len(source):
        raise ValueError(f"The field has {x.size(-2)} nodes, and the sphere {len(source)}")
    return field_type(fields, C6).transform(x[..., source, :], angle)


@cache
def _atlas(level: int) -> tuple[Tensor, Tensor]:
    """The node in each cell of the padded charts, or -1, and the angle of its transporter."""
    n, sphere = 2**level, icosphere(level)
    edges = SurfaceEdges.unpack(sphere.edge_geom.double())
    regular = ~edges.is_singular(1)
    sender, receiver = sphere.edge_index[:, regular]
    step = torch.tensor(CHART_STEPS)[C6.steps(edges.direction[regular])]
    row, column = receiver // (2 * n) % n + 1, receiver % (2 * n) + 1
    cells = receiver // (2 * n * n), row + step[:, 0], column + step[:, 1]
    nodes, angles = torch.full((5, n + 2, 2 * n + 2), -1), torch.zeros(5, n + 2, 2 * n + 2).double()
    nodes[cells], angles[cells] = sender, C6.snap(edges.turn[regular])
    nodes[:, :-1, 1:] = chart_nodes(level)
    angles[
        (nodes < 0)
        | singular_nodes(sphere.edge_index, sphere.edge_geom, sphere.num_nodes, C6)[nodes]
    ] = 0
    return nodes.flatten(), angles.flatten()


def to_charts(x: Tensor, fields: Any = None) -> Tensor:
    """A field ``[..., N, dim]`` as the paper's padded charts, ``[..., 5, n + 2, 2n + 2, dim]``.

    The border holds neighbours from other charts, turned into this chart's frame, and the poles.
    The field must be in the gauge that :func:`icosphere` gives; ``fields`` defaults to scalars.
    """
    level = level_of(x.size(-2))
    nodes, angles = (tensor.to(x.device) for tensor in _atlas(level))
    cells = torch.where(nodes[:, None] >= 0, x[..., nodes, :], 0)
    if fields is not None:
        cells = field_type(fields, C6).transform(cells, angles)
    return cells.unflatten(-2, (5, 2**level + 2, -1))


def from_charts(charts: Tensor) -> Tensor:
    """The inverse of :func:`to_charts`."""
    if charts.dim() < 4 or charts.size(-4) != 5 or charts.size(-2) != 2 * charts.size(-3) - 2:
        raise ValueError(f"Expected charts [..., 5, n + 2, 2n + 2, dim], got {list(charts.shape)}")
    poles = charts[..., 0, [0, -2], [1, -1], :]
    return torch.cat([charts[..., 1:-1, 1:-1, :].flatten(-4, -2), poles], dim=-2)
