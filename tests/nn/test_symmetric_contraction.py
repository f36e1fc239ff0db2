import pytest
import torch
from e3nn import o3
from torch.testing import assert_close

from pyg_gauge import nn
from pyg_gauge.groups import field_type
from pyg_gauge.groups.spatial import irreps_matrix

INPUT, OUTPUT = o3.Irreps("3x0e+3x1o+3x2e"), o3.Irreps("3x0e+3x1o+3x1e")
SPECIES = torch.tensor([1, 0, 1, 1, 0])


def e3nn_couplings(degree):
    """Every chain of e3nn's 3j symbols, as MACE lists them: many vanish or repeat others."""
    rows = torch.eye(9, dtype=torch.float64).split([1, 3, 5])
    chains = single = [(irrep, row) for (_, irrep), row in zip(INPUT, rows, strict=True)]
    for _ in range(degree - 1):
        chains = [
            (
                c,
                torch.einsum(
                    "ijk,i...,jb->k...b", o3.wigner_3j(a.l, b.l, c.l, dtype=u.dtype), u, v
                ),
            )
            for a, u in chains
            for b, v in single
            for c in a * b
        ]
    return chains


def foreign_model():
    couplings = []
    for _, irrep in OUTPUT:
        couplings.append([])
        for degree in (1, 2, 3):
            found = [u for each, u in e3nn_couplings(degree) if each == irrep]
            zero = torch.zeros(irrep.dim, *[9] * degree, dtype=torch.float64)
            couplings[-1].append(torch.stack(found or [zero], dim=-1))
    weights = [[torch.randn(2, u.size(-1), 3).double() for u in run] for run in couplings]
    return couplings, weights


def test_foreign_couplings_give_their_own_polynomial():
    couplings, weights = foreign_model()
    x = torch.randn(5, INPUT.dim, dtype=torch.float64)
    channels, expected = torch.cat(field_type(INPUT).split(x), dim=-1), []
    for run in zip(couplings, weights, strict=True):
        total = 0
        for degree, (u, w) in enumerate(zip(*run, strict=True), 1):
            value = torch.einsum("...k,nkc->nc...", u, w[SPECIES])
            for _ in range(degree):
                value = torch.einsum("nc...i,nci->nc...", value, channels)
            total = total + value
        expected.append(total.flatten(1))
    layer = nn.SymmetricContraction(INPUT, OUTPUT, 3, 2).double()
    layer.load_couplings([[u.squeeze(0) for u in run] for run in couplings], weights)
    assert_close(layer(x, SPECIES), torch.cat(expected, dim=1), rtol=0, atol=1e-11)


def test_equivariance_in_both_layouts():
    layer = nn.SymmetricContraction(INPUT, OUTPUT, 3, 2).double()
    x, mirror = torch.randn(5, INPUT.dim).double(), torch.linalg.qr(torch.randn(3, 3).double())[0]
    mirror = -mirror * torch.linalg.det(mirror)
    out = layer(x, SPECIES)
    assert out.abs().min() > 0
    turned = layer(x @ irreps_matrix(INPUT, mirror).T, SPECIES)
    assert_close(turned, out @ irreps_matrix(OUTPUT, mirror).T, rtol=0, atol=1e-11)
    fields = layer.in_fields.by_component(), layer.out_fields.by_component()
    other = nn.SymmetricContraction(*fields, 3, 2).double()
    other.load_state_dict(layer.state_dict())
    found = other(fields[0].join(layer.in_fields.split(x)), SPECIES)
    assert_close(layer.out_fields.join(fields[1].split(found)), out)


def test_the_invariants_of_a_vector_and_of_a_symmetric_matrix():
    """Those are the powers of v·v, and the products of tr A² and tr A³."""
    assert nn.SymmetricContraction("1o", "0e", 4).weight.size(1) == 2
    assert nn.SymmetricContraction("2e", "0e", 6).weight.size(1) == 6
    layer, v = nn.SymmetricContraction("1o", "0e", 2), torch.randn(4, 3)
    assert_close(layer(v), layer.weight[0] * v.square().sum(1, keepdim=True) / 3**0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("2x0e+3x1o", "2x0e"), "equally many channels"),
        (("2x0e+2x1o", "2x1e"), "No product"),
        (("0e", "0e", 0), "start at 1"),
        (("0e+1o+2e+3o", "0e", 9), "the limit"),
    ],
)
def test_refused_layers(arguments, message):
    with pytest.raises(ValueError, match=message):
        nn.SymmetricContraction(*arguments)


def test_refused_inputs():
    layer = nn.SymmetricContraction(INPUT, OUTPUT, 3, 2).double()
    x, (couplings, weights) = torch.randn(5, INPUT.dim).double(), foreign_model()
    with pytest.raises(ValueError, match="pass 'species'"):
        layer(x)
    with pytest.raises(IndexError, match="species"):
        layer(x, SPECIES + 1)
    with pytest.raises(ValueError, match="3 degrees"):
        layer.load_couplings(couplings[:2], weights[:2])
    couplings[1][2] = couplings[1][2].roll(1, 0)
    with pytest.raises(ValueError, match="not equivariant"):
        layer.load_couplings(couplings, weights)
