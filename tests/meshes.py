"""Small meshes of every awkward kind, in float64."""

import math

import torch
from torch_geometric.data import Data

from pyg_gauge import geometry

SEAMED_OBJ = """\ufeff# Two quads. Vertex 3 is unused, and 8 repeats 2.
mtllib missing.mtl
v 0 0 0
v 1 0 0
v 9 9 9
v\t1 1 0 0.5 0.5 0.5
v 0 1 0
vt 0 0
vt 1 1
usemtl a
f 1/1 2/1 4/2 5/2
o second
v 2 0 0
v 2 1 1e-1
v 1 0 0
usemtl b
f -1/2 -3/1 -2/1 4/1
v 8 8 8
"""


def sphere(level, bumps=0.0):
    base = geometry.icosphere(level)
    pos = torch.nn.functional.normalize(base.pos.double(), dim=1)
    return Data(pos=pos * (1 + bumps * torch.sin(5 * pos[:, :1] + 3 * pos[:, 1:2])), face=base.face)


def sheet(rows, columns, place, wrap_rows=False, join=None):
    """Quads on ``place(u, v)``, with u and v from 0 to 1. ``join`` says where a row goes on."""
    i, j = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).T
    pos = torch.stack(
        place(i.double() / (rows - 1 + wrap_rows), j.double() / (columns - (join is None))), 1
    )

    def node(i, j):
        return (
            i if join is None else torch.where(j == columns, join(i), i)
        ) % rows * columns + j % columns

    quads = torch.stack([node(i, j), node(i, j + 1), node(i + 1, j + 1), node(i + 1, j)])
    return Data(
        pos=pos,
        face=quads[:, ((i < rows - 1) | wrap_rows) & ((j < columns - 1) | (join is not None))],
    )


def plane(size=7):
    return sheet(size, size, lambda u, v: (v + 0.3 * u * u, u + 0.1 * v * v, 0 * u))


def tube(radius=0.3, rows=9, columns=24):
    def place(u, v):
        return radius * torch.cos(2 * math.pi * v), radius * torch.sin(2 * math.pi * v), u

    return sheet(rows, columns, place, join=lambda i: i)


def twisted(section, rows, wrap_rows, join):
    def place(u, v):
        (a, b), t = section(u), 2 * math.pi * v
        out = 3 + a * torch.cos(t / 2) - b * torch.sin(t / 2)
        return out * t.cos(), out * t.sin(), a * torch.sin(t / 2) + b * torch.cos(t / 2)

    return sheet(rows, 14, place, wrap_rows, join)


def mobius():
    return twisted(lambda u: (2 * u - 1, 0 * u), 4, False, lambda i: 3 - i)


def klein():
    def figure_eight(u):
        return torch.sin(2 * math.pi * (u + 0.05)), torch.sin(4 * math.pi * (u + 0.05))

    return twisted(figure_eight, 10, True, lambda i: 9 - i)


def extend(mesh, points, faces):
    """More vertices, and faces on which -1 is the last of them."""
    pos = torch.cat([mesh.pos, torch.tensor(points, dtype=torch.float64).view(-1, 3)])
    return Data(
        pos=pos, face=torch.cat([mesh.face, torch.tensor(faces).view(-1, 3).T.long() % len(pos)], 1)
    )


def awkward():
    ball = sphere(1, 0.1)
    a, b, _ = ball.face[:, 0].tolist()
    corner = [[3, 0, 0], [4, 0.1, 0], [3, 1, 0.2]]
    middle = (ball.pos[a] + ball.pos[b]) / 2
    return {
        "closed": sphere(2, 0.1),
        "open, of quads": plane(),
        "symmetric": tube(0.1, columns=8),
        "components and a stray vertex": extend(ball, [[9, 9, 9], *corner], [[-3, -2, -1]]),
        "three faces on an edge": extend(ball, [[0.3, 2, 2]], [[a, b, -1]]),
        "no area": extend(
            ball, [middle.tolist(), ball.pos[a].tolist()], [[a, b, -2], [a, b, -1], [a, a, b]]
        ),
        "sliver": extend(ball, [(middle + 1e-7).tolist()], [[a, b, -1]]),
        "normals that cancel": extend(ball, [*corner, corner[2]], [[-4, -3, -2], [-3, -4, -1]]),
        "Möbius strip": mobius(),
        "Klein bottle": klein(),
    }


def export(mesh, kind):
    """The bytes of a file, as trimesh writes it."""
    import trimesh

    surface = trimesh.Trimesh(mesh.pos.numpy(), mesh.face.T.numpy(), process=False)
    content = surface.export(file_type=kind)
    return content.encode() if isinstance(content, str) else content
