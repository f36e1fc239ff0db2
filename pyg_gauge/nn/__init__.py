"""Equivariant layers."""

from .edge_basis import EdgeBasis, EdgeTerms
from .field_product import FieldProduct
from .fused_message_passing import FusedMessagePassing
from .fused_tensor_product import FusedTensorProduct
from .gate import Gate
from .layer_norm import LayerNorm
from .linear import Linear
from .readout import ScalarReadout, TensorReadout, VectorReadout
from .tensor_product_conv import TensorProductConv

__all__ = [
    "EdgeBasis",
    "EdgeTerms",
    "FieldProduct",
    "FusedMessagePassing",
    "FusedTensorProduct",
    "Gate",
    "LayerNorm",
    "Linear",
    "ScalarReadout",
    "TensorProductConv",
    "TensorReadout",
    "VectorReadout",
]
