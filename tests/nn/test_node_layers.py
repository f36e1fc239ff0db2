import itertools

import pytest
import torch
from e3nn import o3
from torch.testing import assert_close

from pyg_gauge import nn
from pyg_gauge.testing import assert_equivariant

IRREPS = "5x0e+2x0o+3x1o+2x1e+18x2e"
DIM = o3.Irreps(IRREPS).dim


@pytest.mark.usefixtures("float64")
def test_linear_equals_e3nn():
    layer, peer = (
        nn.Linear(IRREPS, "4x0e+7x1o+3x2e", bias=False),
        o3.Linear(IRREPS, "4x0e+7x1o+3x2e"),
    )
    scaled = [
        w.flatten() * i.path_weight
        for w, i in zip(peer.weight_views(), peer.instructions, strict=True)
    ]
    layer.weight.data = torch.cat(scaled)
    x = torch.randn(2, 9, DIM)
    assert_close(layer(x), peer(x))
    assert_close(layer(x[0, 0]), peer(x[0, 0]))


@pytest.mark.parametrize("rows", [5, 100_000])
def test_linear_on_the_leading_scalars(rows):
    layer, x = nn.Linear("4x0e+2x1o", "3x0e"), torch.randn(rows, 10, requires_grad=True)
    out, expected = layer(x), x[:, :4] @ layer.weight.view(4, 3)
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(each.sin().sum(), x) for each in (out, expected)))


def test_linear_refuses_unreachable_irreps():
    with pytest.raises(ValueError, match="to 1e"):
        nn.Linear("3x0e+2x1o", "0e+1e")


@pytest.mark.parametrize(
    "layer", [nn.Linear(IRREPS, IRREPS), nn.Gate(IRREPS), nn.LayerNorm(IRREPS)]
)
def test_equivariance(layer):
    width = layer.in_fields.dim if hasattr(layer, "in_fields") else DIM
    assert assert_equivariant(layer, torch.randn(7, width)) < 1e-10


def test_gate_and_norm_follow_their_formulas():
    x = torch.tensor([[2.0, 3.0, 0.0, 4.0, 0.0, 100.0]])
    assert_close(nn.Gate("0e+1o")(x), torch.tensor([[1.0, 3.0, 0.0, 4.0]]))
    assert_close(nn.LayerNorm("0e+1o", eps=0)(x[:, :4]), x[:, :4] / ((4 + 25 / 3) / 2) ** 0.5)


def test_norm_has_finite_second_derivatives_at_zero():
    hessian = torch.autograd.functional.hessian(
        lambda x: nn.LayerNorm("0e+1o")(x).square().sum(), torch.zeros(4)
    )
    assert_close(hessian, 2e5 * torch.eye(4))


@pytest.mark.parametrize(
    ("readout", "kind", "shape"),
    [
        (nn.ScalarReadout(IRREPS, 2, "mean"), "2x0e", (2, 2)),
        (nn.VectorReadout(IRREPS), "1o", (2, 3)),
        (nn.TensorReadout(IRREPS), "tensor", (2, 3, 3)),
        (nn.TensorReadout(IRREPS, symmetric=False), "tensor", (2, 3, 3)),
    ],
)
def test_readouts(readout, kind, shape):
    x, batch = torch.randn(5, DIM), torch.tensor([0, 0, 1, 1, 1])
    assert_equivariant(readout, x, batch, inputs=[IRREPS, None], output=kind)
    assert readout(x, batch).shape == shape
    assert_close(readout(x, batch)[1:], readout(x[2:]))


def test_tensor_is_symmetric():
    tensor = nn.TensorReadout(IRREPS)(torch.randn(5, DIM))
    assert_close(tensor, tensor.mT)


def test_field_coupling_equals_e3nn(float64):
    irreps = o3.Irreps("2x0e+3x1o+3x2e+3x1e")
    paths = [
        (a, b, c, "uuu", True)
        for a, b, c in itertools.product(range(1, 4), repeat=3)
        if irreps[c].ir in irreps[a].ir * irreps[b].ir
    ]
    oracle = o3.TensorProduct(*[irreps] * 3, paths, path_normalization="none", shared_weights=False)
    layer = nn.FieldCoupling(irreps)
    arguments = *torch.randn(2, 7, irreps.dim), torch.randn(7, layer.num_weights)
    torch.testing.assert_close(layer(*arguments), oracle(*arguments))


def test_pseudoscalars_change_sign_in_a_mirror():
    layer = nn.PseudoscalarReadout("2x0e+3x1o", 2)
    assert_equivariant(layer, torch.randn(5, 11), inputs=["2x0e+3x1o"], output="2x0o")
