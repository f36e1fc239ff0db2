"""The CPU back end: explicit vector code from Numba's LLVM, run on Numba's threads."""

from .launch import partials

__all__ = ["partials"]
