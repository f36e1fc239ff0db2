import pytest
import torch
from torch.testing import assert_close

from pyg_gauge.groups import field_type, planar_group, solve_constraint

FINITE = ["C1", "C2", "C3", "C4", "C6", "D1", "D2", "D3", "D4", "D6"]


@pytest.mark.parametrize("name", [*FINITE, "SO2", "O2"])
def test_fields_are_orthogonal_representations(name):
    group = planar_group(name)
    (a, a_flip), (b, b_flip) = group.sample(20), group.sample(20)
    both = torch.where(a_flip, a - b, a + b), a_flip ^ b_flip
    names = ["scalar", "vector", str(group.rotations // 2 if group.rotations else 3)]
    names += ["regular"] * bool(group.order) + [f"{names[-1]}o"] * group.reflections
    for field in names:
        first, second = group.matrices(field, a, a_flip), group.matrices(field, b, b_flip)
        assert_close(first @ second, group.matrices(field, *both))
        assert_close(first.mT, first.inverse())
    turned = group.matrices("vector", a, a_flip)[:, :, 0]
    assert_close(turned, torch.stack([a.cos(), a.sin()], dim=1))


@pytest.mark.parametrize("name", FINITE)
def test_regular_field_moves_the_identity_to_each_element(name):
    group = planar_group(name)
    matrices = group.matrices("regular", *group.elements())
    assert torch.equal(matrices[:, :, 0], torch.eye(group.order).double())
    assert torch.equal(matrices.sum(0), torch.ones(group.order, group.order).double())


@pytest.mark.parametrize("name", FINITE)
@pytest.mark.parametrize(
    "pair", [("regular", "regular"), ("vector", "regular"), ("scalar", "vector")]
)
def test_solver_finds_as_many_maps_as_characters_count(name, pair):
    group = planar_group(name)
    source, target = (group.matrices(field, *group.elements()) for field in pair)
    basis = solve_constraint(*(group.matrices(field, *group.generators()) for field in pair))
    assert len(basis) == round(float(torch.einsum("gii,gjj->", source, target)) / group.order)
    assert_close(basis[:, None] @ source, target @ basis[:, None])
    assert_close(basis.flatten(1) @ basis.flatten(1).T, torch.eye(len(basis)).double())


def test_a_shift_gives_the_circulant_matrices():
    shift = torch.eye(5).roll(1, 0)
    expected = torch.stack([torch.eye(5).double().roll(k, 1) for k in range(5)])
    assert_close(solve_constraint(shift, shift) * 5**0.5, expected)


@pytest.mark.parametrize(
    ("fields", "group", "message"),
    [
        ("2x4", "C6", "frequency from 0 to 3"),
        ("2x0o", "C6", "without reflections"),
        ("regular", "SO2", "SO2 has no field 'regular'"),
        ("2xtensor", "D4", "no field 'tensor'"),
        ("2*scalar", "D4", "Cannot read"),
        ("2xscalar", "Q8", "Unknown group"),
        ("2xregular", None, "need a group"),
    ],
)
def test_unknown_fields_are_named(fields, group, message):
    with pytest.raises(ValueError, match=message):
        field_type(fields, group)
