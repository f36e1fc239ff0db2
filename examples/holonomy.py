"""Carry a vector around a loop on the sphere. It comes back turned by the area inside the loop."""

import argparse
import math

import torch
from matplotlib.figure import Figure
from torch_geometric.data import Data

from pyg_gauge import geometry
from pyg_gauge.plot import plot_mesh
from pyg_gauge.transforms import MeshGauge

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--picture", default="holonomy.png")

ball = geometry.icosphere(4)
sphere = MeshGauge()(Data(pos=ball.pos, face=ball.face))
inside = sphere.pos[:, 2] > 0.75
cap = sphere.face[:, inside[sphere.face].all(dim=0)]

# The sides of the cap's faces that no other of its faces shares form the loop.
sides = set(zip(cap.flatten().tolist(), cap.roll(-1, 0).flatten().tolist(), strict=True))
following = {a: b for a, b in sides if (b, a) not in sides}
loop, vectors = [min(following)], [torch.tensor([1.0, 0.0])]
for _ in following:
    loop.append(following[loop[-1]])
    vectors.append(geometry.parallel_transport(vectors[-1], "vector", sphere, loop[-2:]))

turned = math.degrees(math.atan2(vectors[-1][1], vectors[-1][0]))
enclosed = math.degrees(geometry.node_areas(Data(pos=sphere.pos, face=cap)).sum())
title = f"The vector turns by {turned:.1f}°; the loop encloses {enclosed:.1f}°"
print(title)

axes = Figure(figsize=(4.2, 4.4), dpi=100, layout="constrained").subplots()
figure = plot_mesh(inside, sphere, toward=(0, 0, 1), axes=axes, cmap="Blues", clim=(-0.3, 2))
points = sphere.pos[loop, :2]
arrows = torch.einsum("na,nai->ni", torch.stack(vectors), sphere.frame[loop])[:, :2]
axes.plot(*points.T, color="black", linewidth=0.8)
axes.quiver(*points[::4].T, *arrows[::4].T, scale=10)
axes.quiver(*points[[0, -1]].T, *arrows[[0, -1]].T, color=["tab:green", "tab:red"], scale=6)
axes.set_title(f"{title}\nGreen: start. Red: end.", fontsize=9)
figure.savefig(parser.parse_args().picture)
