import re
import runpy
import sys
from pathlib import Path

import ase.units
import numpy as np
import pytest
import trimesh
import xarray
from pair_potentials import Springs

from pyg_gauge import geometry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("datasets/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_runs_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL)), {})
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def run_example(name, *arguments, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_derive_convolution(capsys, monkeypatch):
    run_example("derive_convolution.py", monkeypatch=monkeypatch)
    assert "leaves 5 free" in capsys.readouterr().out


def test_wind_inpainting(tmp_path, capsys, monkeypatch):
    lat, lon = geometry.panorama_coordinates(12, 24)
    values = np.random.default_rng(0).normal(size=(3, 4, 12, 24))
    variables = {
        n: (("time", "lat", "lon"), v) for n, v in zip(("tas", "uas", "vas"), values, strict=True)
    }
    xarray.Dataset(variables, {"lat": lat, "lon": lon}).to_netcdf(tmp_path / "wind.nc")
    options = "--steps=2", f"--picture={tmp_path}/wind.png"
    run_example("wind_inpainting.py", tmp_path / "wind.nc", *options, monkeypatch=monkeypatch)
    assert len(re.findall(r"\| \d+\.\d\d", capsys.readouterr().out)) == 6
    assert (tmp_path / "wind.png").exists()


def test_simulated_weather_obeys_its_own_balance(tmp_path, monkeypatch):
    run_example("simulate_weather.py", tmp_path, "--years=1", "--days=2", monkeypatch=monkeypatch)
    upper = xarray.load_dataset(tmp_path / "2001.nc").sel(level=250, lat=slice(25, 65))
    slope = upper.z.differentiate("lon") / (111_195 * np.cos(np.radians(upper.lat)))
    geostrophic = slope / (2 * 7.292e-5 * np.sin(np.radians(upper.lat)))
    assert xarray.corr(geostrophic, upper.v) > 0.98
    assert 10 < upper.u.mean() < 40


def test_holonomy(tmp_path, capsys, monkeypatch):
    run_example("holonomy.py", f"--picture={tmp_path}/loop.png", monkeypatch=monkeypatch)
    turned, enclosed = map(float, re.findall(r"(\d+\.\d)°", capsys.readouterr().out))
    assert turned == pytest.approx(enclosed, abs=0.2)


def test_mesh_flow(tmp_path, capsys, monkeypatch):
    sphere = geometry.icosphere(3)
    trimesh.Trimesh(sphere.pos, sphere.face.T).export(tmp_path / "ball.obj")
    options = "--steps=60", f"--picture={tmp_path}/flow.png"
    run_example("mesh_flow.py", tmp_path / "ball.obj", *options, monkeypatch=monkeypatch)
    plain, moved = map(float, re.findall(r"(\d+\.\d)%", capsys.readouterr().out))
    assert plain == pytest.approx(moved, abs=0.2)
    assert plain < 70


def test_symmetry_figures(tmp_path, monkeypatch):
    run_example("symmetry_figures.py", f"--folder={tmp_path}", monkeypatch=monkeypatch)
    assert {path.name for path in tmp_path.iterdir()} == {"equivariance.png", "gauge.png"}


def test_silicon_phonons(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("pyg_gauge.models.load_model", lambda *_: Springs())
    options = "--repeats=2", "--steps=20", f"--picture={tmp_path}/silicon.png"
    run_example("silicon_phonons.py", "springs", *options, monkeypatch=monkeypatch)
    lattice, optical = map(float, re.findall(r"\d+\.\d+", capsys.readouterr().out)[:2])
    assert lattice == pytest.approx(4 * Springs.LENGTH / 3**0.5, abs=2e-3)
    angular = (8 * Springs.STIFFNESS / (3 * 28.085)) ** 0.5 * ase.units.s
    assert optical == pytest.approx(angular / (2e12 * np.pi), abs=0.02)
    assert (tmp_path / "silicon.png").exists()
