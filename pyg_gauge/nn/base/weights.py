"""The flat parameter that holds a layer's dense blocks."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from ...kernels import Block, MixedProduct, Mixing, Slot


def block_views(weight: Tensor, blocks: tuple[Block, ...]) -> list[Tensor]:
    """The blocks as matrices, without their scale."""
    parts = weight.split([block.rows * block.columns for block in blocks], dim=-1)
    return [part.unflatten(-1, block[:2]) for part, block in zip(parts, blocks, strict=True)]


@torch.no_grad()
def reset_blocks(weight: Tensor, blocks: tuple[Block, ...], fan_ins: Sequence[float]) -> None:
    """Draw each block with variance ``1 / fan_in``, as suits the learning rates of torch layers."""
    for matrix, fan_in in zip(block_views(weight, blocks), fan_ins, strict=True):
        matrix.normal_(std=fan_in**-0.5)


def matrices_by_output(weight: Tensor, form: Mixing | MixedProduct) -> list[Tensor]:
    """One matrix for each output that blocks write: those blocks, one above the other."""
    outputs: dict[int, Slot] = {}
    for block, slots, *_ in form.links if isinstance(form, Mixing) else form.couplings:
        outputs[block] = min(outputs.get(block, slots[1]), slots[1])
    return stack_by_output(weight, form.blocks, [outputs[n] for n in range(len(form.blocks))])


def stack_by_output(
    weight: Tensor, blocks: tuple[Block, ...], outputs: Sequence[Hashable]
) -> list[Tensor]:
    groups = defaultdict(list)
    for matrix, output in zip(block_views(weight, blocks), outputs, strict=True):
        groups[output].append(matrix)
    return [torch.cat(group) for group in groups.values()]
