"""Networks assembled from the layers, and their saved form."""

from .icosahedral import IcoClassifier, IcoUNet
from .mesh import MeshClassifier, MeshUNet
from .molecule_net import MoleculeNet
from .saved import load_model, load_pretrained, save_model

__all__ = [
    "IcoClassifier",
    "IcoUNet",
    "MeshClassifier",
    "MeshUNet",
    "MoleculeNet",
    "load_model",
    "load_pretrained",
    "save_model",
]
