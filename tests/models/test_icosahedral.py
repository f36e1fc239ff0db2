import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch

from pyg_gauge import geometry
from pyg_gauge.models import IcoClassifier, IcoUNet, load_model, save_model
from pyg_gauge.testing import assert_gauge_equivariant, assert_icosahedral_equivariant

MODELS = [
    lambda: IcoClassifier("scalar+vector", 5, 2, (2, 3, 3), (1, 2, 2)),
    lambda: IcoUNet("scalar+vector", "2xscalar+vector", 2, (2, 3, 3)),
]


@pytest.mark.parametrize("build", MODELS)
@pytest.mark.parametrize("check", [assert_gauge_equivariant, assert_icosahedral_equivariant])
def test_whole_models_are_equivariant(build, check):
    model = build()
    assert check(model, torch.randn(2, 162, 3), model.spheres) < 1e-10


@pytest.mark.parametrize("build", MODELS)
def test_every_kind_of_batch_agrees(build):
    model, x = build(), torch.randn(3, 162, 3)
    expected = model(x).flatten(0, -2)
    for surface in (geometry.icosphere(2), geometry.icosphere_hierarchy(2, 3)):
        batch = Batch.from_data_list([surface.clone().update({"x": each}) for each in x])
        assert_close(model(batch), expected, atol=1e-4, rtol=1e-4)
    with pytest.raises(ValueError, match="162 nodes"):
        model(x[:, :42])
    regauged = geometry.change_gauge(geometry.icosphere(2), torch.full((162,), torch.pi))
    with pytest.raises(ValueError, match="another gauge"):
        model(regauged.update({"x": x[0]}))


@pytest.mark.parametrize("build", MODELS)
def test_saved_in_training_and_loaded_for_evaluation(build, tmp_path):
    model, x = build(), torch.randn(2, 162, 3)
    model(x)
    save_model(model, tmp_path)
    assert torch.equal(load_model(tmp_path)(x), model.eval()(x))
