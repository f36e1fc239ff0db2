from typing import Any

from ...groups import Group, planar_group
from ...groups.stencil import lattice_offsets, stencil
from ..base.fused_message_passing import PathChoice
from .finite_kernel import FiniteKernel
from .surface_conv import SurfaceConv


class GaugeConv(SurfaceConv):
    r"""Gauge-equivariant convolution for a finite group (arXiv 1902.04615).

    .. math::
        x'_p = W_0 x_p + \sum_q \rho_{out}(g_{pq}) \, W_{r(pq)} \, \rho_{in}(g_{pq}^{-1} T_{pq}) x_q

    :math:`T_{pq}` transports from :math:`q` to :math:`p`, and :math:`g_{pq}` takes the base
    direction of the edge's ring :math:`r` to the edge. The weights span every equivariant kernel
    on a node and its neighbours. At a corner only frequency 0 is read and written.

    The term :math:`W_0 x_p` is there if senders and receivers are the same nodes, or if ``x`` is a
    pair. Graphs between resolutions have edges of length zero for it.

    Args:
        in_fields: The input type, such as ``"1xscalar+2xvector"``.
        out_fields: The output type.
        group: ``"Cn"`` or ``"Dn"``, as the geometry was built for.
        bias: Add a learned constant to scalar and regular fields.
        edge_dim: The width of invariant ``edge_attr``, which multiplies each message by a learned
            ``1 + edge_attr @ a``.
        directions: The number of neighbours: by default 8 for the groups of a square grid and 6
            for those of a hexagonal one. Give 2 on a line to save the unused weights.
        path: See :class:`FusedMessagePassing`.
        rings: How far the kernel reaches, as its geometry must. On a square grid, 1 covers 3x3
            pixels and 2 covers 5x5. On the icosphere they cover 7 and 19 nodes.

    Shapes:
        ``[..., N, in_fields.dim]`` to ``[..., N, out_fields.dim]``
    """

    def __init__(
        self,
        in_fields: Any,
        out_fields: Any,
        group: Group | str,
        bias: bool = True,
        edge_dim: int | None = None,
        directions: int | None = None,
        path: PathChoice = "auto",
        rings: int = 1,
        **kwargs: Any,
    ) -> None:
        if not (rotations := planar_group(group).rotations):
            raise ValueError(
                f"GaugeConv needs a finite group, such as 'C4'. For {group}, use MeshConv."
            )
        super().__init__(in_fields, out_fields, group, edge_dim, path, **kwargs)
        self.directions = directions or next(n for n in (8, 6, rotations) if n % rotations == 0)
        self.rings = rings
        neighbors = stencil(self.group, tuple(lattice_offsets(self.directions, rings)))
        inner_slots = len(lattice_offsets(self.directions, rings - 1)) if rings > 1 else 0
        kernel = FiniteKernel(neighbors, self.in_fields, self.out_fields, inner_slots)
        self._build(kernel, bias)
