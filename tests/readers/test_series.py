import numpy as np
import pytest
from weather import save, weather

from pyg_gauge.readers.archive import Archive, find_files
from pyg_gauge.readers.dates import Calendar, read_dates
from pyg_gauge.readers.series import Series
from pyg_gauge.readers.variables import same_units

HOURS = np.arange(0, 48, 6)


def open_series(files, like=None):
    archive = Archive(find_files(files))
    if like is not None:
        return Series(archive, like.layout, like.grid)
    return Series(archive, archive.layout(["z", "sp"], [("u", "v")]))


@pytest.fixture
def clean(tmp_path):
    return open_series(save(weather(HOURS), tmp_path / "clean.cdf"))


def with_time(data, values, units):
    return data.assign_coords(time=("time", values, {"units": units}))


def as_from_the_climate_data_store(data):
    data = with_time(data, 978307200 + 3600 * HOURS, "seconds since 1970-01-01")
    data.u.attrs["units"] = "m s**-1"
    names = {"time": "valid_time", "level": "pressure_level", "lat": "latitude", "lon": "longitude"}
    return [data.rename(names).assign_coords(number=0).expand_dims(expver=[1])]


def as_from_cmip(data):
    data = data.isel(lat=slice(None, None, -1), level=[1, 0]).roll(lon=12, roll_coords=True)
    data = data.assign_coords(lon=data.lon % 360, level=("level", [5e4, 8.5e4], {"units": "Pa"}))
    data = with_time(data, np.float32(365 + HOURS / 24), "days since 2000-01-02")
    return [data[[name]].transpose("lon", ...) for name in data]


def packed(data):
    for name, offset, factor in (("z", 2e4, 0.5), ("sp", 1e5, 0.05)):
        packing = {"scale_factor": factor, "add_offset": offset, "_FillValue": -32767}
        data[name].encoding = packing | {"dtype": "i2"}
    return [data]


LAYOUTS = {
    "store": as_from_the_climate_data_store,
    "cmip": as_from_cmip,
    "packed": packed,
    "overlapping, out of order": lambda d: [d.isel(time=slice(3, None)), d.isel(time=[3, 0, 2, 1])],
    "a file for each time": lambda data: [data.isel(time=k) for k in range(len(HOURS))],
    "a file for each level": lambda d: [d[["sp"]], *(d[[*"zuv"]].isel(level=k) for k in (0, 1))],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_files_as_people_have_them_read_as_a_clean_one(name, clean, tmp_path):
    (folder := tmp_path / "years [all]").mkdir()
    for number, part in enumerate(LAYOUTS[name](weather(HOURS))):
        save(part, folder / f"part {number}.nc")
    for files in folder, tmp_path / "*" / "part*.nc":
        series = open_series(files, clean)
        assert series.times.tolist() == clean.times.tolist()
        times = clean.times[[5, 0, 3, 5]]
        assert series.read(times) == pytest.approx(clean.read(times), rel=2e-5, abs=1e-5)


def test_channels_are_in_the_order_of_the_layout(clean):
    names = "z@850 z@500 sp u@850 v@850 u@500 v@500"
    assert list(map(str, clean.layout.channels)) == names.split()
    expected = weather([6]).v.sel(level=500).values.ravel()
    assert clean.read(clean.times[1:2])[0, :, 6] == pytest.approx(expected, abs=1e-5)


FAULTS = {
    "no variable 'sp'": lambda data: [data.drop_vars("sp")],
    "'z' lacks the level 500": lambda data: [data.isel(level=[0])],
    "grid of 'z'.* 6 x 12": lambda data: [weather(HOURS, rows=6)],
    "grid of 'z'.*-170": lambda data: [data.assign_coords(lon=data.lon + 2.5)],
    "'sp'.* is in hPa, not in Pa": lambda d: [d.assign(sp=(d.sp / 100).assign_attrs(units="hPa"))],
    "two different fields": lambda data: [data, data.assign(sp=data.sp + 50)],
    "calendar noleap": lambda data: [data, weather([480], calendar="noleap")],
    "'number'": lambda data: [data.expand_dims(number=[0, 1])],
    "'step'": lambda data: [data.isel(level=0).expand_dims(step=[6, 12])],
    "holds no dates": lambda data: [data.assign_coords(time=HOURS)],
    "'sp'.* has no time": lambda data: [data.assign(sp=data.sp.isel(time=0, drop=True))],
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(message, clean, tmp_path):
    parts = FAULTS[message](weather(HOURS))
    paths = [save(part, tmp_path / f"{number}.nc") for number, part in enumerate(parts)]
    with pytest.raises(ValueError, match=message):
        open_series(paths, clean)


def test_a_file_that_is_cut_short_or_is_no_netcdf_is_refused(tmp_path):
    for name in "NETCDF4", "NETCDF3_64BIT":
        data = weather(HOURS).drop_vars("high")
        path = save(data, tmp_path / f"{name}.nc", format=name)
        path.write_bytes(path.read_bytes()[:-9000])
        with pytest.raises(ValueError, match=path.name):
            open_series(path)
    path.write_text("<html>Please log in</html>")
    with pytest.raises(ValueError, match="cannot be read as NetCDF"):
        open_series(path)


def test_components_that_are_not_east_and_north_are_refused(tmp_path):
    data = weather(HOURS)
    data.u.attrs["standard_name"], data.v.attrs["standard_name"] = "x_wind", "northward_wind"
    archive = Archive([save(data, tmp_path / "a.nc")])
    for pair, message in ((("v", "u"), "eastward part"), (("u", "v"), "own axes")):
        with pytest.raises(ValueError, match=message):
            archive.layout([], [pair])


@pytest.mark.parametrize(
    ("calendar", "start", "expected"),
    [
        ("standard", "2003-12-01", "2004-02-01 00:00"),
        ("standard", "2003-12-31", "2004-02-29 00:00"),
        ("standard", "2003-12-30 06:00", "2004-02-29 06:00"),
        ("noleap", "2003-12-16 12:00", "2004-02-15 00:00"),
        ("360_day", "2003-12-30", "2004-02-30 00:00"),
    ],
)
def test_two_months_on_keep_their_place_in_the_month(calendar, start, expected):
    (time,), found = read_dates(weather([0], calendar=calendar, since=start).time)
    assert found.text(found.add_months(time, 2)) == expected


@pytest.mark.parametrize(
    ("calendar", "days", "months"),
    [
        ("standard", [31, 28, 31], 1),
        ("standard", [28, 28, 28], 0),
        ("standard", [365, 365], 12),
        ("standard", [1, 1], 0),
        ("360_day", [90, 90], 3),
    ],
)
def test_months_are_told_from_days(calendar, days, months):
    assert Calendar(calendar).months_in(86400 * np.array(days)) == months


def test_periods_hold_both_of_their_ends():
    calendar, times = Calendar("360_day"), 86400.0 * np.arange(720)
    assert calendar.within(times, "1971").sum() == 360
    assert calendar.within(times, ("1970-02-30", "1970-03")).sum() == 31
    for period, message in (("1980", "1970-01-01"), ("3/1/1970", "Write a date")):
        with pytest.raises(ValueError, match=message):
            calendar.within(times, period)


def test_units_are_compared_by_meaning():
    assert same_units("m/s", "m s**-1") and same_units("m^2/s^2", "m2 s-2")
    assert same_units("degK", "K") and same_units("millibars", "hPa")
    assert not any(same_units(*pair) for pair in (("K", "degC"), ("m", "mm"), ("1", "%")))
