"""The package as users get it, run away from the checkout on the dependencies at hand."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def pip(*arguments):
    return run(sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-build-isolation")


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_it_trains_and_predicts(route, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    if route == "wheel":
        pip("wheel", source, "--wheel-dir", tmp_path)
        pip("install", *tmp_path.glob("*.whl"), "--target", site)
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
        for step in ("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "Test"):
            run("git", *step, cwd=source)
        pip("install", f"git+{source.as_uri()}", "--target", site)
    shutil.rmtree(source)

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import pyg_gauge; print(pyg_gauge)", **away)
    (tmp_path / "a.csv").write_text("smiles,y\nC,1\nCC,2\nCCC,3\nCCCC,4\n")
    program = site / "bin/pyg-gauge"
    run(program, "train", "atoms", "a.csv", "--target=y", "--steps=5", "--out=run", **away)
    for model, value in [("run", 5), ("qm9-U0", -5378)]:
        table = run(program, "predict", f"--model={model}", "CCCCC", **away)
        assert float(table.split(",")[-1]) == pytest.approx(value, rel=0.2)
