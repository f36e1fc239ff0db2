"""All that attention needs to know of 3D space, and of a surface."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...groups import PlanarGroup, solve_constraint
from ...groups.group import Irrep
from ...kernels.prepared import derive
from ..base.fused_message_passing import check_edge_geom
from ..spatial.edge_basis import EdgeBasis, EdgeTerms, locate_lengths
from ..spatial.products import scaled_coupling
from ..surface.edges import SOURCES, check_mesh_size, check_same_nodes, read_edges

# A segment of the harmonics, and coefficients [source.dim, segment's dim, target.dim].
Couplings = Iterator[tuple[int, Tensor]]


class Space:
    """An edge's scalars are the spherical harmonics of its direction.

    Attributes:
        dims: The size of each segment of the harmonics.
    """

    def __init__(self, basis: EdgeBasis) -> None:
        self.basis = basis
        self.dims = [2 * degree + 1 for degree in range(basis.settings[0] + 1)]

    def couplings(self, source: Irrep, target: Irrep) -> Couplings:
        """Every equivariant way in which an edge takes one irrep to another."""
        for degree in range(len(self.dims)):
            reaches = abs(source.degree - degree) <= target.degree <= source.degree + degree
            if reaches and (source.odd + degree + target.odd) % 2 == 0:
                yield degree, scaled_coupling(source.degree, degree, target.degree)

    def expand(
        self, edge_index: Tensor, edge_geom: Any, dtype: torch.dtype, all_nodes: Tensor | None
    ) -> tuple[EdgeTerms, Tensor | None]:
        """The terms of the edges, and no shares: all atoms count alike."""
        return self.basis.for_graph(edge_index, edge_geom, dtype), None


@dataclass(frozen=True)
class Surface:
    """An edge's scalars are each irrep's transporter times each circular harmonic.

    Layers whose surfaces are equal share the terms of a graph.
    """

    group: PlanarGroup
    sources: tuple[Irrep, ...]
    settings: tuple[int, float, int]
    refuse_longer: bool

    @property
    def dims(self) -> list[int]:
        return [source.dim**2 * harmonic.dim for source, harmonic in self._segments()]

    def _segments(self) -> list[tuple[Irrep, Irrep]]:
        # A harmonic is a cosine and a sine, also where a finite group could tell those apart.
        harmonics = [Irrep(m, False, 2 if m else 1) for m in range(self.settings[0] + 1)]
        return list(itertools.product(self.sources, harmonics))

    def couplings(self, source: Irrep, target: Irrep) -> Couplings:
        """Every equivariant way in which an edge takes one irrep to another."""

        def action(irrep: Irrep) -> Tensor:
            return self.group.irrep_matrices(irrep, *self.group.generators())

        for segment, (transported, harmonic) in enumerate(self._segments()):
            if transported != source:
                continue
            both = list(map(torch.kron, action(source), action(harmonic)))
            for solution in solve_constraint(both, action(target)):
                table = solution.view(target.dim, source.dim, harmonic.dim)
                table = table * math.sqrt(target.dim * harmonic.dim)
                # Column i of the transporter reads the sender's component i.
                columns = torch.eye(source.dim, dtype=table.dtype)
                yield segment, torch.einsum("kpj,iq->ipqjk", table, columns).flatten(1, 3)

    def expand(
        self, edge_index: Tensor, edge_geom: Any, dtype: torch.dtype, all_nodes: Tensor | None
    ) -> tuple[EdgeTerms, Tensor | None]:
        """The terms of the edges, and each sender's share ``[E, 1]``.

        ``all_nodes`` are features that must cover the surface, since the call gave no size.
        """
        check_edge_geom(edge_geom, SOURCES)
        if all_nodes is not None:
            check_mesh_size(edge_geom, all_nodes)
        count = None if all_nodes is None else all_nodes.size(-2)
        return derive(_expand_surface, edge_index, edge_geom, self, dtype, count)


def _expand_surface(
    edge_index: Tensor, edge_geom: Tensor, surface: Surface, dtype: torch.dtype, count: int | None
) -> tuple[EdgeTerms, Tensor]:
    group, edge_geom = surface.group, edge_geom.to(torch.promote_types(dtype, torch.float32))
    edges = read_edges(edge_geom, edge_index, group)
    if count is not None:
        check_same_nodes(edge_index, edge_geom, count, group)
    has_frames = edges.singular == 0
    has_direction = (edges.distance > 0) & ~edges.is_singular(1)
    columns = []
    for source, harmonic in surface._segments():
        transporter = group.irrep_matrices(source, *edges.transporter(group)).flatten(1)
        if source.degree:
            transporter = transporter * has_frames[:, None]
        if harmonic.degree:
            angle = harmonic.degree * edges.direction
            wave = torch.stack([angle.cos(), angle.sin()], dim=1) * has_direction[:, None]
            transporter = (transporter[:, :, None] * wave[:, None]).flatten(1)
        columns.append(transporter)
    lengths, share = edges.distance[:, None], edges.weight[:, None]
    knot, spline = locate_lengths(lengths, *surface.settings[1:], surface.refuse_longer)
    # An edge with no share gets a logit of zero, which cannot drown the others in the softmax.
    terms = EdgeTerms(torch.cat(columns, dim=1), knot, spline * (share > 0), surface.settings)
    return terms, share.clone()
