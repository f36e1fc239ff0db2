"""The package as users get it, run away from the checkout on the dependencies at hand."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def pip(*arguments):
    return run(sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-build-isolation")


def package_files(folder):
    files = (path for path in (folder / "pyg_gauge").rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in files if path.suffix != ".pyc"}


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_all_that_the_package_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    needs = project["dependencies"] + [n for name in extras if name != "dev" for n in extras[name]]
    declared = {re.match(r"[\w-]+", each)[0].replace("-", "_") for each in needs}
    imported = {name for path in ROOT.glob("pyg_gauge/**/*.py") for name in imported_packages(path)}
    declared |= {"torch_sim"} if "torch_sim_atomistic" in declared else set()
    # These come with torch's builds for CUDA, and with the user's own LAMMPS.
    assert imported - declared - sys.stdlib_module_names == {"triton", "lammps"}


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
    assert package_files(site) == package_files(source)
    shutil.rmtree(source)

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import pyg_gauge; print(pyg_gauge)", **away)
    (tmp_path / "a.csv").write_text("smiles,y\nC,1\nCC,2\nCCC,3\nCCCC,4\n")
    program = site / "bin/pyg-gauge"
    run(program, "train", "atoms", "a.csv", "--target=y", "--steps=5", "--out=run", **away)
    for model, value in [("run", 5), ("qm9-U0", -5378)]:
        table = run(program, "predict", f"--model={model}", "CCCCC", **away)
        assert float(table.split(",")[-1]) == pytest.approx(value, rel=0.2)
