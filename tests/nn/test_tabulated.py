"""Radial tables, the convolution on them, weights for each element, and ZBL."""

import math

import pytest
import torch
from e3nn import o3
from layer_cases import assert_same, derivatives

from pyg_gauge import nn
from pyg_gauge.groups.spatial import coupling
from pyg_gauge.nn.spatial.radial_network import polynomial_envelope, xplor_envelope


def kinked(r):
    waves = torch.sin(r[:, None] * torch.arange(1, 4)) / r[:, None]
    return waves * xplor_envelope(r, 4.37, 5.0)[:, None]


def along_x(r):
    return torch.nn.functional.pad(r[:, None], (0, 2))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 5e-5), (torch.float64, 1e-7)])
def test_a_table_has_the_values_and_slopes_of_a_function_with_a_kink(dtype, tolerance):
    table = nn.RadialTable(5.0, kinks=[4.37]).to(dtype)
    assert table.refine([kinked]) <= 1e-5
    r = torch.cat([torch.linspace(0.3, 6, 999), torch.tensor([4.37, 5, 1e6])]).double()
    r.requires_grad_()
    found, exact = table.evaluate(table(kinked), table.locate(along_x(r))).double(), kinked(r)
    torch.testing.assert_close(found, exact, rtol=0, atol=tolerance / 10)
    slopes = [torch.autograd.grad(each[:, 2].sum(), r)[0] for each in (found, exact)]
    torch.testing.assert_close(*slopes, rtol=0, atol=tolerance)
    assert not found[r >= 5].any()


def test_a_table_refuses_a_jump_and_keeps_its_intervals_in_its_state():
    table, other = nn.RadialTable(5.0, intervals=50), nn.RadialTable(5.0)
    other.load_state_dict(table.state_dict())
    assert torch.equal(other(kinked), table.double().float()(kinked))
    with pytest.raises(ValueError, match="too rough"):
        table.refine([lambda r: (r[:, None] - 2.001).abs()])


def test_gradients_reach_a_tabulated_network():
    table, network = (
        nn.RadialTable(5.0, kinks=[4.37]).double(),
        nn.RadialNetwork([3, 8, 2]).double(),
    )
    r = torch.rand(20, dtype=torch.float64) * 4 + 0.9
    found = table.evaluate(network.tabulate(table, kinked), table.locate(along_x(r)))
    gradients = [
        torch.autograd.grad(each.square().sum(), list(network.parameters()))
        for each in (found, network(kinked(r)))
    ]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-7)


@pytest.mark.parametrize("path", ["fused", "message"])
def test_the_convolution_is_e3nns_product_with_a_table_for_each_kind_of_edge(path):
    routes, before, after = [(0, 1, 1), (1, 1, 0), (1, 0, 2)], "3x0e+2x1o", "2x0e+3x1o+2x1o"
    product = o3.TensorProduct(
        before, "0e+1o", after, [(*each, "uvu", True) for each in routes], shared_weights=False
    ).double()
    instructions = [
        (a, b, c, coupling(a, b, min(c, 1)) * each.path_weight)
        for (a, b, c), each in zip(routes, product.instructions, strict=True)
    ]
    conv = nn.TabulatedConv(before, after, instructions, lmax=1, path=path).double()
    table, mixing = nn.RadialTable(5.0, 1, [4.37]).double(), torch.randn(2, 3, 7).double()
    x, vectors = torch.randn(5, 9).double(), 2 * torch.randn(30, 3).double()
    edges, kind = torch.randint(5, (2, 30)), torch.randint(2, (30,))
    arguments = x, edges, table.locate(vectors, kind), table(lambda r: kinked(r) @ mixing)
    weights = (kinked(vectors.norm(dim=1))[:, None] @ mixing[kind])[:, 0]
    harmonics = o3.spherical_harmonics([0, 1], vectors, True, "component")
    messages = product(x[edges[0]], harmonics, weights)
    zeros, factor = torch.zeros(5, 17).double(), torch.randn(30).double().requires_grad_()
    expected = zeros.index_add(0, edges[1], messages)
    torch.testing.assert_close(conv(*arguments), expected, rtol=0, atol=1e-6)
    found = derivatives(lambda w: conv(*arguments, edge_weight=w), [factor], owner=conv)
    expected = derivatives(
        lambda w: zeros.index_add(0, edges[1], w[:, None] * messages), [factor], owner=conv
    )
    assert_same(found, expected, 1e-5)


def test_each_element_has_e3nns_linear_map():
    before, after = "3x0e+2x1o+4x0e", "5x0e+3x1o+2x2e"
    layer, theirs = (
        nn.ElementLinear(before, after, 3),
        o3.Linear(before, after, shared_weights=False),
    )
    x, species = torch.randn(11, 13), torch.randint(3, (11,))
    torch.testing.assert_close(layer(x, species), theirs(x, layer.weight[species]))


def test_zbl_and_the_polynomial_envelope_have_their_closed_forms():
    r, x = torch.full((2,), 0.8, dtype=torch.float64), 0.4
    found = nn.ZBL()(
        torch.tensor([14, 8]), torch.tensor([[0, 1], [1, 0]]), r, polynomial_envelope(r / 2, 6)
    )
    reduced = 0.8 * (14**0.23 + 8**0.23) / 0.4685
    terms = (0.18175, 3.1998), (0.50986, 0.94229), (0.28022, 0.4029), (0.02817, 0.20162)
    pair = 14.399645 * 14 * 8 / 0.8 * sum(c * math.exp(-d * reduced) for c, d in terms)
    assert found.tolist() == pytest.approx([pair / 2 * (1 - 28 * x**6 + 48 * x**7 - 21 * x**8)] * 2)
