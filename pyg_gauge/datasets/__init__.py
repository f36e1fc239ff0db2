"""Data sets, and readers for users' own files."""

from ._ase_files import from_ase
from .atoms import AtomsDataset
from .ico_mnist import IcoMNIST
from .mesh_files import read_mesh
from .mesh_folder import MeshFolder
from .molecule_files import Record, read_molecules
from .qm9 import QM9
from .shrec11 import SHREC11
from .sphere_series import SphereSeries

__all__ = [
    "QM9",
    "SHREC11",
    "AtomsDataset",
    "IcoMNIST",
    "MeshFolder",
    "Record",
    "SphereSeries",
    "from_ase",
    "read_mesh",
    "read_molecules",
]
