"""The equivariant kernels of a finite group on a node and its neighbours.

The group sorts the neighbours' offsets into orbits, so a ring of the lattice may be several rings
of the kernel. A ring's kernel is fixed by its value ``W`` at one base offset: at ``g · base`` it is
``ρ_out(g) W ρ_in(g)⁻¹``. ``W`` is free, except that it must commute with the elements that leave
the base where it is. Ring 0 is the node itself.
"""

import cmath
import itertools
import math
import operator
from functools import cache

import torch
from torch import Tensor

from .group import Irrep
from .planar import PlanarGroup

MAX_RINGS = 4
# The first ring reaches to √2 on a square lattice, and the second begins at √3 on a hexagonal one.
_SECOND_RING = 1.6


def check_rings(rings: int) -> int:
    if not 1 <= operator.index(rings) <= MAX_RINGS:
        raise ValueError(f"'rings' must be from 1 to {MAX_RINGS}, got {rings}")
    return rings


def hexagonal_paths(rings: int) -> list[tuple[int, int]]:
    """The steps straight on, and then 60° to the left, to each node of a sixth of the rings."""
    return [(ring - bent, bent) for ring in range(1, rings + 1) for bent in range(ring)]


def square_offsets(size: int) -> list[complex]:
    """From the middle of ``size`` by ``size`` pixels to each other one, ring by ring."""
    steps = [k - (size - 1) / 2 for k in range(size)]
    offsets = [complex(x, y) for x, y in itertools.product(steps, steps) if x or y]
    return sorted(offsets, key=lambda z: (max(abs(z.real), abs(z.imag)), cmath.phase(z) % math.tau))


def lattice_offsets(directions: int, rings: int) -> list[complex]:
    """From a node to those in its rings, on the lattice where it has ``directions`` neighbours."""
    if directions < 1 or (check_rings(rings) > 1 and directions not in (2, 6, 8)):
        raise ValueError(f"No lattice has {rings} rings with {directions} directions")
    if directions == 8:
        return square_offsets(2 * rings + 1)
    paths = hexagonal_paths(rings) if directions == 6 else [(k + 1, 0) for k in range(rings)]
    return [
        (straight + cmath.rect(bent, math.tau / 6)) * cmath.rect(1, math.tau * k / directions)
        for straight, bent in paths
        for k in range(directions)
    ]


class Stencil:
    """Neighbours at ``offsets``, each in the slot of that number. The last slot is the node."""

    def __init__(self, group: PlanarGroup, offsets: tuple[complex, ...]) -> None:
        self.group, self.own_slot = group, len(offsets)
        # One ring is known by its directions alone, which may be of any number.
        self._is_one_ring = all(abs(each) < _SECOND_RING for each in offsets)
        offsets = tuple(each / abs(each) if self._is_one_ring else each for each in offsets)
        self._places = [(each.real, each.imag) for each in (*offsets, 0j)]
        places = torch.tensor([*offsets, 0], dtype=torch.complex128)
        angles, flips = group.elements()
        rings, carriers = [-1] * len(offsets) + [0], [0] * len(places)
        self._stabilizers = [(angles, flips)]
        for base, place in enumerate(places):
            if rings[base] >= 0:
                continue
            moved = torch.where(flips, place.conj(), place) * (1j * angles).exp()
            gaps, images = (moved[:, None] - places).abs().min(dim=1)
            if gaps.max() > 1e-9:
                raise ValueError(f"{group} does not map {len(offsets)} directions onto each other")
            for element, slot in reversed(list(enumerate(images.tolist()))):
                rings[slot], carriers[slot] = len(self._stabilizers), element
            self._stabilizers.append((angles[images == base], flips[images == base]))
        self.num_rings = len(self._stabilizers)
        self.ring_sizes = [rings.count(ring) for ring in range(self.num_rings)]

        # A kind of edge is which ends are singular, its slot, and its transporter.
        singular, slot, transporter = torch.cartesian_prod(
            torch.arange(4), torch.arange(len(places)), torch.arange(group.order)
        ).T
        carrier = torch.tensor(carriers)[slot]
        self.ring = torch.tensor(rings)[slot]
        self._singular = singular // 2 > 0, singular % 2 > 0
        self._carrier = angles[carrier], flips[carrier]
        self._transporter = angles[transporter], flips[transporter]

    def slots(self, direction: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
        """Each edge's slot, and whether it really is at that slot's offset."""
        gaps = torch.full_like(distance, math.inf)
        slots = torch.zeros_like(distance, dtype=torch.long)
        if self._is_one_ring:
            distance = torch.where(distance < _SECOND_RING, distance.sign(), distance + 1)
        x, y = distance * direction.cos(), distance * direction.sin()
        for slot, (along, across) in enumerate(self._places):
            gap = (x - along).abs() + (y - across).abs()
            slots, gaps = torch.where(gap < gaps, slot, slots), torch.minimum(gap, gaps)
        return slots, gaps < 0.1

    def kinds(self, slot: Tensor, turn: Tensor, flip: Tensor, singular: Tensor) -> Tensor:
        place = singular.long() * len(self._places) + slot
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
def stencil(group: PlanarGroup, offsets: tuple[complex, ...]) -> Stencil:
    return Stencil(group, offsets)
