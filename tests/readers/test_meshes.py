import struct

import meshes
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pyg_gauge.readers.meshes import parse_mesh

SQUARE = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (2, 0, 0)]
L_SHAPE = [(2, 1, 0), (1, 1, 0), (1, 2, 0), (0, 2, 0), (0, 0, 0), (2, 0, 0)]
# Corners in the middle of a side, and a hole that a doubled edge leads to.
COMB = [(x, y, 0) for x, y in [(0, 0), (1, 0), (2, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1)]]
COMB += [(1, 2, 0), (0, 2, 0), (0, 1, 0)]
FRAME = [(x, y, 0) for x, y in [(0, 0), (3, 0), (3, 3), (0, 3), (1, 1), (1, 2), (2, 2), (2, 1)]]
FORMATS = ["obj", "off", "ascii.ply", "binary_little_endian.ply", "binary_big_endian.ply"]


def write(kind, points, faces, element="face"):
    rows = [" ".join(repr(float(value)) for value in point) for point in points]
    if kind == "obj":
        lines = [f"v {row}" for row in rows] + [
            f"f {' '.join(str(n + 1) for n in f)}" for f in faces
        ]
        return "\n".join([*lines, ""]).encode()
    rows += [" ".join(map(str, [len(face), *face, 255])) for face in faces]
    if kind == "off":
        return "\n".join([f"OFF\n{len(points)} {len(faces)} 0", *rows, ""]).encode()
    header = f"ply\nformat {kind[:-4]} 1.0\ncomment no end_header\nelement vertex {len(points)}\n"
    header += "".join(f"property {'float' if 'ascii' in kind else 'double'} {a}\n" for a in "xyz")
    header += f"element {element} {len(faces)}\nproperty list uchar int vertex_indices\n"
    header += "property uchar red\nend_header\n"
    if "ascii" in kind:
        return (header + "\n".join([*rows, ""])).encode()
    order = ">" if "big" in kind else "<"
    body = [struct.pack(f"{order}3d", *point) for point in points]
    body += [struct.pack(f"{order}B{len(face)}iB", len(face), *face, 255) for face in faces]
    return header.encode() + b"".join(body)


def read(kind, *args):
    return parse_mesh(write(kind, *args), f"a.{kind}")


def area_vectors(mesh):
    a, b, c = mesh.pos[mesh.face]
    return torch.linalg.cross(b - a, c - a) / 2


def solid(name, height):
    corners = "".join(f"  vertex {x} {y} {height}\n" for x, y in ((0, 0), (1, 0), (0, 1)))
    facet = f" facet normal 0 0 1\n outer loop\n{corners} endloop\n endfacet\n"
    return f"solid {name}\n{facet}endsolid {name}\n"


@pytest.mark.parametrize("kind", ["obj", "off", "ply", "stl", "stl_ascii"])
def test_each_format_gives_one_surface(kind):
    mesh = meshes.sphere(1, 0.1)
    content = meshes.export(mesh, kind)
    content = content if kind in ("ply", "stl") else content.replace(b"\n", b"\r\n")
    found = parse_mesh(content, f"ball.{kind[:3].upper()}")
    assert found.num_nodes == 42
    assert_close(found.pos[found.face], mesh.pos[mesh.face], atol=1e-6, rtol=0)
    in_file = mesh.pos[mesh.face.T.flatten()] if "stl" in kind else mesh.pos
    assert_close(found.pos[found.vertex_map], in_file, atol=1e-6, rtol=0)


@pytest.mark.parametrize("kind", FORMATS)
def test_mixed_polygons_in_map_coordinates(kind):
    points = 0.2 * np.array(SQUARE) + (5e5, 5.4e6, 10)
    mesh = read(kind, points, [[0, 1, 2, 3], [1, 4, 2]])
    assert mesh.pos.tolist() == points.tolist()
    assert mesh.face.T.tolist() == [[0, 1, 2], [0, 2, 3], [1, 4, 2]]


@pytest.mark.parametrize("kind", FORMATS[:4])
@pytest.mark.parametrize(
    ("points", "outline", "area"),
    [
        (L_SHAPE, range(6), 3),
        (L_SHAPE, [0, 1, 1, 2, 3, 4, 5], 3),
        (L_SHAPE, [0, 1, 2, 4], 1),
        (COMB, range(11), 5),
        (FRAME, [0, 1, 2, 3, 0, 4, 5, 6, 7, 4], 8),
    ],
)
def test_concave_faces_keep_their_outline_and_winding(kind, points, outline, area):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    for axes in (np.eye(3), turn * np.linalg.det(turn)):
        for start in range(len(outline)):
            face = np.roll(outline, start).tolist()
            for sign in (1, -1):
                mesh = read(kind, np.array(points) @ axes + 1e4, [face[::sign]])
                assert area_vectors(mesh).norm(dim=1).sum() == pytest.approx(area)
                assert area_vectors(mesh).sum(0).numpy() == pytest.approx(sign * area * axes[2])
                assert set(mesh.face.flatten().tolist()) == set(outline)


def test_faces_that_are_not_flat():
    bent = np.array(L_SHAPE) + np.outer([1, -1, 0, 1, 0, -1], [0, 0, 0.1])
    shadows = area_vectors(read("obj", bent, [range(6)]))[:, 2]
    assert shadows.abs().sum() == pytest.approx(3)
    twisted = [(0, 0, 0), (1, 1, 0.3), (1, 0, 0), (0, 1, -0.3)]
    assert read("obj", twisted, [range(4)]).face.shape == (3, 2)


@pytest.mark.parametrize("kind", FORMATS[2:])
def test_triangle_strips(kind):
    points = [(n // 2, 1 - n % 2, 0) for n in range(10)]
    mesh = read(kind, points, [[0, 1, 2, 3, 4, -1, 4, 5, 6], [6, 7, 8, 9]], "tristrips")
    assert mesh.face.T.tolist() == [
        [0, 1, 2],
        [2, 1, 3],
        [2, 3, 4],
        [4, 5, 6],
        [6, 7, 8],
        [8, 7, 9],
    ]


def test_off_with_colours_comments_and_polygons():
    vertices = "".join(f"{n} {n * n} 0 9 9 9 9\n" for n in range(5))
    mesh = parse_mesh(f"COFF5 2 0\n# A\n{vertices}\n4 0 1 2 3 255 0 0\n3\t0 3 4".encode(), "a.off")
    assert mesh.pos[:, 1].tolist() == [0, 1, 4, 9, 16]
    assert mesh.face.T.tolist() == [[0, 1, 2], [0, 2, 3], [0, 3, 4]]


def test_seams_materials_and_quads():
    mesh = parse_mesh(meshes.SEAMED_OBJ.encode(), "a.obj")
    assert mesh.vertex_map.tolist() == [0, 1, 2, 3, 4, 5, 6, 1, 7]
    assert mesh.pos[:, 0].tolist() == [0, 1, 9, 1, 0, 2, 2, 8]
    assert sorted(map(sorted, mesh.face.T.tolist())) == [[0, 1, 3], [0, 3, 4], [1, 3, 6], [1, 5, 6]]


def test_solids_keep_their_order():
    text = solid("z vertex", 0) + solid("a", 1).upper() + solid("a", 2)
    assert parse_mesh(text.encode(), "a.stl").pos[:, 2].tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "shift_jis", "gbk"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_text_in_any_encoding(encoding, ending):
    texts = {kind: write(kind, SQUARE[:3], [[0, 1, 2]]).decode() for kind in FORMATS[:3]}
    texts["obj"] = texts["obj"].replace("f 1 2", "g 、表\nf 1 \\\n2")
    texts["ascii.ply"] = texts["ascii.ply"].replace("comment", "comment 、表")
    for kind, text in (texts | {"stl": solid("、表", 0)}).items():
        mesh = parse_mesh(text.replace("\n", ending).encode(encoding), f"a.{kind}")
        assert area_vectors(mesh).tolist() == [[0, 0, 0.5]]


@pytest.mark.parametrize("kind", [*FORMATS[1:], "stl", "text.stl"])
def test_a_file_that_is_cut_short_is_refused(kind):
    if kind == "text.stl":
        whole = (solid("a", 0) + solid("b", 1)).encode()
        ends = range(whole.rindex(b"outer"), whole.rindex(b"endsolid"))
    else:
        mesh = meshes.sphere(0)
        whole = meshes.export(mesh, kind) if kind == "stl" else write(kind, SQUARE, [[0, 1, 2]] * 2)
        ends = range(len(whole) - (len(" 255\n") if kind == "off" else len("255\n")))
    for end in ends:
        with pytest.raises(ValueError, match="Cannot read"):
            parse_mesh(whole[:end], f"a.{kind}")


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("face", "message"),
    [([0, 1], "has 2 corners"), ([0, 1, 76], "has the index 7[67]"), ([0, 2, 1, 3], "crosses")],
)
def test_bad_faces_are_named(kind, face, message):
    with pytest.raises(ValueError, match=f"Face {1 + (kind == 'obj')} {message}"):
        read(kind, SQUARE, [[0, 1, 2], face])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.obj", "v 0 0 0\n", "no faces"),
        ("a.obj", meshes.SEAMED_OBJ + "v 0,5 1 1\n", "decimal points.*0,5"),
        ("a.obj", meshes.SEAMED_OBJ + "f 1 2 0\n", "index 0"),
        ("a.obj", meshes.SEAMED_OBJ + "f", "0 corners"),
        ("a.obj", meshes.SEAMED_OBJ + "v nan 1 1\n", "Vertex 9 is NaN"),
        ("a.obj", meshes.SEAMED_OBJ + "surf 0 1 0 1 1 2 3 4\n", "free-form"),
        ("a.off", write("off", SQUARE, [[0, 1, 2]]).decode() + "3 1 2 3\n", "announces 6"),
        ("a.ply", write("ascii.ply", SQUARE, [[0, 1, 2]]).decode() + "3 1 2 3 0\n", "holds more"),
        ("a.ply", write("ascii.ply", SQUARE, []).decode(), "no faces"),
        ("a.fbx", "", "known endings"),
    ],
)
def test_bad_files_are_named(name, text, message):
    with pytest.raises(ValueError, match=message):
        parse_mesh(text.encode(), name)
