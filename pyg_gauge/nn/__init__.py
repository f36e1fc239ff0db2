"""Equivariant layers."""

from .activation import Activation
from .batch_norm import BatchNorm
from .dropout import Dropout
from .edge_basis import EdgeBasis, EdgeTerms
from .field_coupling import FieldCoupling
from .field_product import FieldProduct
from .fused_message_passing import FusedMessagePassing
from .fused_tensor_product import FusedTensorProduct
from .gate import Gate
from .gauge_conv import GaugeConv
from .gauge_pool import GaugePool, GaugeUnpool
from .global_pool import GlobalPool
from .ico_conv import IcoConv
from .layer_norm import LayerNorm
from .linear import Linear
from .mesh_conv import MeshConv
from .orientation_pool import OrientationPool
from .permutation_conv import PermutationConv
from .readout import PseudoscalarReadout, ScalarReadout, TensorReadout, VectorReadout
from .resample import LatLonToSphere, SphereToLatLon
from .set_conv import SetConv
from .tensor_product_conv import TensorProductConv

__all__ = [
    "Activation",
    "BatchNorm",
    "Dropout",
    "EdgeBasis",
    "EdgeTerms",
    "FieldCoupling",
    "FieldProduct",
    "FusedMessagePassing",
    "FusedTensorProduct",
    "Gate",
    "GaugeConv",
    "GaugePool",
    "GaugeUnpool",
    "GlobalPool",
    "IcoConv",
    "LatLonToSphere",
    "LayerNorm",
    "Linear",
    "MeshConv",
    "OrientationPool",
    "PermutationConv",
    "PseudoscalarReadout",
    "ScalarReadout",
    "SetConv",
    "SphereToLatLon",
    "TensorProductConv",
    "TensorReadout",
    "VectorReadout",
]
