"""Networks assembled from the layers, and their saved form."""

from typing import Any

from .force_field import Energetics, ForceField
from .gridded.diagnoser import Diagnoser
from .gridded.files import predict_grid
from .gridded.forecaster import Forecaster
from .icosahedral import IcoClassifier, IcoUNet
from .mesh import MeshClassifier, MeshUNet
from .molecule_net import MoleculeNet
from .own import OwnPotential
from .potentials.base import Potential
from .potentials.mace import MACE
from .potentials.nequip import NequIP
from .saved import load_model, load_pretrained, save_model
from .scoring import GridReport, Report, evaluate, evaluate_grid
from .sphere import SphereClassifier, SphereUNet

__all__ = [
    "MACE",
    "Diagnoser",
    "Energetics",
    "ForceField",
    "Forecaster",
    "GridReport",
    "IcoClassifier",
    "IcoUNet",
    "MeshClassifier",
    "MeshUNet",
    "MoleculeNet",
    "NequIP",
    "OwnPotential",
    "Potential",
    "Report",
    "SphereClassifier",
    "SphereUNet",
    "evaluate",
    "evaluate_grid",
    "load_model",
    "load_pretrained",
    "predict_grid",
    "save_model",
]


def __getattr__(name: str) -> Any:
    if name == "Calculator":  # ASE is an extra
        from .calculator import Calculator

        return Calculator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
