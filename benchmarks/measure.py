"""Timing and peak memory, shared by all benchmarks."""

import ctypes
import gc
import platform
import re
import statistics
import time
from pathlib import Path

import torch

from pyg_gauge.kernels.cpu import release_memory


def describe_machine(device="cpu"):
    if device != "cpu":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"{name[1] if name else platform.processor()} ({torch.backends.cpu.get_cpu_capability()}), "
        f"{torch.get_num_threads()} threads, torch {torch.__version__}"
    )


def milliseconds(*steps, seconds=1.0, rounds=3, warm_up=2):
    """The median time of each step. They take turns, so that noise hits all of them alike."""
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    samples = [[] for _ in steps]
    for step in steps:
        for _ in range(warm_up):
            step()
    for _ in range(rounds):
        for step, times in zip(steps, samples, strict=True):
            deadline = time.perf_counter() + seconds / rounds
            while True:
                wait()
                start = time.perf_counter()
                step()
                wait()
                times.append(time.perf_counter() - start)
                if time.perf_counter() > deadline:
                    break
    return [1000 * statistics.median(times) for times in samples]


def peak_megabytes(step):
    """How far one step raises the resident set of this process (Linux only)."""

    def status(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    step()
    gc.collect()
    release_memory()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    # Holding the results keeps the high-water mark from being missed as they are freed.
    results = step()
    peak = status("VmHWM")
    del results
    return (peak - before) * 1024 / 1e6


def training_step(function, *leaves):
    """Forward, then backward to every leaf, from a dense random gradient."""
    gradient = torch.randn_like(function())
    return lambda: torch.autograd.grad(function(), leaves, gradient)


def print_row(*cells):
    def text(cell):
        if not isinstance(cell, float):
            return str(cell)
        return f"{cell:,.3g}" if cell < 999.5 else f"{cell:,.0f}"

    print("|", " | ".join(map(text, cells)), "|", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
