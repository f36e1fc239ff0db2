"""The figures of the introduction: a molecule that is turned, and a field in two gauges."""

import argparse
import math
from pathlib import Path

import torch
from ase.build import molecule
from matplotlib.figure import Figure

from pyg_gauge import geometry, groups, models, plot
from pyg_gauge.datasets import from_ase

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--folder", type=Path, default=".")
folder = parser.parse_args().folder
torch.manual_seed(0)

figure = Figure(figsize=(7, 3.4), dpi=130, layout="constrained")
field = models.ForceField(models.load_pretrained())
for axes, degrees in zip(figure.subplots(1, 2), (0, 70), strict=True):
    atoms = molecule("HCOOH")  # flat, in the plane of the picture
    atoms.rattle(0.05, seed=1)
    atoms.rotate(degrees, "z")
    energy, forces, _ = field(from_ase(atoms))
    x, y, _ = atoms.positions.T
    for a, b in zip(*(atoms.get_all_distances() < 1.5).nonzero(), strict=True):
        axes.plot(x[[a, b]], y[[a, b]], color="0.7", linewidth=3, zorder=0)
    colors = [{1: "0.85", 6: "0.3", 8: "tab:red"}[z] for z in atoms.numbers]
    axes.scatter(x, y, 300, colors, edgecolors="k")
    axes.quiver(x, y, *(forces / forces.norm(dim=1).max()).T[:2], color="tab:blue", scale=4)
    axes.set(aspect="equal", xlim=(-2.2, 2.2), ylim=(-2.2, 2.2), title=f"{energy.item():.4f} eV")
    axes.set_axis_off()
figure.savefig(folder / "equivariance.png")

sphere, vector = geometry.icosphere(3), groups.field_type("vector", "C6")
wind = geometry.vectors_from_3d(sphere.pos.cross(torch.tensor([[0.3, 0, 1]]), dim=1), sphere)
angle = torch.randint(6, (sphere.num_nodes,)) * math.pi / 3
figure = Figure(figsize=(9, 3.2), dpi=110, layout="constrained")
panels = {
    "A vector field": wind,
    "Its first component": wind[:, 0],
    "The same in another gauge": vector.transform(wind, angle)[:, 0],
}
for axes, (title, values) in zip(figure.subplots(1, 3), panels.items(), strict=True):
    plot.plot_globe(values, axes=axes, cmap="viridis" if values.dim() == 2 else "coolwarm")
    axes.set_title(title)
figure.savefig(folder / "gauge.png")
