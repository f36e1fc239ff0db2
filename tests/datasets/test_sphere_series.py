import netCDF4
import numpy as np
import pytest
import torch
import xarray
from torch.testing import assert_close
from torch_geometric.loader import DataLoader

from pyg_gauge import geometry, nn
from pyg_gauge.datasets import SphereSeries
from pyg_gauge.geometry.cf import known_values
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


def weather(time, **coords):
    """A field whose value is the record's place."""
    lat, lon = geometry.panorama_coordinates(6, 12)
    values = np.arange(len(time))[:, None, None] * np.ones((6, 12))
    coords = {"time": time, "lat": lat, "lon": lon} | coords
    return xarray.Dataset({"t": (("time", "lat", "lon"), values)}, coords)


def months(calendar):
    return xarray.date_range("2000", periods=15, freq="MS", calendar=calendar).delete(3)


MONTHS_APART = [(n, n + 1) for n in range(13) if n != 2]


@pytest.mark.parametrize(
    ("time", "lead", "expected"),
    [
        ([0, 6, 12, 48, 54], 1, [(0, 1), (1, 2), (3, 4)]),
        ([0, 6, 12, 24, 30], 2, [(0, 2), (2, 3)]),
        ([12, 6, 0, np.nan], 1, [(1, 0), (2, 1)]),
        ([0, 6, 7, 12, 18], 1, [(0, 1), (1, 3), (3, 4)]),
        ([0, 6, 0, 6, 12], 1, [(0, 1), (1, 4), (2, 3), (3, 4)]),
        (np.float32(40000 + np.arange(4) / 24), 1, [(0, 1), (1, 2), (2, 3)]),
        *((months(name), 1, MONTHS_APART) for name in ("standard", "noleap", "360_day")),
        (months("standard"), 12, [(0, 11), (1, 12), (2, 13)]),
    ],
)
def test_pairs_are_lead_steps_apart_in_time(tmp_path, time, lead, expected):
    weather(time).to_netcdf(tmp_path / "a.nc")
    for source in (weather(time), tmp_path / "a.nc"):
        series = SphereSeries(source, 0, ["t"], lead=lead)
        found = [series.denormalize(torch.cat([data.x[0], data.y[0]])) for data in series]
        assert_close(torch.stack(found), torch.tensor(expected).float(), atol=1e-4, rtol=0)


def test_a_series_without_samples_is_refused():
    with pytest.raises(ValueError, match="No two"):
        SphereSeries(weather([0, 6, 12, 48]), 0, ["t"], times=slice(2, None))
    with pytest.raises(ValueError, match="higher level"), pytest.warns(UserWarning, match="NaN"):
        SphereSeries(weather([0, 6], lat=np.arange(6), lon=np.arange(12)), 0, ["t"])


@pytest.mark.parametrize("unit", ["degrees_N", "degree_N", "degreeN", "degreesN", "degree_north"])
@pytest.mark.parametrize("names", [("lat", "lon"), ("phi", "lambda")])
def test_coordinates_are_found_by_their_units(unit, names):
    plain = weather([0, 1]).assign(t=lambda d: d.t + d.lat + d.lon / 7)
    east = unit.replace("north", "east").replace("N", "E")
    variables = {
        "t": (("time", "latitude", "longitude"), plain.t.values),
        names[0]: ("latitude", plain.lat.values, {"units": unit}),
        names[1]: ("longitude", plain.lon.values, {"units": east}),
    }
    dataset = xarray.Dataset(variables, {"latitude": np.arange(6)})
    expected = nn.LatLonToSphere.from_xarray(1, plain)(plain)
    assert np.array_equal(nn.LatLonToSphere.from_xarray(1, dataset)(dataset), expected)
    dataset["staggered"] = "rows", [0, 1], {"units": unit}
    assert_close(SphereSeries(dataset, 1, ["t"])[0].x, SphereSeries(plain, 1, ["t"])[0].x)


def write_with_hole(path, dtype, attrs, stored, hole):
    """280 in the south. The north holds ``hole``, or was never written."""
    weather([0, 1]).drop_vars("t").to_netcdf(path)
    with netCDF4.Dataset(path, "a") as file:
        fill = attrs.get("_FillValue")
        variable = file.createVariable("t", dtype, ("time", "lat", "lon"), fill_value=fill)
        variable.set_auto_maskandscale(False)
        variable.setncatts({key: value for key, value in attrs.items() if key != "_FillValue"})
        variable[:, 3:] = stored
        if hole is not None:
            variable[:, :3] = hole


PACKED = {"scale_factor": np.float32(0.01), "add_offset": np.float32(270)}


@pytest.mark.filterwarnings("ignore:variable .* has multiple fill values")
@pytest.mark.parametrize(
    ("dtype", "attrs", "stored", "hole"),
    [
        *((dtype, {}, 280, None) for dtype in ("f4", "f8", "i2", "u2", "i4", "i8")),
        ("f4", {"_FillValue": -1, "missing_value": np.float32(-9)}, 280, -9),
        ("f4", {"missing_value": 1e20}, 280, 1e20),
        ("f4", {"missing_value": np.float32([-8, -9])}, 280, None),
        ("f4", {"valid_min": np.float32(280)}, 280, 279),
        ("f8", {"valid_max": 280.0}, 280, 999),
        ("i2", PACKED, 1000, None),
        ("i2", PACKED | {"valid_range": np.int16([0, 1000])}, 1000, 1001),
        ("i2", PACKED | {"valid_range": np.float32([200, 300])}, 1000, 4000),
        ("i2", {"scale_factor": -0.5, "valid_max": np.int16(-560)}, -560, -559),
        ("i1", {"_Unsigned": "true", "add_offset": 80.0, "valid_max": np.int8(-6)}, -56, -5),
    ],
)
def test_missing_values_follow_the_cf_conventions(tmp_path, dtype, attrs, stored, hole):
    write_with_hole(path := tmp_path / "a.nc", dtype, attrs, stored, hole)
    series = SphereSeries(path, 1, ["t"])
    north, south = series.sphere.pos[:, 2] > 0.4, series.sphere.pos[:, 2] < -0.4
    assert series.mean.item() == pytest.approx(280)
    assert series[0].x_mask[south].all()
    assert not series[0].x_mask[north].any()
    for decoded in (True, False):
        with xarray.open_dataset(path, mask_and_scale=decoded) as dataset:
            for source in (dataset, dataset.t):
                field = series.resample(source)
                assert np.isnan(field[:, north]).all()
                assert field[:, south] == pytest.approx(280)


def test_a_valid_range_does_not_outlive_a_change_of_units(tmp_path):
    write_with_hole(tmp_path / "a.nc", "f4", {"valid_range": np.float32([200, 330])}, 280, 300)
    kelvin = xarray.load_dataset(tmp_path / "a.nc").t
    assert np.unique(known_values((kelvin - 273).assign_attrs(kelvin.attrs))).tolist() == [7, 27]
    with pytest.raises(ValueError, match="valid range"):
        known_values((kelvin + 40).assign_attrs(kelvin.attrs))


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
