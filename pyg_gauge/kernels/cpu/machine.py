"""The processor that kernels are built for."""

import os
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

CACHE_LINE = 64


class Machine(NamedTuple):
    triple: str
    name: str
    features: str
    vector_bytes: int
    registers: int


@cache
def host() -> Machine:
    """This processor, or the one that Numba's own environment variables name."""
    name = os.environ.get("NUMBA_CPU_NAME", llvm.get_host_cpu_name())
    found = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    features = os.environ.get("NUMBA_CPU_FEATURES", found)
    triple, flags = llvm.get_process_triple(), features.split(",")
    if "+avx512vl" in flags:
        return Machine(triple, name, features, 64, 32)
    if "+avx" in flags:
        return Machine(triple, name, features, 32, 16)
    return Machine(triple, name, features, 16, 16 if triple.startswith("x86") else 32)


def lanes(channels: int, itemsize: int) -> int:
    """The vector length that a run of channels is processed with."""
    return min(host().vector_bytes // itemsize, 1 << max(channels - 1, 0).bit_length())


def padded(channels: int, itemsize: int) -> int:
    return round_up(channels, lanes(channels, itemsize))


def parts_needed(total: int, size: int) -> int:
    """How many parts of at most ``size`` it takes to hold ``total``."""
    return (total + size - 1) // size


def round_up(value: int, multiple: int) -> int:
    return parts_needed(value, multiple) * multiple
