"""The CPU back end: explicit vector code from Numba's LLVM, run on Numba's threads."""

from .launch import partials
from .memory import release_memory

__all__ = ["partials", "release_memory"]
