"""Data sets, and readers for users' own files."""

from .ico_mnist import IcoMNIST
from .molecule_files import Record, read_molecules
from .qm9 import QM9
from .sphere_series import SphereSeries

__all__ = ["QM9", "IcoMNIST", "Record", "SphereSeries", "read_molecules"]
