"""Data sets, and readers for users' own files."""

from .molecule_files import Record, read_molecules
from .qm9 import QM9

__all__ = ["QM9", "Record", "read_molecules"]
