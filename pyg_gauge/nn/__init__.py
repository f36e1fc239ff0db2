"""Equivariant layers."""

from ..kernels import PreparedGraph
from .attention.equivariant_attention import EquivariantAttention
from .base.fused_message_passing import FusedMessagePassing
from .nodes.activation import Activation
from .nodes.batch_norm import BatchNorm
from .nodes.dropout import Dropout
from .nodes.element_linear import ElementLinear
from .nodes.field_product import FieldProduct
from .nodes.fourier_activation import FourierActivation
from .nodes.gate import Gate
from .nodes.layer_norm import LayerNorm
from .nodes.linear import Linear
from .nodes.orientation_pool import OrientationPool
from .sets.global_pool import GlobalPool
from .sets.permutation_conv import PermutationConv
from .sets.set_conv import SetConv
from .spatial.edge_basis import EdgeBasis, EdgeTerms
from .spatial.field_coupling import FieldCoupling
from .spatial.fused_tensor_product import FusedTensorProduct
from .spatial.radial_network import RadialNetwork
from .spatial.radial_table import RadialTable
from .spatial.readout import PseudoscalarReadout, ScalarReadout, TensorReadout, VectorReadout
from .spatial.symmetric_contraction import SymmetricContraction
from .spatial.tabulated_conv import TabulatedConv
from .spatial.tensor_product_conv import TensorProductConv
from .spatial.zbl import ZBL
from .surface.gauge_conv import GaugeConv
from .surface.gauge_pool import GaugePool, GaugeUnpool
from .surface.ico_conv import IcoConv
from .surface.images import ImageConv, ImagePool, Pixelwise
from .surface.mesh_conv import MeshConv
from .surface.resample import LatLonToSphere, SphereToLatLon

__all__ = [
    "ZBL",
    "Activation",
    "BatchNorm",
    "Dropout",
    "EdgeBasis",
    "EdgeTerms",
    "ElementLinear",
    "EquivariantAttention",
    "FieldCoupling",
    "FieldProduct",
    "FourierActivation",
    "FusedMessagePassing",
    "FusedTensorProduct",
    "Gate",
    "GaugeConv",
    "GaugePool",
    "GaugeUnpool",
    "GlobalPool",
    "IcoConv",
    "ImageConv",
    "ImagePool",
    "LatLonToSphere",
    "LayerNorm",
    "Linear",
    "MeshConv",
    "OrientationPool",
    "PermutationConv",
    "Pixelwise",
    "PreparedGraph",
    "PseudoscalarReadout",
    "RadialNetwork",
    "RadialTable",
    "ScalarReadout",
    "SetConv",
    "SphereToLatLon",
    "SymmetricContraction",
    "TabulatedConv",
    "TensorProductConv",
    "TensorReadout",
    "VectorReadout",
]
