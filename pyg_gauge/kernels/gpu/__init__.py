"""The GPU back end: Triton kernels, generated from the same forms as the CPU's."""

from ..portable import hand_back, maximum, multiply
from .launch import partials

__all__ = ["hand_back", "maximum", "multiply", "partials"]
