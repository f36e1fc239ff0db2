"""Networks assembled from the layers, and their saved form."""

from .molecule_net import MoleculeNet

__all__ = ["MoleculeNet"]
