"""Models as a release stored them. The files must never change: add a migration instead."""

from pathlib import Path

import meshes
import pytest
import torch
from torch_geometric.data import Data

from pyg_gauge.models import Forecaster, load_model
from pyg_gauge.models.atomistic import AtomisticModel
from pyg_gauge.models.gridded.base import GriddedModel
from pyg_gauge.models.saved import ARCHITECTURES

STORED = Path(__file__).parent / "format_1"


def outputs(model):
    mesh = meshes.sphere(1, 0.2)
    mesh.pos = mesh.pos.float()
    if isinstance(model, AtomisticModel):
        return model(Data(z=torch.tensor([*model.elements] * 42)[:42], pos=3 * mesh.pos))
    if isinstance(model, GriddedModel):
        state = model.lift(torch.arange(model.inputs.mean.numel()).view_as(model.inputs.mean).sin())
        if isinstance(model, Forecaster):
            return model([state[None], -state[None]], torch.ones(1, 2)).flatten()[:12]
        return torch.cat(model(state[None], torch.ones(1, 2)), dim=-1).flatten()[:12]
    return model(
        model.prepare(mesh) if hasattr(model, "prepare") else mesh.pos[None].sin()
    ).flatten()[:12]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_version_1_gives_the_same_output(name):
    model = load_model(STORED / name)
    assert outputs(model).tolist() == pytest.approx(model.info["outputs"], abs=1e-4)
