import importlib.util
import os

import pytest
import torch


def pytest_configure(config):
    # Triton reads this when it is imported.
    if config.option.markexpr == "triton" or not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"
    # Tests import e3nn themselves, and its version 0.4.4 loads only with our help.
    importlib.import_module("pyg_gauge.groups")


def pytest_ignore_collect(collection_path, config):
    """A machine that only runs the GPU tests need not have the other tests' packages."""
    if config.option.markexpr in ("cuda", "triton") and collection_path.is_file():
        return collection_path.parent.name != "gpu" or None
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    # Asked for by name, these tests fail without their packages.
    optional = item.get_closest_marker("scatter") and item.config.option.markexpr != "scatter"
    if optional and not all(map(importlib.util.find_spec, ("torch_scatter", "torch_cluster"))):
        pytest.skip("needs make install-scatter")
    if item.get_closest_marker("lammps") and item.config.option.markexpr != "lammps":
        pytest.skip("runs with make test-lammps")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture(scope="session")
def data_root(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="session")
def qm9(data_root):
    from pyg_gauge.datasets import QM9

    return QM9(data_root / "qm9")
