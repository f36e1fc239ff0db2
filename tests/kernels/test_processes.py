"""The kernel cache, forked workers and other processors, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pyg_gauge.kernels import cache
from pyg_gauge.kernels.cpu.memory import allocate

PROGRAM = """
import torch
from random_forms import BUILDERS, expected_partials, random_case

def check(cases):
    for case in cases:
        found = case.to("cpu", torch.float32).partials(range(len(case.tensors)))
        for a, b in zip(found, expected_partials(case)):
            assert (a - b).abs().max() <= 1e-4 * b.abs().max()
    return len(cases)

cases = [random_case(builder, 1, senders=500, receivers=500, edges=5000) for builder in BUILDERS]
torch.set_num_threads(2)
check(cases)
assert torch.get_num_threads() == 2
assert list(torch.utils.data.DataLoader(cases, 2, num_workers=2, collate_fn=check)) == [2, 2]
"""


def start(**environment):
    environment["PYTHONPATH"] = str(Path(__file__).parents[1])
    return subprocess.Popen([sys.executable, "-c", PROGRAM], env=os.environ | environment)


@pytest.mark.skipif(sys.platform != "linux", reason="workers fork on Linux only")
def test_two_processes_fill_one_cache_and_fork_workers(tmp_path):
    processes = [start(PYG_GAUGE_CACHE=str(tmp_path), NUMBA_NUM_THREADS="3") for _ in range(2)]
    assert [process.wait(300) for process in processes] == [0, 0]
    assert {path.suffix for path in tmp_path.iterdir()} == {".kernel"}


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="needs AVX-512")
def test_narrower_processors():
    features = [("haswell", "+avx,+avx2,+fma"), ("x86-64", "+sse2")]
    processes = [start(NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=flags) for name, flags in features]
    assert [process.wait(300) for process in processes] == [0, 0]


def test_cache_survives_damage_and_an_unusable_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYG_GAUGE_CACHE", str(tmp_path))
    cache.store("key", b"first")
    assert (cache.load("key"), cache.load("other")) == (b"first", None)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert cache.load("key") is None
    monkeypatch.setenv("PYG_GAUGE_CACHE", str(path / "below a file"))
    assert (cache.store("key", b"second"), cache.load("key")) == (b"second", None)


def test_memory_is_reused_only_once_every_view_is_gone():
    view = allocate((1000, 1000), torch.float32)[:1].detach().numpy()
    address = view.ctypes.data
    other = allocate((1000, 1000), torch.float32)
    assert other.data_ptr() != address
    del view
    assert allocate((1000, 1000), torch.float32).data_ptr() == address
