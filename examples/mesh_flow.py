"""Learn a tangent vector field on a mesh: the flow along the contours of a noisy scalar field."""

import argparse

import torch
from e3nn import o3
from matplotlib.figure import Figure
from torch_geometric.data import Data

from pyg_gauge import geometry
from pyg_gauge.datasets import read_mesh
from pyg_gauge.models import MeshUNet
from pyg_gauge.plot import plot_mesh

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("mesh", help="an OBJ, OFF, PLY or STL file of an orientable surface")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--picture", default="mesh_flow.png")
options = parser.parse_args()

torch.manual_seed(0)
# SO(2), since a mirror image would flow the other way.
model = MeshUNet("1xvector", "1xscalar", widths=(8, 8, 8), group="SO2")
mesh = model.prepare(read_mesh(options.mesh))
points = ((mesh.pos - mesh.pos.mean(0)) / mesh.pos.std(0).norm()).float()


def draw_samples(count):
    """Sums of plane waves with noise, and their exact tangent gradients turned by 90°."""
    waves = 2 * torch.randn(count, 3, 6)
    phases = points @ waves + 6.3 * torch.rand(count, 1, 6)
    height = phases.sin().sum(-1, keepdim=True) + 0.1 * torch.randn(count, len(points), 1)
    gradient = geometry.vectors_from_3d(phases.cos() @ waves.mT, mesh) / 4
    return height, torch.stack([-gradient[..., 1], gradient[..., 0]], dim=-1)


optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-2, total_steps=options.steps)
for _ in range(options.steps):
    height, flow = draw_samples(2)
    optimizer.zero_grad()
    (model(height, mesh) - flow).square().mean().backward()
    optimizer.step()
    schedule.step()

model.eval().requires_grad_(False)
height, flow = draw_samples(16)
moved = model.prepare(Data(pos=mesh.pos @ o3.rand_matrix(dtype=torch.float64), face=mesh.face))
for title, surface in (("as trained", mesh), ("rotated", moved)):
    # Frames move with the mesh, so the true components stay the same.
    error = (model(height, surface) - flow).norm() / flow.norm()
    print(f"Error on new fields, mesh {title}: {error:.1%}")

figure = Figure(figsize=(11, 3.6), dpi=100, layout="constrained")
panels = {"Input": height[0], "True flow": flow[0], "Predicted flow": model(height[0], mesh)}
for axes, (title, field) in zip(figure.subplots(1, 3), panels.items(), strict=True):
    plot_mesh(
        field, mesh, axes=axes, clim=None if title == "Input" else (0, flow[0].norm(dim=1).max())
    )
    axes.set_title(title)
figure.savefig(options.picture)
