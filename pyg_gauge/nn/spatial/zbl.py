from collections.abc import Sequence

import torch
from torch import Tensor

from ...elements import MAX_ATOMIC_NUMBER
from ..base.constant import Constant


class ZBL(torch.nn.Module):
    r"""The screened repulsion of nuclei, after Ziegler, Biersack and Littmark.

    .. math::
        E_{ab} = k \frac{Z_a Z_b}{r} \sum_n c_n \exp(-d_n r \, (Z_a^p + Z_b^p) / a)

    The defaults are those of LAMMPS, in eV and Å.

    Args:
        coefficients: :math:`c_n`.
        decays: :math:`d_n`.
        length: :math:`a`.
        exponent: :math:`p`.
        coulomb: :math:`k`.
    """

    def __init__(
        self,
        coefficients: Sequence[float] = (0.18175, 0.50986, 0.28022, 0.02817),
        decays: Sequence[float] = (3.19980, 0.94229, 0.40290, 0.20162),
        length: float = 0.46850,
        exponent: float = 0.23,
        coulomb: float = 14.399645,
    ) -> None:
        super().__init__()
        # Each of a pair's two edges brings half of its energy.
        self.factors = Constant(coulomb / 2 * torch.tensor(coefficients, dtype=torch.float64))
        self.rates = Constant(-torch.tensor(decays, dtype=torch.float64))
        charges = torch.arange(MAX_ATOMIC_NUMBER + 1, dtype=torch.float64)
        self.screening = Constant(charges**exponent / length)

    def forward(self, z: Tensor, edge_index: Tensor, lengths: Tensor, envelope: Tensor) -> Tensor:
        """Each atom's half of its pairs' energies, ``[N]``.

        Args:
            z: ``[N]``, the atomic numbers.
            edge_index: ``[2, E]``, with each pair in both directions.
            lengths: ``[E]``.
            envelope: ``[E]``, a factor that takes each edge's energy to zero at some cutoff.
        """
        charge, screening = z.to(lengths.dtype), self.screening.like(lengths).index_select(0, z)
        sender, receiver = edge_index[0], edge_index[1]
        reduced = lengths * (
            screening.index_select(0, sender) + screening.index_select(0, receiver)
        )
        terms = torch.exp(reduced[:, None] * self.rates.like(lengths)) * self.factors.like(lengths)
        potential = terms.sum(dim=1) * charge.index_select(0, sender) * envelope / lengths
        return charge * torch.zeros_like(charge).index_add(0, receiver, potential)
