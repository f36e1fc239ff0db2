import numpy as np
import pytest
import torch
import xarray
from torch.testing import assert_close
from torch_geometric.loader import DataLoader

from pyg_gauge import geometry
from pyg_gauge.datasets import SphereSeries
from pyg_gauge.plot import plot_charts, plot_globe


@pytest.fixture
def path(tmp_path):
    lat, lon = geometry.panorama_coordinates(36, 72)
    ones = np.ones((6, 36, 72))
    temperature = 280 + np.arange(6)[:, None, None] * ones
    temperature[5, :10] = np.nan
    east = 10 * np.cos(np.radians(lat))[:, None] * ones
    dims = "time", "lat", "lon"
    variables = {"t": (dims, temperature), "u": (dims, east), "v": (dims, 0 * ones)}
    variables["q"] = ((*dims, "height"), np.stack([ones, 2 * ones], axis=-1))
    xarray.Dataset(variables, {"lat": lat, "lon": lon}).to_netcdf(tmp_path / "weather.nc")
    return tmp_path / "weather.nc"


def test_lead_masks_and_normalization(path):
    series = SphereSeries(
        path, 3, ["t", "q"], [("u", "v")], 2, slice(2, None), latitude=True, north=True
    )
    assert len(series) == 2
    assert str(series.in_fields) == "1xscalar+2xscalar+1xvector+1xscalar+1xvector"
    data = series[1]
    assert_close(series.mean, torch.tensor([281.0, 1, 2, 0, 0]))
    assert series.scale[3] == series.scale[4] == pytest.approx(10 / 3**0.5, rel=0.02)
    assert_close(series.denormalize(data.x[:, :5])[:, 0], torch.full((642,), 283.0))
    assert_close(series.denormalize(data.y)[-1, 0], torch.tensor(285.0))
    assert data.y_mask[-2].tolist() == [False, True, True, True, True]
    assert data.y.isfinite().all()
    wind = geometry.vectors_to_3d(series.denormalize(data.y)[:, 3:], data)
    assert_close(wind, torch.linalg.cross(torch.tensor([[0, 0, 10.0]]), data.pos), atol=0.2, rtol=0)
    assert data.x[-2, 5] == 1
    assert_close((data.x[:, 6:] * data.x[:, 3:5]).sum(1), torch.zeros(642), atol=0.05, rtol=0)


def test_workers(path):
    series = SphereSeries(path, 2, ["t"])
    (batch,) = DataLoader(series, 5, num_workers=2)
    assert_close(batch.x, torch.cat([data.x for data in series]))


def test_unknown_variables_are_listed(path):
    with pytest.raises(ValueError, match=r"\['t', 'u', 'v', 'q'\]"):
        SphereSeries(path, 1, ["tas"])


@pytest.mark.parametrize("plot", [plot_globe, plot_charts])
def test_plots_draw_arrows_for_vectors_only(plot, tmp_path):
    for width in (1, 2):
        figure = plot(torch.randn(642, width))
        figure.savefig(tmp_path / "field.png")
        assert sum(hasattr(each, "U") for each in figure.axes[0].collections) == width - 1
