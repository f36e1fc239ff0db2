"""What keeps atoms apart where they are closer than in any training data."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import hardtanh

from .. import nn
from ..elements import COVALENT_RADII
from .atomistic import Edges

# The repulsion ends at this multiple of two atoms' radii. It then resembles the inner wall of a
# real bond, so it leaves the network little to undo.
_REACH = 1.3
_HOT_BOND = 0.83  # the share of its length that heat shortens a covalent bond to
# In eV: more than an atom has in any ordinary matter, and the least that training may set
_MOST_BEFORE_TRAINING, _LEAST = 8.0, 0.05
# The network's share falls from one to zero between these multiples of the most in training.
_TRUSTED, _UNTRUSTED = 1.75, 4.5
_UNBOUND = 8.0  # eV, about the highest cohesive energy: a crowded atom has lost its bonds


class Repulsion(torch.nn.Module):
    """Adds the ZBL repulsion of the nuclei, and drops the learned energy of a crowded atom.

    An atom's repulsion measures how crowded it is, by a close pair or by a squeezed cell. Well
    beyond the most that training has seen, the learned energy is replaced by a constant, so it
    cannot outgrow the repulsion. Within the training data it is left exactly as it is.

    Powers are written as products, which a replayed step runs far sooner.

    Attributes:
        radii: By atomic number, in Å. They are covalent, or larger if training shows that an
            element keeps its distance, as a noble gas does.
        most_seen: By atomic number, the largest repulsion of an atom in training, in eV.
    """

    radii: Tensor
    most_seen: Tensor

    def __init__(self, cutoff: float) -> None:
        super().__init__()
        self.cutoff, self.zbl = cutoff, nn.ZBL()
        self.register_buffer("radii", torch.tensor(COVALENT_RADII.tolist()))
        self.register_buffer("most_seen", torch.full_like(self.radii, _MOST_BEFORE_TRAINING))

    def energies(self, z: Tensor, edges: Edges) -> Tensor:
        """Each atom's half of the repulsion of its pairs, ``[N]``."""
        lengths, bonds = self._lengths_and_bonds(z, edges)
        share = lengths / (_REACH * bonds).clamp(max=self.cutoff)
        room = torch.relu(1 - share * share)
        return self.zbl(z, edges.index, lengths, room * room * room)

    def forward(self, learned: Tensor, z: Tensor, edges: Edges) -> Tensor:
        """Each atom's energy above its element's constant, from what the network says of it."""
        repulsion = self.energies(z, edges).to(learned.dtype)
        crowding = repulsion / self.most_seen.index_select(0, z)
        way = hardtanh((crowding - _TRUSTED) / (_UNTRUSTED - _TRUSTED), 0, 1)
        dropped = way * way * way * (10 + way * (6 * way - 15))  # smooth to second order
        return learned + dropped * (_UNBOUND - learned) + repulsion

    @torch.no_grad()
    def fit(
        self,
        graphs: Callable[[], Iterable[tuple[Tensor, Edges]]],
        source: "Repulsion | None" = None,
        inherited: Sequence[int] = (),
    ) -> None:
        """Adapt a new repulsion to the training data, of which ``graphs`` makes one pass.

        The ``inherited`` elements keep their radii in ``source``, and all that it has seen.
        """
        shortest = torch.full_like(self.radii, torch.inf)  # as a share of a covalent bond
        for z, edges in graphs():
            shares = torch.div(*self._lengths_and_bonds(z, edges)).to(shortest)
            shortest.scatter_reduce_(0, z[edges.index[1]], shares, "amin")
        self.radii *= (shortest / _HOT_BOND).nan_to_num(posinf=1).clamp(min=1)
        self.most_seen.fill_(_LEAST)
        if source is not None:
            self.radii[inherited] = source.radii[inherited].to(self.radii)
            self.most_seen[inherited] = source.most_seen[inherited].to(self.most_seen)
        for z, edges in graphs():
            self.most_seen.scatter_reduce_(0, z, self.energies(z, edges).to(self.radii), "amax")

    def _lengths_and_bonds(self, z: Tensor, edges: Edges) -> tuple[Tensor, Tensor]:
        """Each edge's length and the sum of its ends' radii, in float32 at least."""
        precision = torch.promote_types(self.radii.dtype, torch.float32)
        radii = self.radii.index_select(0, z).to(precision)
        bonds = radii.index_select(0, edges.index[0]) + radii.index_select(0, edges.index[1])
        return torch.linalg.vector_norm(edges.vectors.to(precision), dim=1), bonds
