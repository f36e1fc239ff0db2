import itertools
from dataclasses import dataclass

import pytest
import torch
from e3nn import o3
from torch.testing import assert_close

from pyg_gauge import groups, nn
from pyg_gauge.groups.group import Irrep
from pyg_gauge.groups.spatial import coupling


def test_couplings_equal_e3nns_with_the_signs_of_its_version_0_6():
    for degrees in itertools.product(range(6), repeat=3):
        if 2 * max(degrees) <= sum(degrees):
            ours, theirs = coupling(*degrees), o3.wigner_3j(*degrees, dtype=torch.float64)
            assert_close(ours, theirs * (ours * theirs).sum().sign())
    # Three of the nine that e3nn 0.4.4 has with the other sign
    assert coupling(1, 2, 2)[0, 0, 1] == pytest.approx(-(30**-0.5))
    assert coupling(2, 1, 2)[0, 0, 1] == pytest.approx(30**-0.5)
    assert coupling(2, 2, 1)[0, 1, 0] == pytest.approx(-(30**-0.5))


@dataclass(frozen=True, repr=False)
class Mirror(groups.Group):
    """Two elements, with two equivalent representations whose axes are 0.3 apart."""

    name = "Mirror"

    def parse(self, fields):
        count, name = fields.split("x")
        return ((int(count), groups.Representation(name, (Irrep(int(name), False, 2),))),)

    def matrix(self, degree):
        angle = torch.tensor(0.6 * degree, dtype=torch.float64)
        return torch.tensor([[angle.cos(), angle.sin()], [angle.sin(), -angle.cos()]])

    def intertwiners(self, source, target):
        return groups.solve_constraint(*(self.matrix(i.degree)[None] for i in (source, target)))


def test_linear_is_equivariant_for_a_group_whose_intertwiners_are_any_matrices():
    group, x = Mirror(), torch.randn(5, 3, 2, dtype=torch.float64)
    layer = nn.Linear("3x1", "4x2", group).double()
    mirrored = layer((x @ group.matrix(1)).flatten(1))
    assert mirrored.abs().min() > 0
    assert_close(mirrored.view(5, 4, 2), layer(x.flatten(1)).view(5, 4, 2) @ group.matrix(2))
    assert layer.weight.numel() == 2 * 3 * 4
