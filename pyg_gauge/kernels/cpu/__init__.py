"""The CPU back end: explicit vector code from Numba's LLVM, run on torch's threads."""

from ..memory import release_memory
from .matrices import multiply
from .maxima import hand_back, maximum
from .sweeps import partials

__all__ = ["hand_back", "maximum", "multiply", "partials", "release_memory"]
