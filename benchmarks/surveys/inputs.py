"""The survey's settings, and inputs of each size."""

from typing import NamedTuple

import torch
from ase.build import bulk, molecule
from e3nn import o3
from torch_geometric.data import Batch, Data

from pyg_gauge import datasets, geometry, transforms


class Setting(NamedTuple):
    size: int = 1  # 0 for one small sample, 1 for the usual size, 2 for about ten times that
    channels: int = 24
    dtype: torch.dtype = torch.float32
    threads: int | None = None

    @property
    def irreps(self):
        return o3.Irreps("+".join(f"{self.channels}x{each}" for each in ("0e", "1o", "2e")))

    def molecules(self):
        one = datasets.from_ase(molecule("isobutane"))
        count = (1, 32, 320)[self.size]
        return Batch.from_data_list([Data(z=one.z, pos=one.pos.to(self.dtype))] * count)

    def graph(self):
        return transforms.RadiusGraph(5.0)(self.molecules())

    def crystal(self):
        atoms = bulk("Cu", cubic=True).repeat((2, 8, 17)[self.size])
        atoms.rattle(0.1, seed=0)
        return atoms

    @property
    def level(self):
        return (1, 4, 6)[self.size]

    @property
    def side(self):
        return (8, 50, 160)[self.size]

    def mesh(self):
        sphere = geometry.icosphere(self.level)
        return Data(pos=sphere.pos * (1 + 0.1 * sphere.pos[:, :1].mul(5).sin()), face=sphere.face)


SIZES = {
    "Small": Setting(0),
    "Usual": Setting(),
    "Large": Setting(2),
    "float64": Setting(dtype=torch.float64),
    "One thread": Setting(threads=1),
}
SETTINGS = SIZES | {"8 channels": Setting(channels=8), "100 channels": Setting(channels=100)}
