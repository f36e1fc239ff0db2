"""Whole steps without Python in the way.

``recording`` notes what a call does, ``template`` finds from a few recordings how that depends on
the sizes, ``passes`` removes what need not be repeated, and ``program`` runs the rest.
"""

from .replay import Replay

__all__ = ["Replay"]
