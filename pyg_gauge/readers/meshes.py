"""Meshes as users bring them: OBJ, OFF, PLY and STL."""

import io
import re
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from .._extras import require
from ..geometry.triangles import Array, check_mesh

MESH_SUFFIXES = (".obj", ".off", ".ply", ".stl")
_END = 10**15  # stands after each face, so that all of them parse as one line


def read_mesh(path: str | Path) -> Data:
    """Read one surface: ``pos``, triangles in ``face``, and ``vertex_map``.

    Vertices keep the file's order. Those at exactly the same place, as on a texture seam or in an
    STL file, become the first of them; ``vertex_map`` gives the node of each vertex of the file.
    """
    return parse_mesh(Path(path).read_bytes(), str(path))


def parse_mesh(content: bytes, name: str) -> Data:
    suffix = Path(name).suffix.lower()
    if suffix not in MESH_SUFFIXES:
        raise ValueError(f"Cannot read {name}: the known endings are {', '.join(MESH_SUFFIXES)}")
    content = content.removeprefix(b"\xef\xbb\xbf")
    try:
        if suffix in (".obj", ".off"):
            text = content.decode("latin-1").replace("\r\n", "\n").replace("\r", "\n")
            text = re.sub(r"#.*", "", text.lower()).replace("\\\n", " ")
            pos, triangles = _parse_obj(text) if suffix == ".obj" else _parse_off(text)
        else:
            pos, triangles = _parse_with_trimesh(content, suffix)
        if not len(triangles):
            raise ValueError("It has no faces")
        check_mesh(pos, triangles.T)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"Cannot read {name}: {error}") from error
    kept, vertex_map = _join_copies(pos)
    return Data(
        pos=torch.from_numpy(pos[kept]).to(torch.get_default_dtype()),
        face=torch.from_numpy(vertex_map[triangles.T]).contiguous(),
        vertex_map=torch.from_numpy(vertex_map),
    )


def _join_copies(pos: Array) -> tuple[Array, Array]:
    """Whether each vertex is the first at its place, and the number of that one among those."""
    order = np.lexsort(pos.T)
    is_first = np.r_[True, np.diff(pos[order], axis=0).any(axis=1)]
    first = np.empty_like(order)
    first[order] = order[is_first][is_first.cumsum() - 1]
    kept = first == np.arange(len(pos))
    return kept, (kept.cumsum() - 1)[first]


def _parse_with_trimesh(content: bytes, suffix: str) -> tuple[Array, Array]:
    require("trimesh")
    import trimesh

    options = {"process": False, "fix_texture": False, "skip_materials": True}
    try:
        mesh = trimesh.load_mesh(io.BytesIO(content), suffix[1:], **options)
    except Exception as error:  # it raises many kinds
        raise ValueError(error) from error
    return np.array(mesh.vertices), np.array(mesh.faces)


def _parse_obj(text: str) -> tuple[Array, Array]:
    """trimesh would split vertices by texture, normal and material."""
    text = re.sub(r"\n[ \t]+", "\n", f"\n{text}")
    pos, faces = _coordinates(re.findall(r"\nv[ \t](.*)", text)), re.findall(r"\nf[ \t](.*)", text)
    numbers = re.sub(r"/\S*", "", f" {_END} ".join([*faces, ""]))
    values = np.loadtxt([numbers], np.int64, ndmin=1) if faces else np.zeros(0, np.int64)
    sizes = np.diff(np.flatnonzero(values == _END), prepend=-1) - 1
    indices = values[values != _END]
    if indices.min(initial=0) < 0:  # which counts back from the vertices so far
        is_vertex = np.array(re.findall(r"\n([vf])[ \t]", text)) == "v"
        indices += (indices < 0) * (is_vertex.cumsum()[~is_vertex].repeat(sizes) + 1)
    return pos, _fans(indices, sizes, len(pos), 1)


def _parse_off(text: str) -> tuple[Array, Array]:
    """trimesh would not name an index that is out of range."""
    if not (header := re.match(r"\s*[cn]*off\s*(\d+)\s+(\d+).*", text)):
        raise ValueError("It does not start with OFF and the numbers of vertices and faces")
    vertices, faces = map(int, header.groups())
    lines = list(filter(str.strip, text[header.end() :].split("\n")))
    if len(lines) < vertices + faces:
        raise ValueError(
            f"It announces {vertices + faces} vertices and faces, but has {len(lines)}"
        )
    rows = map(str.split, lines[vertices : vertices + faces])
    polygons = [row[1 : int(row[0]) + 1] for row in rows]  # colours may follow
    indices = np.array([index for polygon in polygons for index in polygon], np.int64)
    sizes = np.array(list(map(len, polygons)), int)
    return _coordinates(lines[:vertices]), _fans(indices, sizes, vertices, 0)


def _coordinates(lines: list[str]) -> Array:
    if not lines or not all(map(str.strip, lines)):
        raise ValueError("It has no vertices, or one without coordinates")
    return np.loadtxt(lines, usecols=(0, 1, 2), ndmin=2)


def _fans(indices: Array, sizes: Array, vertices: int, base: int) -> Array:
    """The triangles of polygons whose corners follow one another, and count from ``base``."""
    polygon, starts = np.arange(len(sizes)).repeat(sizes), sizes.cumsum() - sizes
    if len(bad := np.flatnonzero((indices < base) | (indices >= vertices + base))):
        raise ValueError(
            f"Face {polygon[bad[0]] + base} has the index {indices[bad[0]]}, "
            f"but there are {vertices} vertices"
        )
    last = np.flatnonzero(np.arange(len(indices)) - starts[polygon] >= 2)
    return indices[np.stack([starts[polygon[last]], last - 1, last], axis=1)] - base
