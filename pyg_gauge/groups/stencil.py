"""The equivariant kernels of a finite group on a node and its ring of neighbours.

The group sorts the directions into rings. A ring's kernel is fixed by its value ``W`` in one base
direction: in direction ``g · base`` it is ``ρ_out(g) W ρ_in(g)⁻¹``. ``W`` is free, except that it
must commute with the elements that leave the base where it is. Ring 0 is the node itself.
"""

import math
from functools import cache

import torch
from torch import Tensor

from .group import Irrep
from .planar import PlanarGroup


class Stencil:
    """A node and ``directions`` evenly spaced neighbours. Slot ``directions`` is the node."""

    def __init__(self, group: PlanarGroup, directions: int) -> None:
        if directions < 1 or directions % group.rotations:
            raise ValueError(f"{group} does not map {directions} directions onto each other")
        self.group, self.directions = group, directions
        angles, flips = group.elements()
        steps = torch.arange(group.order) % group.rotations * (directions // group.rotations)
        rings, carriers = [-1] * directions + [0], [0] * (directions + 1)
        self._stabilizers = [(angles, flips)]
        for base in range(directions):
            if rings[base] >= 0:
                continue
            images = (steps + torch.where(flips, -base, base)) % directions
            for element, slot in reversed(list(enumerate(images.tolist()))):
                rings[slot], carriers[slot] = len(self._stabilizers), element
            self._stabilizers.append((angles[images == base], flips[images == base]))
        self.num_rings = len(self._stabilizers)
        self.ring_sizes = [rings.count(ring) for ring in range(self.num_rings)]

        # A kind of edge is which ends are singular, its slot, and its transporter.
        singular, slot, transporter = torch.cartesian_prod(
            torch.arange(4), torch.arange(directions + 1), torch.arange(group.order)
        ).T
        carrier = torch.tensor(carriers)[slot]
        self.ring = torch.tensor(rings)[slot]
        self._singular = singular // 2 > 0, singular % 2 > 0
        self._carrier = angles[carrier], flips[carrier]
        self._transporter = angles[transporter], flips[transporter]

    def slots(self, direction: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
        """Each edge's slot, and whether its direction really is one of the stencil's."""
        place = direction * (self.directions / (2 * math.pi))
        slot = torch.where(distance > 0, place.round().long() % self.directions, self.directions)
        return slot, ((place - place.round()).abs() < 0.05) | (distance == 0)

    def kinds(self, slot: Tensor, turn: Tensor, flip: Tensor, singular: Tensor) -> Tensor:
        place = singular.long() * (self.directions + 1) + slot
        return place * self.group.order + self.group.number(turn, flip)

    def solutions(self, ring: int, source: Irrep, target: Irrep) -> Tensor:
        """A basis ``[count, target.dim, source.dim]`` of a ring's ``W``."""
        return self.group.commuting_maps(source, target, *self._stabilizers[ring])

    def inward(self, irrep: Irrep) -> Tensor:
        """For each kind, ``ρ(g)⁻¹ ρ(transporter)``: from the sender's frame to the base's."""
        matrices = self.group.irrep_matrices
        inward = matrices(irrep, *self._carrier).mT @ matrices(irrep, *self._transporter)
        return inward * self._is_defined(irrep, 0)

    def outward(self, irrep: Irrep) -> Tensor:
        """For each kind, ``ρ(g)``: from the base's frame to the receiver's."""
        return self.group.irrep_matrices(irrep, *self._carrier) * self._is_defined(irrep, 1)

    def _is_defined(self, irrep: Irrep, end: int) -> Tensor:
        """A node without a frame has frequency 0 only."""
        return (~self._singular[end] | (irrep.degree == 0))[:, None, None]


@cache
def stencil(group: PlanarGroup, directions: int) -> Stencil:
    return Stencil(group, directions)
