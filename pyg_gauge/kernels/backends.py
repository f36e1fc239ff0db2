"""Which code evaluates an op. This is the only place that decides."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType

import torch
from torch import Tensor

from .threads import import_compiled

_MODULES = {"numba": "cpu", "triton": "gpu", "torch": "portable"}
_forced: str | None = None


def backend_name(tensor: Tensor) -> str:
    if _forced == "numba" and not tensor.is_cpu:
        raise ValueError(f"The numba back end cannot read a tensor on {tensor.device}")
    if _forced is not None:
        return _forced
    if tensor.is_cpu:
        return "numba"
    return "triton" if tensor.is_cuda and triton_runs_on(tensor.device.index) else "torch"


@torch.compiler.assume_constant_result  # so that a compiler calls it, and does not trace it
def triton_runs_on(device_index: int) -> bool:
    return _try_triton(device_index)


@cache
def _try_triton(device_index: int) -> bool:
    try:
        import_compiled(f"{__package__}.gpu.probe").check_device(device_index)
    except Exception as error:  # its compilers, its driver and its import each have their own
        warnings.warn(
            f"Triton cannot run on cuda:{device_index}, so layers there use plain torch "
            f"operations, which take more time and memory. {type(error).__name__}: {error}",
            stacklevel=1,
        )
        return False
    return True


def forced_backend() -> str | None:
    return _forced


def has_kernels(tensor: Tensor) -> bool:
    """Whether generated kernels run on this tensor. If not, plain torch operations do."""
    return backend_name(tensor) != "torch"


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Evaluate all ops with ``"numba"``, ``"triton"`` or ``"torch"``, in every thread.

    This is for tests and comparisons. Triton takes CPU tensors if ``TRITON_INTERPRET=1`` was set
    before it was imported.
    """
    global _forced
    if name not in _MODULES:
        raise ValueError(f"The back ends are {', '.join(_MODULES)}, not {name!r}")
    before, _forced = _forced, name
    try:
        yield
    finally:
        _forced = before


def backend_for(tensor: Tensor) -> ModuleType:
    """A module with ``partials``, ``maximum`` and ``hand_back``, as ``portable.py`` has them."""
    return import_compiled(f"{__package__}.{_MODULES[backend_name(tensor)]}")


def usable_device(name: str | torch.device) -> torch.device:
    """The device of this name, or a ``ValueError`` that says why it cannot be used."""
    try:
        return torch.zeros(1, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f"Cannot use the device '{name}': {str(error).splitlines()[0]}") from error
