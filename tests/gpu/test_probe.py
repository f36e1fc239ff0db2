"""Where Triton cannot run, the portable back end does."""

import sys
from contextlib import nullcontext
from subprocess import CalledProcessError
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch

from pyg_gauge import nn
from pyg_gauge.kernels import backends, has_kernels, threads

pytest.importorskip("triton")


def on_gpu(index):
    return SimpleNamespace(is_cpu=False, is_cuda=True, device=torch.device("cuda", index))


@pytest.fixture
def launch(monkeypatch):
    """The launch of the probe's kernel, on a machine whose second card is old."""
    from pyg_gauge.kernels.gpu import probe

    monkeypatch.setattr(probe, "empty_kernel", kernel := MagicMock())
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(9, 0), (7, 5)].__getitem__)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    backends._try_triton.cache_clear()
    yield kernel.__getitem__.return_value
    backends._try_triton.cache_clear()


def test_each_card_is_tried_once(launch):
    conv = nn.PermutationConv(2, 2)
    with pytest.warns(UserWarning, match=r"cuda:1.* capability is 7\.5") as warned:
        paths = [conv.active_path(on_gpu(index)) for index in (0, 1, 0, 1)]
    assert paths == ["fused", "portable"] * 2
    assert launch.call_count == len(warned) == 1


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("Failed to find C compiler"),
        CalledProcessError(1, "gcc"),  # as without Python.h
        AssertionError("libcuda.so cannot found"),
    ],
)
def test_a_launcher_that_cannot_be_built(launch, error):
    launch.side_effect = error
    with pytest.warns(UserWarning, match=type(error).__name__):
        assert nn.PermutationConv(2, 2).active_path(on_gpu(0)) == "portable"
    assert backends.backend_for(on_gpu(0)).__name__.endswith("portable")


@pytest.mark.usefixtures("launch")
def test_without_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "pyg_gauge.kernels.gpu.probe")
    monkeypatch.setattr(backends, "import_compiled", threads.import_compiled.__wrapped__)
    with pytest.warns(UserWarning, match="ModuleNotFoundError"):
        assert not has_kernels(on_gpu(0))


@pytest.mark.filterwarnings("ignore:Triton cannot run")
@pytest.mark.parametrize(("index", "path"), [(0, "fused"), (1, "portable")])
def test_the_first_question_may_come_from_a_compiler(launch, index, path):
    torch.compiler.reset()  # or the stand-in's index, which differs between cases, becomes a symbol
    conv, features = nn.PermutationConv(2, 2), on_gpu(index)
    compiled = torch.compile(
        lambda x: x + (conv.active_path(features) == path), fullgraph=True, backend="eager"
    )
    assert compiled(torch.zeros(())) == 1


@pytest.mark.cuda
def test_this_card_has_kernels():
    assert has_kernels(torch.zeros(1, device="cuda"))
