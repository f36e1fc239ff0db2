"""The GPU back end: Triton kernels, generated from the same forms as the CPU's."""

from .launch import partials

__all__ = ["partials"]
