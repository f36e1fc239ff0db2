"""Each task with a tiny network, on a few samples that it writes into a folder."""

import math
import tarfile

import numpy as np

from pyg_gauge import train

MOLECULE_NET = {"irreps": "2x0e+1x1o", "layers": 1}
MESH_NET = {"widths": (1, 1), "strides": (1, 2), "hidden": 2}
SPHERE_NET = {"level": 1, "widths": (1, 1), "strides": (2, 1), "hidden": 2}


def write_hydrogen(folder):
    """Twenty frames of a harmonic bond."""
    with (folder / "h2.xyz").open("w") as stream:
        for n in range(20):
            stretch = (n - 10) / 64
            stream.write(
                f"2\nProperties=species:S:1:pos:R:3:forces:R:3 energy={16 * stretch**2 - 31}\n"
                f"H 0 0 0 0 0 {32 * stretch}\nH 0 0 {0.75 + stretch} 0 0 {-32 * stretch}\n"
            )
    return folder / "h2.xyz"


def write_bipyramid(path, height):
    angles = [n * math.tau / 9 for n in range(9)]
    points = [(math.cos(a), math.sin(a), 0) for a in angles] + [(0, 0, height), (0, 0, -1)]
    lines = [f"v {x:.3f} {y:.3f} {z:.3f}" for x, y, z in points]
    for n in range(9):
        lines += [f"f {n + 1} {(n + 1) % 9 + 1} 10", f"f {(n + 1) % 9 + 1} {n + 1} 11"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def write_shapes(folder, classes=("flat", "tall")):
    for number, name in enumerate(classes):
        for n in range(5):
            path = folder / "shapes" / name / ("train" if n else "test") / f"{n}.obj"
            write_bipyramid(path, 0.5 + 2 * number + n / 10)
    return folder / "shapes"


def write_shrec(folder, classes=("flat", "tall")):
    with tarfile.open(folder / "shrec_16.tar.gz", "w:gz") as archive:
        archive.add(write_shapes(folder, classes), "shrec_16")
    return folder


def write_digits(folder, first=0):
    images = (np.arange(first, first + 24 * 64) * 37 % 251).reshape(24, 8, 8)
    for part in ("train", "t10k"):
        for kind, array in (("images-idx3", images), ("labels-idx1", np.arange(24) % 10)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / f"{part}-{kind}-ubyte").write_bytes(header + array.astype("u1").tobytes())
    return folder


def small_qm9(root, **config):
    task = train.qm9_task(root, **config)
    task.valid.size = task.tests[""].size = 8
    return task


# From a folder for the data to the task, and the network that keeps it small
TASKS = {
    "atoms": (lambda at, **net: train.atoms_task(write_hydrogen(at), **net), MOLECULE_NET),
    "meshes": (lambda at, **net: train.meshes_task(write_shapes(at), **net), MESH_NET),
    "shrec11": (lambda at, **net: train.shrec11_task(write_shrec(at), **net), MESH_NET),
    "ico-mnist": (lambda at, **net: train.ico_mnist_task(write_digits(at), **net), SPHERE_NET),
    "qm9": (lambda at, **net: small_qm9(at / "qm9", **net), MOLECULE_NET),
}
