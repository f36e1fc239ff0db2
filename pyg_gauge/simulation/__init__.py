"""Simulations with a potential: relaxations in batches, and bridges to other programs."""

from .lammps import attach_to_lammps
from .relaxation import Relaxed, relax

__all__ = ["Relaxed", "attach_to_lammps", "relax"]
