"""Meshes as users bring them: OBJ, OFF, PLY and STL."""

import io
import re
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from .._extras import require
from ..geometry.mesh import read_mesh_arrays

MESH_SUFFIXES = (".obj", ".off", ".ply", ".stl")


def read_mesh(path: str | Path) -> Data:
    """Read one surface: ``pos``, triangles in ``face``, and ``vertex_map``.

    Vertices keep the file's order. Those at exactly the same place, as on a texture seam or in an
    STL file, become the first of them; ``vertex_map`` gives the node of each vertex of the file.
    """
    require("trimesh")
    return parse_mesh(Path(path).read_bytes(), str(path))


def parse_mesh(content: bytes, name: str) -> Data:
    require("trimesh")
    import trimesh

    suffix = Path(name).suffix.lower()
    if suffix not in MESH_SUFFIXES:
        raise ValueError(f"Cannot read {name}: the known endings are {', '.join(MESH_SUFFIXES)}")
    try:
        content = content.removeprefix(b"\xef\xbb\xbf")
        stream = io.BytesIO(_bare_obj(content) if suffix == ".obj" else content)
        options = {"maintain_order": True, "fix_texture": False, "skip_materials": True}
        mesh = trimesh.load_mesh(stream, suffix[1:], process=False, **options)
        pos, face = torch.tensor(np.array(mesh.vertices)), torch.tensor(np.array(mesh.faces)).T
        if face.numel() == 0:
            raise ValueError("It has no faces")
        points, _ = read_mesh_arrays(pos, face)
    except Exception as error:  # trimesh raises many kinds
        raise ValueError(f"Cannot read {name}: {error}") from error
    _, first, place = np.unique(points + 0.0, axis=0, return_index=True, return_inverse=True)
    kept, vertex_map = torch.from_numpy(first[place]).unique(return_inverse=True)
    return Data(
        pos=pos[kept].to(torch.get_default_dtype()), face=vertex_map[face], vertex_map=vertex_map
    )


def _bare_obj(content: bytes) -> bytes:
    """Only vertices and faces: trimesh splits vertices by texture, normal and material."""
    text = re.sub(r"\\\r?\n", " ", content.decode("latin-1"))
    vertices: list[str] = []
    faces = []
    for line in text.splitlines():
        keyword, *values = line.partition("#")[0].split() or [""]
        if keyword.lower() == "v":
            if len(values) < 3:
                raise ValueError(f"Vertex {len(vertices) + 1} lacks a coordinate")
            vertices.append("v {!r} {!r} {!r}".format(*map(float, values[:3])))
        elif keyword.lower() == "f":
            # A negative index counts back from the vertices so far.
            indices = [int(value.partition("/")[0]) for value in values]
            faces.append([i + len(vertices) + 1 if i < 0 else i for i in indices])
    for number, face in enumerate(faces, 1):
        if bad := [i for i in face if not 1 <= i <= len(vertices)]:
            raise ValueError(
                f"Face {number} has the index {bad[0]}, but there are {len(vertices)} vertices"
            )
    return "\n".join([*vertices, *(f"f {' '.join(map(str, face))}" for face in faces), ""]).encode()
