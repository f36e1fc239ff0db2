"""What ``edge_geom`` holds on a surface."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..groups import PlanarGroup

RECEIVER_SINGULAR, SENDER_SINGULAR = 1, 2


class SurfaceEdges(NamedTuple):
    """The columns of ``edge_geom``. Angles are in radians, in the receiver's frame."""

    direction: Tensor  # where the sender lies
    distance: Tensor  # in lattice steps, or up to 1 on a mesh; 0 between two levels of one place
    turn: Tensor  # the transporter, which takes the sender's components to the receiver's:
    flip: Tensor  # 1 if it negates the second axis, before it turns
    weight: Tensor  # the sender's share in a mean
    singular: Tensor  # 1 if the receiver has no frame, plus 2 if the sender has none
    group: Tensor  # twice its number of rotations, plus 1 if it has reflections

    @classmethod
    def unpack(cls, edge_geom: Tensor) -> Self:
        if edge_geom.dim() != 2 or edge_geom.size(1) != len(cls._fields):
            raise ValueError(
                f"Expected a surface's 'edge_geom' of shape [num_edges, {len(cls._fields)}], as "
                f"icosphere, grid and MeshGauge make it, got {list(edge_geom.shape)}"
            )
        return cls(*edge_geom.unbind(dim=1))

    def pack(self, dtype: torch.dtype | None = None) -> Tensor:
        """``[E, 7]``. A column may be a single value."""
        columns = [column.to(dtype or torch.get_default_dtype()) for column in self]
        return torch.stack(torch.broadcast_tensors(*columns), dim=1)

    def is_singular(self, end: int) -> Tensor:
        """Whether the sender (``end`` 0) or the receiver has no frame."""
        return self.singular.long() & (RECEIVER_SINGULAR if end else SENDER_SINGULAR) > 0

    def transporter(self, group: PlanarGroup) -> tuple[Tensor, Tensor]:
        """Angles and flips, with the rounding of a stored angle undone."""
        return group.snap(self.turn), self.flip > 0


def group_code(group: PlanarGroup) -> int:
    return 2 * group.rotations + group.reflections


def group_from_code(code: float) -> PlanarGroup:
    return PlanarGroup(int(code) // 2, bool(int(code) % 2))


def group_of(edge_geom: Tensor) -> PlanarGroup:
    """The group that a surface's geometry was built for."""
    if len(edge_geom) == 0:
        raise ValueError("A surface without edges has no group")
    return group_from_code(float(SurfaceEdges.unpack(edge_geom).group[0]))


def center_edges(group: PlanarGroup, singular: Tensor, dtype: torch.dtype) -> Tensor:
    """``edge_geom`` of edges that stay in one place and one frame, one for each flag."""
    zero = singular.new_zeros((), dtype=dtype)
    both = singular * (RECEIVER_SINGULAR + SENDER_SINGULAR)
    return SurfaceEdges(zero, zero, zero, zero, zero + 1, both, zero + group_code(group)).pack(
        dtype
    )


def any_at(nodes: Tensor, holds: Tensor, count: int) -> Tensor:
    """Whether any edge that ``holds`` is at each node. A layer reports bad indices."""
    return nodes.new_zeros(count).scatter_add(0, nodes.clamp(0, count - 1), holds.long()) > 0


def singular_nodes(
    edge_index: Tensor, edge_geom: Tensor, count: int, group: PlanarGroup, square: bool = True
) -> Tensor:
    """Which of ``count`` receivers have no frame. In a ``square`` graph senders tell too.

    A lattice marks its corners. On a mesh, a vertex has a frame only if some edge says so.
    """
    edges, ends = SurfaceEdges.unpack(edge_geom), [0, 1] if square else [1]
    nodes, marks = (
        torch.cat([edge_index[end] for end in ends]),
        torch.cat([edges.is_singular(end) for end in ends]),
    )
    return any_at(nodes, marks, count) if group.rotations else ~any_at(nodes, ~marks, count)
