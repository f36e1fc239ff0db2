"""Checks of an op's arguments that need no look at their values."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .forms import Form, Index


def check_arguments(
    form: Form, tensors: Sequence[Tensor], edge_index: Tensor | None, lookup: Tensor | None
) -> None:
    """Refuse any shape that would let a kernel stray outside a tensor."""
    dtype, device = tensors[0].dtype, tensors[0].device
    nodes: dict[Index, torch.Size] = {}
    for operand, tensor in zip(form.operands, tensors, strict=True):
        name, index, shape = operand.name, operand.index, tensor.shape
        if tensor.dtype != dtype or tensor.device != device:
            raise TypeError(
                f"'{name}' is {tensor.dtype} on {tensor.device}, "
                f"but '{form.operands[0].name}' is {dtype} on {device}. "
                "Move the layer or its input with .to()."
            )
        if index is Index.SHARED:
            rows = torch.Size()
        elif index.is_node:
            rows = nodes.setdefault(index, shape[:-1])
        elif edge_index is None:
            raise ValueError(f"'{name}' needs an 'edge_index'")
        elif index is Index.EDGE:
            rows = edge_index.shape[1:]
        elif lookup is None or lookup.shape != edge_index.shape[1:] or lookup.dtype != torch.long:
            raise ValueError(f"'{name}' needs an int64 'lookup' with one entry for each edge")
        else:
            rows = shape[:1]
        if shape != (*rows, operand.width):
            raise ValueError(
                f"Expected '{name}' of shape {[*rows, operand.width]}, got {list(shape)}"
            )
    if Index.SENDER not in nodes:
        return
    if edge_index is None or edge_index.shape[:-1] != (2,) or edge_index.dtype != torch.long:
        raise ValueError("Expected an int64 'edge_index' of shape [2, num_edges]")
    if edge_index.device != device:
        raise TypeError(f"'edge_index' is on {edge_index.device}, but features are on {device}")
    senders, receivers = nodes[Index.SENDER], nodes[Index.RECEIVER]
    if not senders or len(senders) != len(receivers) or senders[:-1] != receivers[:-1]:
        raise ValueError("Expected node features of shape [..., num_nodes, width] at both ends")


def out_of_range(name: str, index: int, position: int, size: int) -> IndexError:
    return IndexError(
        f"'{name}' holds {index} at edge {position}, outside the valid range [0, {size})"
    )
