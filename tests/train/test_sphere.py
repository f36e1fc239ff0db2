import itertools
import json
import signal

import numpy as np
import pytest
import torch
import xarray
from weather import save, weather

from pyg_gauge import models, plot
from pyg_gauge.cli import main
from pyg_gauge.readers.dates import Calendar
from pyg_gauge.readers.series import Series
from pyg_gauge.train import fit, sphere_task

VARIABLES = {"scalars": ["z", "sp"], "vectors": ["u,v"]}
SMALL = {"level": 2, "widths": [8]}
HOURS = 6 * np.arange(60)


def run(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the files, and a forecaster in ``run`` that has never seen ``later.nc``."""
    folder = tmp_path_factory.mktemp("weather")
    save(weather(HOURS[:30]), folder / "year_1.nc")
    save(weather(HOURS[33:]), folder / "year_2.nc")
    save(weather(601 + HOURS[:9]), folder / "later.nc")
    constants = weather([0]).sp.isel(time=0, drop=True).to_dataset(name="orography")
    static = save(constants, folder / "constants.nc")
    files = folder / "year_*.nc", "--test", folder / "later.nc", "--static", static
    network = "--sphere-level", 2, "--widths", 8, "--rollout", 2, "--learning-rate", 0.02
    options = "--scalars", "z", "sp", "--vectors", "u,v", "--steps", 80, "--root", folder
    network += "--history", 2
    assert run("train", "sphere", *files, *network, *options, "--out", folder / "run") == 0
    static.unlink()
    return folder


def test_a_forecast_is_a_cf_file_like_its_input(folder, tmp_path):
    source = weather([1, 7], calendar="360_day", since="1999-02-30").isel(level=[1, 0])
    source = source.isel(lat=slice(None, None, -1)).rename(time="valid_time", lon="longitude")
    path, output = save(source, tmp_path / "now.nc"), tmp_path / "forecast.nc"
    assert run("predict", "--model", folder / "run", path, "--steps", 3, "--output", output) == 0
    found = xarray.load_dataset(output, decode_timedelta=True)
    assert [str(each) for each in found.time.values] == [
        "1999-02-30 13:00:00",
        "1999-02-30 19:00:00",
        "1999-03-01 01:00:00",
    ]
    truth = weather([13, 19, 25]).isel(level=[1, 0], lat=slice(None, None, -1))
    for name in "z", "sp", "u", "v":
        assert found[name].attrs["units"] == source[name].attrs["units"]
        assert found[name].dims == ("time", *source[name].dims[1:])
        error, change = (
            np.std(each[name].values[-1] - truth[name].values[-1]) for each in (found, source)
        )
        assert error < 0.25 * change
    for name in "level", "lat", "longitude":
        assert found[name].values.tolist() == source[name].values.tolist()
    xarray.testing.assert_allclose(models.predict_grid(folder / "run", path, 3), found)
    assert plot.plot_map(found.sp[0], (found.u[0, 0], found.v[0, 0])).axes[0].collections


def test_scores_are_those_of_the_forecasts(folder, tmp_path, capsys):
    data = weather(901 + HOURS[:4])
    path, figures = save(data, tmp_path / "a.nc"), tmp_path / "scores.json"
    outputs = "--output", figures, "--plot", tmp_path / "scores.png"
    assert run("evaluate", "--model", folder / "run", path, *outputs) == 0
    assert "persistence" in capsys.readouterr().out
    assert (tmp_path / "scores.png").exists()
    rows = json.loads(figures.read_text())["scores"]
    scores = {(r["variable"], r["level"], r["hours"], r["metric"]): r for r in rows}

    forecast = models.predict_grid(folder / "run", path, 2, "2001-02-07T19")
    weights, truth = np.cos(np.radians(data.lat)), data.sp[3]

    def rms(values):
        return float((values**2).weighted(weights).mean() ** 0.5)

    found = scores["sp", None, 12, "rmse"]
    assert found["model"] == pytest.approx(rms(truth - forecast.sp[1].values), rel=1e-3)
    assert found["persistence"] == pytest.approx(rms(truth - data.sp[1].values), rel=1e-3)
    assert found["climatology"] == pytest.approx(rms(truth - 1e5), rel=0.1)
    # The pattern has turned by 30°.
    assert scores["sp", None, 12, "acc"]["persistence"] == pytest.approx(0.866, abs=0.03)
    parts = (scores[name, 500, 6, "rmse"]["model"] for name in "uv")
    assert scores["u,v", 500, 6, "rmse"]["model"] == pytest.approx(np.hypot(*parts))


def with_hole(data):
    data.sp[-1, :6] = np.nan
    return data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (weather([0, 6]).drop_vars("sp"), "no variable 'sp'"),
        (weather([0, 6], rows=10), "grid of 'z'"),
        (weather([0]), "too few consecutive times"),
        (weather([0, 12, 24]), "needs 2 that are 6 hours apart"),
        (weather([0, 6, 24]), "too few consecutive times"),
        (with_hole(weather([0, 6])), "'sp' has missing values at 2001-01-01 06:00"),
    ],
)
def test_an_unsuitable_file_is_named_and_nothing_is_written(
    data, message, folder, tmp_path, capsys
):
    path = save(data, tmp_path / "a.nc")
    assert run("predict", "--model", folder / "run", path, "--output", tmp_path / "b.nc") == 1
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]


def times_of(split):
    times = split.collate(torch.arange(split.size)).times
    return set(times[~np.isnan(times)])


def test_held_out_weather_is_never_learned_from(folder):
    files = folder / "year_*.nc"
    for choice in {"test": folder / "year_2.nc"}, {"test_dates": ("2001-01-09", "2002")}:
        task = sphere_task(files, **VARIABLES, **choice, **SMALL)
        train, valid, test = map(times_of, task.splits.values())
        assert len(test) == 27
        assert len(train | valid) == 30
        assert max(train) < max(valid) < min(test)
    with pytest.raises(ValueError, match="also chosen for 'test'"):
        sphere_task(files, **VARIABLES, test=files)


def test_no_sample_spans_a_gap_and_no_time_is_read_twice(folder, monkeypatch):
    task, read = sphere_task(folder / "year_*.nc", **VARIABLES, **SMALL), Series.read
    batch, seen = task.train.collate(torch.arange(task.train.size)), []
    assert set(np.diff(batch.times[:, :3]).ravel()) == {6 * 3600}
    monkeypatch.setattr(Series, "read", lambda self, times: seen.extend(times) or read(self, times))
    first, again = ([batch(column) for column in range(3)] for _ in range(2))
    assert all(map(torch.equal, first, again))
    assert len(seen) == len(set(seen)) == len(times_of(task.train))


def test_a_masked_ocean_on_a_curvilinear_grid(tmp_path):
    data = weather(HOURS[:12])
    lat, lon = (each.values for each in xarray.broadcast(data.lat, data.lon))
    data = data.drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    data = data.assign_coords(lat=(("y", "x"), lat), lon=(("y", "x"), lon))
    data["sp"] = data.sp.where((data.lat < 20) | (data.lon < 0))
    data.sp[4] = np.nan
    path = save(data, tmp_path / "ocean.nc")
    fit(sphere_task(path, **VARIABLES, **SMALL), steps=4, out=tmp_path / "run")
    found = models.predict_grid(tmp_path / "run", path, 2)
    assert found.sp.dims == ("time", "y", "x")
    assert (found.sp.isnull() == data.sp[-1].isnull().values).all()
    assert found.z.notnull().all()


def test_downscaling_and_segmentation(tmp_path):
    coarse = save(weather(HOURS), tmp_path / "coarse.nc")
    fine = weather(HOURS, rows=18)
    fine.high.attrs = {"flag_values": [2, 7], "flag_meanings": "low high"}
    labels = {"labels": save(fine, tmp_path / "fine.nc"), "targets": ["sp"], "classes": ["high"]}
    task = sphere_task(coarse, **VARIABLES, **labels, test_dates="2001-01-15", **SMALL)
    task.learning_rate = 0.02
    results = fit(task, steps=80, out=tmp_path / "run")["test"]
    assert results["high_accuracy"] > 95
    assert results["sp_mae"] < 60

    output = tmp_path / "out.nc"
    options = "--dates", "2001-01-15", "--output", output
    assert run("predict", "--model", tmp_path / "run", coarse, *options) == 0
    found, truth = xarray.load_dataset(output), fine.isel(time=slice(-4, None))
    assert found.high.attrs["flag_meanings"] == "low high"
    right = (truth.high == found.high.values).weighted(np.cos(np.radians(truth.lat))).mean()
    report = models.evaluate_grid(tmp_path / "run", coarse, None, "2001-01-15", 9, labels["labels"])
    assert report.rows[0].model == pytest.approx(100 * float(right), abs=1e-3)
    assert report.rows[0].model == pytest.approx(results["high_accuracy"], abs=1e-3)
    assert "high=low" in report.as_text()
    assert plot.plot_grid_report(report).axes


def test_a_monthly_forecast_keeps_to_the_calendar(tmp_path):
    firsts = np.arange("2001-01", "2002-01", dtype="M8[M]").astype("M8[h]")
    path = save(weather((firsts - firsts[0]).astype(int)), tmp_path / "months.nc")
    found = models.predict_grid(sphere_task(path, **VARIABLES, **SMALL).network, path, 3)
    assert found.time.dt.strftime("%Y-%m-%d %H").values.tolist() == [
        f"2002-0{month}-01 00" for month in (1, 2, 3)
    ]


def test_a_stopped_run_resumes_to_the_same_weights(folder, tmp_path):
    def task():
        return sphere_task(folder / "year_1.nc", **VARIABLES, **SMALL, rollout=3)

    stopped, calls = task(), itertools.count(1)
    loss = stopped.loss

    def interrupted(*arguments):
        if next(calls) == 5:
            signal.raise_signal(signal.SIGTERM)
        return loss(*arguments)

    stopped.loss = interrupted
    with pytest.raises(SystemExit):
        fit(stopped, steps=8, out=tmp_path / "a")
    resumed, whole = (fit(task(), steps=8, out=tmp_path / name) for name in "ab")
    assert resumed["validation"] == pytest.approx(whole["validation"], rel=1e-5)


def test_too_few_times_to_train_on(tmp_path):
    for count in (1, 2, 3):
        path = save(weather(HOURS[:count]), tmp_path / f"{count}.nc")
        with pytest.raises(ValueError, match="too few consecutive times"):
            sphere_task(path, **VARIABLES)


def test_a_long_rollout_keeps_each_fields_mean(folder):
    model = models.load_model(folder / "run").requires_grad_(False)
    model.change = lambda features, phases: 0.01 / model.step_scale.expand(1, model.cells, -1)
    model.inputs.seasons.zero_()
    states = [model.lift(torch.zeros_like(model.inputs.mean))[None]] * model.history
    rollout = model.rollout(states, np.zeros(1), Calendar("standard"))
    last = next(itertools.islice(rollout, 150, None))
    assert last.mean() == pytest.approx(0.01 / 0.05, rel=0.01)
