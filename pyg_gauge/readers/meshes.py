"""Meshes as users bring them: OBJ, OFF, PLY and STL."""

import codecs
import io
import re
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from .._extras import require
from ..geometry.polygons import triangulate
from ..geometry.triangles import Array, check_positions
from .ply import read_elements
from .text import decode

MESH_SUFFIXES = (".obj", ".off", ".ply", ".stl")
_END = 10**15  # stands after each face, so that all of them parse as one line
# Vertices, the corners of all faces one after another, and the number of corners of each face.
_Polygons = tuple[Array, Array, Array]


def read_mesh(path: str | Path) -> Data:
    """Read one surface: ``pos`` in float64, triangles in ``face``, and ``vertex_map``.

    Vertices keep the file's order. Those at exactly the same place, as on a texture seam or in an
    STL file, become the first of them; ``vertex_map`` gives the node of each vertex of the file.
    """
    return parse_mesh(Path(path).read_bytes(), str(path))


def parse_mesh(content: bytes, name: str) -> Data:
    suffix = Path(name).suffix.lower()
    if suffix not in MESH_SUFFIXES:
        raise ValueError(f"Cannot read {name}: the known endings are {', '.join(MESH_SUFFIXES)}")
    parse = {".obj": _parse_obj, ".off": _parse_off, ".ply": _parse_ply, ".stl": _parse_stl}[suffix]
    try:
        pos, indices, sizes = parse(content)
        if not len(sizes):
            raise ValueError("It has no faces")
        check_positions(pos)
        triangles = triangulate(pos, indices, sizes, base=int(suffix == ".obj"))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"Cannot read {name}: {error}") from error
    kept, vertex_map = _join_copies(pos)
    return Data(
        pos=torch.from_numpy(pos[kept]),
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


def _text(content: bytes) -> str:
    # Names and comments come in any code page, and only these bytes mean nothing in Windows-1252.
    content = re.sub(rb"[\x81\x8d\x8f\x90\x9d]", b"?", content.removeprefix(codecs.BOM_UTF8))
    return decode(content).lower().replace("\xa0", " ")


def _parse_obj(content: bytes) -> _Polygons:
    """trimesh would split vertices by texture, normal and material."""
    text = re.sub(r"#.*|(?<=[\s\d])\\[ \t]*\n", " ", _text(content))  # comments, continued lines
    text = re.sub(r"\n[ \t]+", "\n", f"\n{text}")
    if re.search(r"\nsurf\s", text):
        raise ValueError("It has free-form surfaces. Export them as polygons.")
    pos, faces = _coordinates(re.findall(r"\nv\b(.*)", text)), re.findall(r"\nf\b(.*)", text)
    numbers = re.sub(r"/\S*", "", f" {_END} ".join([*faces, ""]))
    values = np.loadtxt([numbers], np.int64, ndmin=1) if faces else np.zeros(0, np.int64)
    sizes = np.diff(np.flatnonzero(values == _END), prepend=-1) - 1
    indices = values[values != _END]
    if indices.min(initial=0) < 0:  # which counts back from the vertices so far
        is_vertex = np.array(re.findall(r"\n([vf])\b", text)) == "v"
        indices += (indices < 0) * (is_vertex.cumsum()[~is_vertex].repeat(sizes) + 1)
    return pos, indices, sizes


def _parse_off(content: bytes) -> _Polygons:
    """trimesh would cut concave faces wrongly, and meshio reads only triangles."""
    text = re.sub(r"#.*", "", _text(content))
    if not (header := re.match(r"\s*(?:st)?[cn]*off\s*(\d+)\s+(\d+).*", text)):
        raise ValueError("It does not start with OFF and the numbers of vertices and faces")
    vertices, faces = map(int, header.groups())
    lines = list(filter(str.strip, text[header.end() :].split("\n")))
    if len(lines) != vertices + faces:
        raise ValueError(
            f"It announces {vertices + faces} vertices and faces, but has {len(lines)}"
        )
    indices, sizes = [], []
    for number, (size, *rest) in enumerate(map(str.split, lines[vertices:])):
        if len(rest) < int(size):
            raise ValueError(f"Face {number} announces {size} corners, but has {len(rest)}")
        sizes.append(int(size))
        indices += rest[: int(size)]  # colours may follow
    return _coordinates(lines[:vertices]), np.array(indices, np.int64), np.array(sizes, np.int64)


def _coordinates(lines: list[str]) -> Array:
    if not lines or not all(map(str.strip, lines)):
        raise ValueError("It has no vertices, or one without coordinates")
    try:
        return np.loadtxt(lines, usecols=(0, 1, 2), ndmin=2)
    except ValueError as error:
        raise ValueError(f"Each vertex needs three numbers, with decimal points: {error}") from None


def _parse_ply(content: bytes) -> _Polygons:
    is_binary = re.search(rb"format\s+binary_", content[:1000])
    elements = read_elements(content if is_binary else _text(content).encode())
    if not elements.get("vertex", {}).keys() >= set("xyz"):
        raise ValueError("It has no vertices with x, y and z")
    pos = np.stack([elements["vertex"][axis] for axis in "xyz"], axis=1, dtype=np.float64)
    indices, sizes = _corner_lists(elements.get("face", {}))
    # Each three in a row of a strip are a triangle, wound either way in turn. -1 starts a new one.
    strips, strip_sizes = _corner_lists(elements.get("tristrips", {}))
    strips = np.insert(strips, strip_sizes.cumsum(), -1)
    place = np.arange(len(strips))
    place -= np.maximum.accumulate(np.where(strips == -1, place + 1, 0))
    last = np.flatnonzero(place >= 2)
    odd = place[last] % 2
    triangles = strips[np.stack([last - 2 + odd, last - 1 - odd, last], axis=1)]
    return pos, np.r_[indices, triangles.ravel()], np.r_[sizes, np.full(len(triangles), 3)]


def _corner_lists(element: dict[str, Array]) -> tuple[Array, Array]:
    for name in ("vertex_indices", "vertex_index"):
        if f"{name} sizes" in element:
            if (element[name] % 1).any():
                raise ValueError("A face has an index that is no whole number")
            return element[name].astype(np.int64), element[f"{name} sizes"].astype(np.int64)
    return np.zeros(0, np.int64), np.zeros(0, np.int64)


def _parse_stl(content: bytes) -> _Polygons:
    require("trimesh")
    from trimesh.exchange.stl import load_stl

    facets = int.from_bytes(content[80:84], "little")
    if len(content) != 84 + 50 * facets:
        if b"\0" in content[80:84] and not content.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise ValueError(f"It announces {facets} facets, but has {(len(content) - 84) / 50:g}")
        content = _text(content).encode()
        facets = len(re.findall(rb"(?m)^[ \t]*facet\b", content))
    loaded = load_stl(io.BytesIO(content))
    solids = [solid["vertices"] for solid in loaded.get("geometry", {"": loaded}).values()]
    pos = np.concatenate([np.zeros((0, 3)), *solids])
    if len(pos) != 3 * facets:  # trimesh skips a solid that does not end
        raise ValueError("It is cut short before an 'endsolid', or a facet is no triangle")
    return pos, np.arange(len(pos)), np.full(facets, 3)
