"""The kernel cache, forked workers and other processors, each in a process of its own."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from random_forms import random_case, random_mixed_product

from pyg_gauge.kernels import cache
from pyg_gauge.kernels.cpu import numba_team, runtime
from pyg_gauge.kernels.memory import allocate

PROGRAM = """
import torch
from random_forms import BUILDERS, expected_partials, random_case

def check(cases):
    for case in cases:
        found = case.to("cpu", torch.float32).partials(range(len(case.tensors)))
        for a, b in zip(found, expected_partials(case)):
            assert (a - b).abs().max() <= 1e-4 * b.abs().max()
    return len(cases)

cases = [random_case(each, 1, senders=500, receivers=500, edges=5000) for each in BUILDERS[:4]]
torch.set_num_threads(2)
check(cases)
assert torch.get_num_threads() == 2
workers = {"num_workers": 2, "multiprocessing_context": "fork"}
assert list(torch.utils.data.DataLoader(cases, 2, collate_fn=check, **workers)) == [2, 2]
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


FORKS = """
import os, threading, torch

def in_a_child(work):
    if (child := os.fork()) == 0:
        os._exit(0 if work() else 1)
    assert os.waitpid(child, 0)[1] == 0

def search_and_convolve():
    from pyg_gauge import geometry, nn
    pos = 20 * torch.rand(1500, 3)
    edges = geometry.find_neighbors(pos, 3.0).edge_index
    return nn.PermutationConv(7, 2).gather(torch.ones(1500, 7), edges, 1500, features=None).any()

def knows_that_it_is_a_fork():
    from pyg_gauge.kernels import threads
    return threads.available_threads() == 1

torch.set_num_threads(2)
torch.ones(10**6).sin()
in_a_child(knows_that_it_is_a_fork)
from pyg_gauge import geometry, nn
from pyg_gauge.kernels import threads
assert threads.available_threads() == 2
torch.set_num_threads(1)
(compiler := threading.Thread(target=search_and_convolve)).start()
while compiler.is_alive() and threads.compiling.acquire(blocking=False):
    threads.compiling.release()
    compiler.join(0.001)
in_a_child(search_and_convolve)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="workers fork on Linux only")
def test_forks_before_the_first_import_and_while_another_thread_compiles():
    subprocess.run([sys.executable, "-c", FORKS], check=True, timeout=300)


def test_numbas_threads_serve_where_torch_has_no_openmp(monkeypatch):
    case = random_case(random_mixed_product, 1, senders=500, receivers=500, edges=5000)
    expected, before = case.partials([0, 1, 4]), torch.get_num_threads()
    team = ctypes.cast(numba_team.FUNCTIONS[0], ctypes.c_void_p).value, 0
    monkeypatch.setattr(runtime, "_team", lambda: team)
    torch.set_num_threads(2)
    found = case.partials([0, 1, 4])
    torch.set_num_threads(before)
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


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
