import pytest
import torch
from torch.nn.functional import conv2d, pad
from torch.testing import assert_close

from pyg_gauge import geometry, nn, testing

pytestmark = pytest.mark.usefixtures("float64")


def dense_kernel(conv, size):
    """The layer's responses to single pixels, as the weight of ``conv2d``."""
    dim = conv.in_fields.dim
    probe = nn.ImageConv(conv.in_fields, conv.out_fields, conv.group, size, padding=0, bias=False)
    probe.conv.weight = conv.conv.weight
    pixels = torch.eye(dim * size * size).view(-1, dim, size, size)
    return probe(pixels).flatten(1).T.view(-1, dim, size, size)


def turned(images, fields, flip):
    """After a quarter turn from right to down, and first a mirror of the rows if ``flip``."""
    moved = (images.flip(-2) if flip else images).rot90(-1, (-2, -1))
    element = torch.tensor([torch.pi / 2]), torch.tensor([flip])
    return fields.transform(moved.movedim(1, -1), *element).movedim(-1, 1)


@pytest.mark.parametrize(
    ("size", "stride", "padding", "mode"),
    [
        (1, 1, 0, "zeros"),
        (2, 2, 0, "zeros"),
        (4, 2, 1, "reflect"),
        (5, 1, 2, "zeros"),
        (5, 1, 1, "circular"),
        (5, 1, 3, "replicate"),
    ],
)
def test_an_image_convolution_is_an_equivariant_conv2d(size, stride, padding, mode):
    conv = nn.ImageConv("scalar+vector", "regular", "D4", size, stride, padding, mode, bias=False)
    x = torch.randn(2, 3, 6, 8)
    padded = pad(x, [padding] * 4, mode.replace("zeros", "constant"))
    assert_close(conv(x), conv2d(padded, dense_kernel(conv, size), stride=stride))
    for flip in (False, True):
        assert_close(conv(turned(x, conv.in_fields, flip)), turned(conv(x), conv.out_fields, flip))


def test_the_weights_span_every_p4m_kernel():
    conv = nn.ImageConv("scalar", "regular", "D4", 5, path="message")
    kernels = []
    for weight in torch.eye(conv.conv.weight.numel()):
        conv.conv.weight = torch.nn.Parameter(weight)
        kernels.append(dense_kernel(conv, 5).flatten())
    assert len(kernels) == torch.linalg.matrix_rank(torch.stack(kernels)) == 25


def test_a_wide_grid_gives_what_the_image_layer_gives():
    image_conv = nn.ImageConv("scalar+vector", "regular", "D4", 5, bias=False)
    conv = nn.GaugeConv("scalar+vector", "regular", "D4", bias=False, rings=2)
    conv.weight, x = image_conv.conv.weight, torch.randn(2, 3, 4, 7)
    plane = geometry.grid((4, 7), "D4", "plane", rings=2)
    assert_close(
        conv(x.flatten(2).mT, plane.edge_index, plane.edge_geom).mT, image_conv(x).flatten(2)
    )
    klein = geometry.grid((3, 2), "D4", "klein", rings=2)
    testing.assert_gauge_equivariant(conv, torch.randn(6, 3), klein)


def test_windows_that_break_the_symmetry_are_refused():
    x = torch.randn(1, 1, 8, 8)
    for layer in nn.ImageConv(1, 1, "C4", stride=2), nn.ImagePool(1, "C4", 3):
        with pytest.raises(ValueError, match="symmetrically"):
            layer(x)
    assert nn.ImageConv(1, 1, "C4", stride=2, strict=False)(x).shape == (1, 1, 4, 4)
    with pytest.raises(ValueError, match="not equivariant"):
        nn.ImagePool("vector", "C4", aggr="max")


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_pooling_and_pixelwise_layers_are_equivariant(aggr):
    pool = nn.ImagePool("2xregular", "D4", 4, 2, 1, aggr)
    model = torch.nn.Sequential(nn.Pixelwise(nn.BatchNorm(pool.fields)), pool)
    x = torch.randn(2, 16, 6, 8)
    assert_close(model(turned(x, pool.fields, True)), turned(model(x), pool.fields, True))


@pytest.mark.parametrize("rings", [2, 3])
def test_wide_icosahedral_kernels_are_exactly_equivariant(rings):
    spheres = geometry.icosphere_hierarchy(2, 2, rings)
    conv = nn.IcoConv("scalar+vector", "regular", rings=rings)
    x = torch.randn(162, 3)
    for function in (
        conv,
        lambda x, spheres: conv(x, *spheres.down(0)),
    ):
        testing.assert_gauge_equivariant(function, x, spheres, conv.in_fields, conv.out_fields)
        testing.assert_icosahedral_equivariant(
            function, x, spheres, conv.in_fields, conv.out_fields
        )


def test_outer_rings_lie_where_their_geometry_says():
    sphere = geometry.icosphere(4, rings=2)
    (sender, receiver), edges = sphere.edge_index, geometry.SurfaceEdges.unpack(sphere.edge_geom)
    corners = sphere.pos[geometry.icosphere(4).edge_index[1].bincount() == 5]
    clear = (sphere.pos @ corners.T).amax(dim=1) < 0.96
    assert (receiver.bincount()[clear] == 18).all()
    along, across = (sphere.frame[receiver] @ sphere.pos[sender, :, None])[..., 0].T
    assert (torch.atan2(across, along) - edges.direction).cos()[clear[receiver]].min() > 0.97
    along, across = (sphere.frame[receiver] @ sphere.frame[sender, 0, :, None])[..., 0].T
    assert (torch.atan2(across, along) - edges.turn).cos()[clear[receiver]].min() > 0.9


@pytest.mark.parametrize(("of_layer", "of_sphere"), [(1, 2), (2, 1)])
def test_a_geometry_of_other_rings_is_refused(of_layer, of_sphere):
    sphere = geometry.icosphere(2, of_sphere)
    with pytest.raises(ValueError, match="'rings'"):
        nn.IcoConv(1, 1, rings=of_layer)(torch.randn(162, 1), sphere.edge_index, sphere.edge_geom)
