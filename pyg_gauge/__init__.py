"""Fast, exact equivariant message passing for PyTorch Geometric."""

import importlib
from types import ModuleType

__version__ = "0.4.0"
__all__ = [
    "datasets",
    "geometry",
    "groups",
    "kernels",
    "models",
    "nn",
    "plot",
    "simulation",
    "testing",
    "train",
    "transforms",
]


def __getattr__(name: str) -> ModuleType:
    # Lazy, so that the command line answers before torch has loaded.
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
