"""Which code evaluates a form."""

import importlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from torch import Tensor

from .staged import Backend

_MODULES = {"numba": "cpu", "triton": "gpu", "torch": "portable"}
_HAS_TRITON = importlib.util.find_spec("triton") is not None
_forced: str | None = None


def has_kernels(tensor: Tensor) -> bool:
    """Whether generated kernels exist for this tensor's device; others run on plain torch."""
    return tensor.is_cpu or (tensor.is_cuda and _HAS_TRITON)


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Evaluate all forms with ``"numba"``, ``"triton"`` or ``"torch"``, in every thread.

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


@cache
def _load(name: str) -> Backend:
    # On first use: Numba and Triton take a while to import.
    return importlib.import_module(f"{__package__}.{_MODULES[name]}").partials


def backend_for(tensor: Tensor) -> Backend:
    if _forced == "numba" and not tensor.is_cpu:
        raise ValueError(f"The numba back end cannot read a tensor on {tensor.device}")
    return _load(
        _forced or ("numba" if tensor.is_cpu else "triton" if has_kernels(tensor) else "torch")
    )
