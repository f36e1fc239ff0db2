"""Models as a release stored them. The files must never change: add a migration instead."""

from pathlib import Path

import meshes
import pytest
import torch
from torch_geometric.data import Data

from pyg_gauge.models import load_model
from pyg_gauge.models.atomistic import AtomisticModel
from pyg_gauge.models.saved import ARCHITECTURES

STORED = Path(__file__).parent / "format_1"


def outputs(model):
    mesh = meshes.sphere(1, 0.2)
    mesh.pos = mesh.pos.float()
    if isinstance(model, AtomisticModel):
        return model(Data(z=torch.tensor([*model.elements] * 42)[:42], pos=3 * mesh.pos))
    return model(
        model.prepare(mesh) if hasattr(model, "prepare") else mesh.pos[None].sin()
    ).flatten()[:12]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_version_1_gives_the_same_output(name):
    model = load_model(STORED / name)
    assert outputs(model).tolist() == pytest.approx(model.info["outputs"], abs=1e-4)
