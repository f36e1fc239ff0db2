import pytest
import torch
from torch.testing import assert_close

from pyg_gauge import geometry, nn
from pyg_gauge.groups import field_type
from pyg_gauge.testing import assert_gauge_equivariant, assert_icosahedral_equivariant

pytestmark = pytest.mark.usefixtures("float64")

FIELDS = "2xscalar+3xvector+2xregular+1x2"
LAYERS = [
    nn.Activation,
    nn.BatchNorm,
    nn.LayerNorm,
    nn.Dropout,
    nn.Gate,
    nn.OrientationPool,
    nn.GlobalPool,
]


@pytest.mark.parametrize("layer", [*LAYERS, lambda fields, group: nn.Linear(fields, fields, group)])
@pytest.mark.parametrize("group", ["C6", "D4"])
def test_node_layers_are_equivariant(layer, group):
    module = layer(FIELDS, group)
    surface = geometry.icosphere(1) if group == "C6" else geometry.grid((4, 5), group, "klein")
    x = torch.randn(
        2, surface.num_nodes, getattr(module, "in_fields", field_type(FIELDS, group)).dim
    )
    assert assert_gauge_equivariant(module, x, surface) < 1e-10
    if group == "C6" and layer is not nn.Dropout:  # a mask does not move with the sphere
        assert assert_icosahedral_equivariant(module, x, surface) < 1e-10


@pytest.mark.parametrize("check", [assert_gauge_equivariant, assert_icosahedral_equivariant])
def test_relu_on_vectors_is_caught(check):
    with pytest.raises(AssertionError, match="Not equivariant"):
        check(torch.nn.ReLU(), torch.randn(42, 2), geometry.icosphere(1), "vector", "vector")


@pytest.mark.parametrize("check", [assert_gauge_equivariant, assert_icosahedral_equivariant])
@pytest.mark.parametrize("direction", ["down", "up"])
@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.GaugePool(FIELDS),
        lambda: nn.GaugePool("2xregular+1xscalar", aggr="max"),
        lambda: nn.IcoConv(FIELDS, FIELDS),
    ],
)
def test_layers_between_levels_are_equivariant(check, direction, build):
    layer, spheres = build(), geometry.icosphere_hierarchy(2, 2)
    fields = layer.fields if isinstance(layer, nn.GaugePool) else layer.in_fields
    x = torch.randn(162 if direction == "down" else 42, fields.dim)
    assert (
        check(lambda x, s: layer(x, *getattr(s, direction)(0)), x, spheres, fields, fields) < 1e-10
    )


@pytest.mark.parametrize("path", ["fused", "message"])
def test_pooling_keeps_a_smooth_field(path):
    spheres = geometry.icosphere_hierarchy(5, 2)

    def smooth(k):
        surface = spheres.surface(k)
        wind = geometry.vectors_from_3d(torch.tensor([0.6, 0.0, 0.8]), surface)
        return torch.cat([surface.pos[:, :1] + 1, wind], dim=1)

    pool = nn.GaugePool("scalar+vector", path=path)
    for found, k in ((pool(smooth(0), *spheres.down(0)), 1), (pool(smooth(1), *spheres.up(0)), 0)):
        error = (found - smooth(k)).abs()
        assert error[:, 0].max() < 0.01
        assert error[:, 1:].mean() < 0.02
    with pytest.raises(ValueError, match="not equivariant"):
        nn.GaugePool("vector", aggr="max")


@pytest.mark.parametrize("rows", [4000, 9000])
def test_batch_norm_equals_torchs_on_regular_fields(rows):
    ours, peer = nn.BatchNorm("3xregular", "C6"), torch.nn.BatchNorm1d(3)
    x = (5 + torch.randn(rows, 18)).requires_grad_()
    found, expected = ours(x), peer(x.view(-1, 3, 6)).flatten(1)
    gradients = [torch.autograd.grad(out.sin().sum(), x) for out in (found, expected)]
    assert_close((found, gradients[0]), (expected, gradients[1]))
    assert_close(ours.eval()(x), peer.eval()(x.view(-1, 3, 6)).flatten(1), atol=1e-4, rtol=0)


def test_batch_norm_has_the_gradients_of_finite_differences():
    norm, x = nn.BatchNorm(FIELDS, "C6"), torch.randn(5, 22, requires_grad=True)
    names, values = zip(*norm.named_parameters(), strict=True)

    def call(x, *weights):
        return torch.func.functional_call(norm, dict(zip(names, weights, strict=True)), x)

    weights = [torch.randn_like(each, requires_grad=True) for each in values]
    assert torch.autograd.gradcheck(call, (x, *weights), check_batched_grad=True)


def test_batch_norm_loses_no_digits_to_a_large_mean():
    x = (1e4 + torch.randn(500, 6)).float()
    expected = (x.double() - x.double().mean()) / x.double().std(correction=0)
    assert_close(nn.BatchNorm("regular", "C6").float()(x), expected.float(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("layer", [nn.BatchNorm, nn.Activation])
def test_second_derivatives(layer):
    x = torch.randn(5, 9)
    x[0, 1:3] = 0
    module = layer("scalar+vector+regular", "C6")
    assert torch.autograd.gradgradcheck(module, (x.requires_grad_(),), eps=1e-7)


@pytest.mark.parametrize("rows", [4000, 40_000])
def test_dropout_drops_whole_fields(rows):
    out = nn.Dropout("vector", "C6", p=0.25)(torch.ones(rows, 2))
    assert torch.equal(out[:, 0], out[:, 1])
    assert (out == 0).double().mean() == pytest.approx(0.25, abs=0.03)
    assert out.max() == pytest.approx(4 / 3)


def test_global_pool_takes_both_kinds_of_batch():
    x, pool = torch.randn(2, 5, 9), nn.GlobalPool("scalar+vector+regular", "C6")
    expected = torch.stack([x[..., 0], x[..., 1:3].norm(dim=-1), x[..., 3:].amax(-1)], -1).mean(1)
    assert_close(pool(x), expected, atol=1e-5, rtol=0)
    assert_close(pool(x.flatten(0, 1), torch.arange(10) // 5), pool(x))
