import numpy as np
import pytest
import torch
import xarray
from torch.testing import assert_close

from pyg_gauge import geometry, nn
from pyg_gauge.geometry.latlon import degrees_of, unit_vectors

AXIS = np.array([0.48, 0.6, 0.64])
GRIDS = {
    "north to south, with poles": (np.linspace(90, -90, 61), np.arange(0, 360, 3.0)),
    "Gaussian": (
        np.degrees(np.arcsin(np.polynomial.legendre.leggauss(48)[0])),
        np.arange(-180, 180, 3.75),
    ),
    "uneven, with both ends": (90 * np.sin(np.linspace(-1.5, 1.5, 80)), np.linspace(360, 0, 91)),
    "panorama": geometry.panorama_coordinates(200, 400),
}


def solid_body(lat, lon):
    """A height and a wind that circles ``AXIS``, ``[3, lat, lon]``."""
    up, east, north = unit_vectors(lat[:, None], lon)
    wind = np.cross(AXIS, up)
    return np.stack([up @ AXIS, (wind * east).sum(-1), (wind * north).sum(-1)])


@pytest.mark.parametrize("name", GRIDS)
def test_solid_body_rotation_survives_at_poles_and_corners(name):
    sphere, grid = geometry.icosphere(5), solid_body(*GRIDS[name])
    field = nn.LatLonToSphere(sphere, *GRIDS[name], "scalar+vector")(grid)
    wind = geometry.vectors_from_3d(torch.from_numpy(np.cross(AXIS, sphere.pos.numpy())), sphere)
    assert np.abs(field - np.c_[sphere.pos.numpy() @ AXIS, wind.numpy()]).max() < 4e-3
    assert (
        np.abs(nn.SphereToLatLon(sphere, *GRIDS[name], "scalar+vector")(field) - grid).max() < 6e-3
    )


def test_fine_detail_is_averaged_by_area():
    lat, lon = geometry.panorama_coordinates(180, 360)
    sphere, noise = (
        geometry.icosphere(2),
        torch.randn(180, 360) + 10 * torch.tensor(lat > 60)[:, None],
    )
    field = nn.LatLonToSphere(sphere, lat, lon)(noise)[:, 0]
    assert field[sphere.pos[:, 2] < 0.5].abs().max() < 0.3
    weights = torch.tensor(lat).deg2rad().cos().float()
    mean = noise.mean(1) @ weights / weights.sum()
    assert field @ geometry.node_areas(sphere) / (4 * np.pi) == pytest.approx(float(mean), abs=5e-3)
    back = nn.SphereToLatLon(6, *geometry.panorama_coordinates(9, 18))(torch.randn(40962, 1))
    assert back[0, 1:-1].abs().max() < 0.35


def test_nan_is_left_out_and_has_no_gradient():
    lat, lon = geometry.panorama_coordinates(60, 120)
    sphere, grid = geometry.icosphere(3), torch.full((2, 60, 120), 7.0)
    grid[0, :30] = torch.nan
    field = nn.LatLonToSphere(sphere, lat, lon)(grid.requires_grad_())
    height = sphere.pos[:, 2]
    assert field[height > 0.05, 0].isnan().all()
    assert not field[height < -0.05].isnan().any()
    assert_close(field.nan_to_num(7.0), torch.full_like(field, 7.0))
    field.nansum().backward()
    assert grid.grad.isfinite().all()
    assert not grid.grad[0, :30].any()
    assert grid.grad[1].sum() == pytest.approx(642)


def test_a_grid_far_coarser_than_the_sphere():
    lat, lon = geometry.panorama_coordinates(6, 12)
    field = nn.LatLonToSphere(5, lat, lon)(solid_body(lat, lon)[0])
    assert np.abs(field[:, 0] - geometry.icosphere(5).pos.numpy() @ AXIS).max() < 0.07


def test_a_regional_grid_covers_its_region_only():
    sphere = geometry.icosphere(4)
    field = nn.LatLonToSphere(sphere, np.arange(30, 61), np.arange(-20, 41))(np.ones((31, 61)))
    known = sphere.pos[~np.isnan(field[:, 0])]
    assert len(known) == pytest.approx(2562 * (61 / 360) * 0.378 / 2, rel=0.1)
    assert known[:, 0].min() > 0.3


@pytest.mark.parametrize(
    "lat",
    [np.r_[-88:-59:4, 60:89:4], np.r_[-88:-59:4, 0, 60:89:4], np.array([-80, -70, 70, 80])],
)
def test_holes_between_rows_are_nan(lat):
    sphere, lon = geometry.icosphere(3), np.arange(0, 360, 5)
    field = nn.LatLonToSphere(sphere, lat, lon)(np.ones((len(lat), len(lon))))[:, 0]
    height = sphere.pos[:, 2].abs().asin().rad2deg().numpy()
    assert np.isnan(field[(height > 8) & (height < 54)]).all()
    assert field[(height > 68) & (height < 82)] == pytest.approx(1)
    back = nn.SphereToLatLon(sphere, lat, lon)(sphere.pos[:, 2:].numpy())[0]
    assert np.abs(back - np.sin(np.radians(lat))[:, None]).max() < 0.01


@pytest.mark.parametrize(
    ("lat", "lon"),
    [
        (np.r_[-90:-10:8, -10:10:0.25, 10:91:8], np.r_[0:20:0.25, 20:360:5]),
        (np.degrees(np.arcsin(np.linspace(-1, 1, 121)[1::2])), np.arange(0, 360, 5)),
        (np.r_[-90:91:5, 1e-6], np.r_[0:360:5, 5 + 1e-6]),
    ],
)
def test_uneven_grids_have_no_holes(lat, lon):
    field = nn.LatLonToSphere(3, lat, lon)(solid_body(lat, lon)[0])
    assert np.abs(field[:, 0] - geometry.icosphere(3).pos.numpy() @ AXIS).max() < 0.03


@pytest.mark.parametrize("lon", [np.arange(0, 360, 10), np.array([7, 7 + 1e-6])])
def test_rows_that_nearly_touch(lon):
    lat, height = np.array([30, 30 + 1e-6]), geometry.icosphere(3).pos[:, 2:]
    with pytest.warns(UserWarning, match="Every node will be NaN"):
        assert nn.LatLonToSphere(3, lat, lon)(torch.ones(2, len(lon))).isnan().all()
    assert (nn.SphereToLatLon(3, lat, lon)(height) - 0.5).abs().max() < 0.01


def test_a_small_region_keeps_its_area_and_mean():
    sphere, cells = geometry.icosphere(3), 0.08 * np.arange(-9.5, 10)
    module = nn.LatLonToSphere(sphere, 45 + cells, cells, min_valid=0.001)
    field = module(np.add.outer(cells, cells) + 5)
    assert np.nanmax(np.abs(field - 5)) < 0.1
    weights = module.weights.like(torch.zeros(1))[:, 0]
    covered = weights @ geometry.node_areas(sphere)[module.index[1]]
    assert covered == pytest.approx(np.radians(1.6) ** 2 * 0.5**0.5, rel=0.02)


def test_xarray_in_any_order_and_back():
    lat, lon = GRIDS["Gaussian"]
    grid = solid_body(lat, lon)
    variables = {
        name: (("longitude", "latitude"), each.T) for name, each in zip("tuv", grid, strict=True)
    }
    dataset = xarray.Dataset(variables, {"latitude": lat, "longitude": lon})
    module = nn.LatLonToSphere.from_xarray(4, dataset, "scalar+vector")
    assert np.array_equal(module(dataset), module(grid))
    back = nn.SphereToLatLon(4, lat, lon, "scalar+vector").to_xarray(module(grid), "tuv")
    assert np.abs(back["v"].values - grid[2]).max() < 0.02
    with pytest.raises(ValueError, match="not the one"):
        module(dataset.isel(latitude=slice(None, None, -1)))


@pytest.mark.parametrize(
    ("lat", "lon", "message"),
    [
        (np.arange(360), np.arange(90), "swapped"),
        (np.linspace(-1.5, 1.5), np.linspace(0, 6.2), "radians"),
    ],
)
def test_bad_coordinates_are_named(lat, lon, message):
    with pytest.raises(ValueError, match=message):
        nn.LatLonToSphere(1, lat, lon)


def smooth_weather(lat, lon):
    """A scalar and a wind, ``[3, ...]``."""
    up, east, north = unit_vectors(lat, lon)
    wind = np.cross([0.6, 0.0, 0.8], up)
    return np.stack([up[..., 0] * up[..., 2], (wind * east).sum(-1), (wind * north).sum(-1)])


def displaced_pole():
    """A curvilinear grid, as ocean models have."""
    lat, lon = geometry.panorama_coordinates(40, 80)
    return degrees_of(
        unit_vectors(lat[:, None], lon)[0] @ [[0.8, 0, 0.6], [0, 1, 0], [-0.6, 0, 0.8]]
    )


def unstructured():
    return degrees_of(np.random.default_rng(0).normal(size=(6000, 3)))


@pytest.mark.parametrize("points", [displaced_pole, unstructured])
def test_any_points_give_the_field_of_a_regular_grid(points):
    (lat, lon), rows = points(), geometry.panorama_coordinates(60, 120)
    expected = nn.LatLonToSphere(3, *rows, "scalar+vector")(
        smooth_weather(rows[0][:, None], rows[1])
    )
    dims = ("y", "x")[: lat.ndim]
    dataset = xarray.Dataset(
        {name: (dims, each) for name, each in zip("tuv", smooth_weather(lat, lon), strict=True)},
        {"nav_lat": (dims, lat, {"units": "degrees_north"}), "lon": (dims, lon)},
    )
    found = nn.LatLonToSphere.from_xarray(3, dataset, "scalar+vector")(dataset)
    assert np.abs(found - expected).max() < 0.01
    back = nn.SphereToLatLon.from_xarray(3, dataset, "scalar+vector").to_xarray(found, "tuv")
    assert np.abs(back["v"].values - dataset["v"].values).max() < 0.03


def test_land_without_points_is_unknown():
    lat, lon = (each.ravel() for each in displaced_pole())
    ocean = lat < 30
    found = nn.LatLonToSphere(3, lat[ocean], lon[ocean], scattered=True)(np.ones(ocean.sum()))
    height = geometry.icosphere(3).pos[:, 2].numpy()
    assert np.isnan(found[height > 0.6]).all()
    assert found[height < 0.42] == pytest.approx(1)
