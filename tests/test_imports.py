import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "pyg_gauge"
LEVELS = [
    *("__init__", "_extras", "_files", "_signals", "_private", "_expect", "elements"),
    *("groups", "kernels", "geometry", "nn", "transforms", "readers", "datasets"),
    *("models", "simulation", "plot", "train", "testing", "commands", "cli"),
]
EXTRAS = (
    "ase",
    "lightning",
    "matplotlib",
    "openpyxl",
    "pandas",
    "qm9pack",
    "rdkit",
    "trimesh",
    "xarray",
)


def imported_levels(path):
    here = path.relative_to(PACKAGE.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            start = here[: len(here) - node.level + 1] if node.level else ()
            module = *start, *(node.module.split(".") if node.module else ())
            names = [(*module, each.name) for each in node.names]
        else:
            names = [a.name.split(".") for a in node.names] if isinstance(node, ast.Import) else []
        yield from (n[1] for n in names if n[0] == "pyg_gauge" and n[1:] and n[1] in LEVELS)


def test_imports_run_one_way():
    pairs = {
        (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), level)
        for path in PACKAGE.rglob("*.py")
        for level in imported_levels(path)
    }
    assert {("models", "nn"), ("nn", "kernels")} < pairs
    assert [pair for pair in pairs if LEVELS.index(pair[0]) < LEVELS.index(pair[1])] == []


def test_the_layers_load_no_compiler_and_no_extra():
    program = "import sys, torch_geometric; known = set(sys.modules); import pyg_gauge.testing"
    program += "; print(*set(sys.modules) - known)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numba", "llvmlite", *EXTRAS}.intersection(loaded)


@pytest.mark.parametrize(
    "use",
    [
        "pyg_gauge.train",
        "pyg_gauge.models.Calculator",
        "pyg_gauge.datasets.read_molecules('C')",
        "pyg_gauge.datasets.AtomsDataset('a.xyz')",
        "pyg_gauge.readers.meshes.parse_mesh(b'', 'a.stl')",
        "pyg_gauge.datasets.QM9(folder)",
        "pyg_gauge.datasets.SphereSeries('a.nc', 1, ['t'])",
        "pyg_gauge.plot.plot_learning_curve([], 'mae', 'eV', 'run')",
    ],
)
def test_a_missing_extra_says_what_to_install(use, tmp_path, monkeypatch):
    import pyg_gauge

    for name in EXTRAS:
        monkeypatch.setitem(sys.modules, name, None)
    for name in ("train", "plot", "models.calculator"):  # which check as they load
        monkeypatch.delitem(sys.modules, f"pyg_gauge.{name}", raising=False)
        monkeypatch.delitem(vars(pyg_gauge), name, raising=False)
    with pytest.raises(ModuleNotFoundError, match="'all' extra"):
        eval(use, {"pyg_gauge": pyg_gauge, "folder": tmp_path})
