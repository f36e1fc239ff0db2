"""MeshGauge and MeshConv: speed, scaling, exactness and convergence, on a folder of real meshes.

The folder needs spot.obj and spot_low_resolution.obj, from github.com/odedstein/meshes.
"""

import argparse
import time
from pathlib import Path

import torch
from e3nn import o3
from measure import (
    describe_machine,
    milliseconds,
    peak_megabytes,
    print_header,
    print_row,
    training_step,
)
from scipy.spatial import cKDTree
from torch_geometric.data import Data

from pyg_gauge import geometry, nn
from pyg_gauge.datasets import read_mesh
from pyg_gauge.models import MeshClassifier, MeshUNet
from pyg_gauge.testing import assert_gauge_equivariant
from pyg_gauge.transforms import MeshGauge

FIELDS = "24x0+24x1+24x2"


def conv_step(surface):
    conv, x = nn.MeshConv(FIELDS, FIELDS), torch.randn(surface.num_nodes, 120, requires_grad=True)
    return training_step(
        lambda: conv(x, surface.edge_index, surface.edge_geom), x, *conv.parameters()
    )


def per_edge_step(surface):
    """Gather for two radial functions, one 240 x 120 product for each edge, scatter."""
    x, weight = (
        torch.randn(surface.num_nodes, 120, requires_grad=True),
        torch.randn(240, 120, requires_grad=True),
    )
    sender, receiver = surface.edge_index
    twice = sender.repeat_interleave(2)
    return training_step(
        lambda: torch.zeros_like(x).index_add_(
            0, receiver, x.index_select(0, twice).view(-1, 240) @ weight
        ),
        x,
        weight,
    )


def speed(spot):
    surface = MeshGauge(dtype=torch.float32)(spot)
    steps = per_edge_step(surface), conv_step(surface)
    peer, ours = milliseconds(*steps, seconds=2)
    print_header("spot.obj", "Per edge, ms", "Ours, ms", "Ratio", "Per edge, MB", "Ours, MB")
    print_row(FIELDS, peer, ours, peer / ours, *map(peak_megabytes, steps))


def torus(size):
    i, j = torch.cartesian_prod(torch.arange(size), torch.arange(size)).T
    u, v = 2 * torch.pi * i / size, 2 * torch.pi * j / size
    pos = torch.stack([(2 + u.cos()) * v.cos(), (2 + u.cos()) * v.sin(), u.sin()], dim=1)
    quads = [(i + a) % size * size + (j + b) % size for a, b in ((0, 0), (0, 1), (1, 1), (1, 0))]
    return Data(pos=pos, face=torch.stack(quads))


def scaling():
    print_header("Vertices", "`MeshGauge`, s", "`MeshConv`, ms", "µs a vertex", "MB", "kB a vertex")
    for size in (100, 317, 1000):
        mesh, start = torus(size), time.perf_counter()
        surface = MeshGauge()(mesh)
        seconds, step, count = time.perf_counter() - start, conv_step(surface), size * size
        (duration,), memory = milliseconds(step, rounds=1), peak_megabytes(step)
        print_row(
            f"{count:,}", seconds, duration, 1000 * duration / count, memory, 1000 * memory / count
        )


def relative(found, expected):
    return float((found - expected).abs().max() / expected.abs().max())


def exactness(paths):
    print_header("Largest error in float64", "Any gauge", "Rigid motion")
    for path in paths:
        mesh = read_mesh(path)
        moved = Data(pos=mesh.pos @ o3.rand_matrix() + torch.randn(3), face=mesh.face)
        conv, x = nn.MeshConv("2x0+2x1+2x2", "2x0+2x1+2x2"), torch.randn(mesh.num_nodes, 10)
        gauge, motion = [], []
        for radius in (None, 0.05 * float(mesh.pos.std(0).norm())):
            surfaces = [MeshGauge(radius)(each) for each in (mesh, moved)]
            gauge.append(assert_gauge_equivariant(conv, x, surfaces[0]))
            motion.append(relative(*(conv(x, s.edge_index, s.edge_geom) for s in surfaces)))
        for model in (MeshClassifier(3, widths=(2, 2, 2, 2)), MeshUNet("0+1", widths=(2, 2, 2))):
            surfaces = [model.prepare(each) for each in (mesh, moved)]
            gauge.append(assert_gauge_equivariant(model, surfaces[0].x, surfaces[0]))
            motion.append(relative(*map(model, surfaces)))
        print_row(path.name, f"{max(gauge):.0e}", f"{max(motion):.0e}")


def agreement(fine, coarse):
    """A layer's neighbour term on a smooth field, at coarse vertices and the nearest fine ones."""
    size = float(fine.pos.std(0).norm())
    nearest = torch.from_numpy(cKDTree(fine.pos).query(coarse.pos)[1])
    conv = nn.MeshConv("4xscalar+4xvector", "4xscalar+4xvector", bias=False)
    waves = torch.randn(3, 16) / size
    print_header("Radius, in mean edges of the coarse mesh", "Relative RMS difference")
    edge = geometry.edge_vectors(coarse.pos, MeshGauge()(coarse).edge_index).norm(dim=1).mean()
    for edges in (1.5, 2.5, 4):
        outputs = []
        for mesh in (fine, coarse):
            surface, smooth = MeshGauge(edges * float(edge))(mesh), (mesh.pos @ waves).sin()
            vectors = [geometry.vectors_from_3d(v, surface) for v in smooth[:, 4:].split(3, dim=1)]
            out = conv(
                (torch.cat([smooth[:, :4], *vectors], dim=1), None),
                surface.edge_index,
                surface.edge_geom,
            )
            vectors = [geometry.vectors_to_3d(v, surface) for v in out[:, 4:].split(2, dim=1)]
            outputs.append(torch.cat([out[:, :4], *vectors], dim=1))
        print_row(edges, f"{(outputs[0][nearest] - outputs[1]).norm() / outputs[1].norm():.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    torch.manual_seed(0)
    print(describe_machine())
    speed(read_mesh(folder / "spot.obj"))
    scaling()
    torch.set_default_dtype(torch.float64)
    with torch.no_grad():
        exactness(sorted(folder.glob("*.obj")))
        agreement(read_mesh(folder / "spot.obj"), read_mesh(folder / "spot_low_resolution.obj"))
