"""Data sets, and readers for users' own files."""

from ..readers.ase_files import from_ase
from ..readers.meshes import read_mesh
from ..readers.molecules import Record, read_molecules
from .atoms import AtomsDataset
from .ico_mnist import IcoMNIST
from .mesh_folder import MeshFolder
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
