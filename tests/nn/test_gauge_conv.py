import itertools

import pytest
import torch
from torch.nn.functional import conv1d, conv2d, pad
from torch.testing import assert_close
from torch_geometric.data import Batch

from pyg_gauge import geometry, nn
from pyg_gauge.geometry.icosahedral import CHART_STEPS
from pyg_gauge.groups import planar_group
from pyg_gauge.testing import assert_gauge_equivariant, assert_icosahedral_equivariant

pytestmark = pytest.mark.usefixtures("float64")

CASES = [
    ("C6", None, "2xscalar+3xvector+17xregular+1x2+1x3", "3xregular+2xvector+1xscalar+2x3"),
    ("C1", "plane", "3xscalar+1xvector", "2xregular"),
    ("C2", "cylinder", "1xregular+1xvector", "2xvector+1xscalar"),
    ("C4", "torus", "2xregular+1xvector", "1xregular+1x2+1xscalar"),
    ("D2", "mobius", "1xregular+1xvector", "1x0o+1x1o+1xregular"),
    ("D4", "mobius", "2xregular+1xvector+1x0o", "1xregular+1x1o+2x2o+1xscalar"),
    ("D4", "klein", "1xscalar+1xvector", "3xregular"),
]


def surface_for(group, topology):
    return geometry.icosphere(2) if topology is None else geometry.grid((4, 5), group, topology)


def run(conv, x, surface):
    return conv(x, surface.edge_index, surface.edge_geom)


@pytest.mark.parametrize(("group", "topology", "in_fields", "out_fields"), CASES)
def test_gauge_equivariance(group, topology, in_fields, out_fields):
    conv, surface = nn.GaugeConv(in_fields, out_fields, group), surface_for(group, topology)
    assert (
        assert_gauge_equivariant(conv, torch.randn(surface.num_nodes, conv.in_fields.dim), surface)
        < 1e-10
    )


@pytest.mark.parametrize("level", range(4))
def test_all_60_rotations_from_float32_geometry(level):
    torch.set_default_dtype(torch.float32)
    conv, sphere = nn.IcoConv(*CASES[0][2:]), geometry.icosphere(level)
    x = torch.randn(sphere.num_nodes, conv.in_fields.dim)
    assert assert_icosahedral_equivariant(conv, x, sphere) < 1e-10


@pytest.mark.parametrize(("group", "topology", "in_fields", "out_fields"), CASES)
def test_kernel_equals_message(group, topology, in_fields, out_fields):
    edge_dim = 2 if group in ("C4", "C6") else None
    conv = nn.GaugeConv(in_fields, out_fields, group, edge_dim=edge_dim)
    surface = surface_for(group, topology)
    surface = geometry.change_gauge(surface, *conv.group.sample(surface.num_nodes))
    order = torch.randperm(surface.num_edges)
    x = torch.randn(2, surface.num_nodes, conv.in_fields.dim, requires_grad=True)
    attr = torch.randn(surface.num_edges, 2, requires_grad=True) if edge_dim else None
    leaves = [x, *conv.parameters(), *([attr] if edge_dim else [])]

    def derivatives(path):
        conv.path = path
        out = conv(x, surface.edge_index[:, order], surface.edge_geom[order], attr)
        first = torch.autograd.grad(out.sin().sum(), leaves, create_graph=True)
        return out, first, torch.autograd.grad(sum(g.square().sum() for g in first), leaves)

    assert_close(derivatives("fused"), derivatives("message"))


def impulse_response(conv, surface, center):
    """``[out, in, nodes]``: what each input component at each node adds at ``center``."""
    x = torch.zeros(surface.num_nodes, conv.in_fields.dim)
    return torch.autograd.functional.jacobian(lambda x: run(conv, x, surface)[center], x).mT


@pytest.mark.parametrize("group", ["C1", "C4", "D4", "D1"])
@pytest.mark.parametrize("topology", ["torus", "plane"])
def test_grids_equal_conv2d_and_turn_with_the_image(group, topology):
    conv = nn.GaugeConv("2xregular", "3xregular", group, bias=False)
    weight = impulse_response(conv, geometry.grid((3, 3), group), 4).unflatten(-1, (3, 3))
    image = torch.randn(2, conv.in_fields.dim, 6, 6)

    def convolve(image):
        out = run(conv, image.flatten(2).mT, geometry.grid((6, 6), group, topology))
        return out.mT.unflatten(-1, (6, 6))

    padded = pad(image, (1, 1, 1, 1), "circular" if topology == "torus" else "constant")
    assert_close(convolve(image), conv2d(padded, weight))
    for angle, flip in zip(*conv.group.elements(), strict=True):

        def act(image, fields, angle=angle, flip=flip):
            moved = (image.flip(2) if flip else image).rot90(round(float(angle) / 1.5708), (3, 2))
            return fields.transform(moved.movedim(1, -1), angle[None], flip[None]).movedim(-1, 1)

        assert_close(convolve(act(image, conv.in_fields)), act(convolve(image), conv.out_fields))


def test_a_line_equals_conv1d():
    conv = nn.GaugeConv(2, 3, "C1", bias=False, directions=2)
    weight, signal = impulse_response(conv, geometry.grid(3), 1), torch.randn(1, 2, 7)
    assert conv.weight.numel() == weight.count_nonzero()
    assert_close(
        run(conv, signal.mT, geometry.grid(7)).mT, conv1d(pad(signal, (1, 1), "circular"), weight)
    )


def test_icosphere_equals_the_papers_conv2d_on_charts():
    """The paper's kernel: seven taps, turned and cycled once for each output orientation."""
    conv, sphere = nn.IcoConv("2xregular", "3xregular", bias=False), geometry.icosphere(3)
    center = 3 * 16 + 5
    response = impulse_response(conv, sphere, center).view(3, 6, 2, 6, -1)[:, 0]
    ring = sphere.edge_index[0, sphere.edge_index[1] == center]
    weight = torch.zeros(3, 6, 2, 6, 3, 3)
    for turn in range(6):
        weight[:, turn, ..., 1, 1] = response[..., center].roll(turn, -1)
        for direction, node in enumerate(ring):
            down, across = CHART_STEPS[(direction + turn) % 6]
            weight[:, turn, ..., 1 + down, 1 + across] = response[..., node].roll(turn, -1)
    smooth = sphere.edge_index[1].bincount() == 6
    x = torch.randn(642, 12) * smooth[:, None]
    charts = conv2d(
        geometry.to_charts(x, "2xregular").movedim(-1, 1), weight.view(18, 12, 3, 3), padding=1
    )
    assert_close(run(conv, x, sphere)[smooth], geometry.from_charts(charts.movedim(1, -1))[smooth])


@pytest.mark.parametrize("name", ["C1", "C4", "D4", "C6"])
def test_weights_span_the_whole_solution_space(name):
    """Characters count the kernels: the mean over g of fixed taps × trace in × trace out."""
    group = planar_group(name)
    surface, center = (
        (geometry.icosphere(3), 53) if name == "C6" else (geometry.grid((3, 3), name), 4)
    )
    angles = surface.edge_geom[surface.edge_index[1] == center, 0]
    taps, elements = torch.stack([angles.cos(), angles.sin()]), group.elements()
    fixed = 1 + ((group.matrices("vector", *elements) @ taps - taps).norm(dim=1) < 1e-9).sum(1)
    for pair in itertools.combinations_with_replacement(["scalar", "vector", "regular"], 2):
        traces = [torch.einsum("gii->g", group.matrices(field, *elements)) for field in pair]
        conv = nn.GaugeConv(*pair, group, bias=False, path="message")
        kernels = []
        for basis_vector in torch.eye(conv.weight.numel()):
            conv.weight.data = basis_vector
            probes = torch.randn(
                30, surface.num_nodes, conv.in_fields.dim, generator=torch.manual_seed(0)
            )
            kernels.append(run(conv, probes, surface)[:, center].flatten())
        expected = round(float((fixed * traces[0] * traces[1]).mean()))
        assert torch.linalg.matrix_rank(torch.stack(kernels)) == len(kernels) == expected


def test_stride_keeps_the_values_at_coarse_nodes():
    conv, spheres = (
        nn.IcoConv("2xregular+1xvector", "2xregular"),
        geometry.icosphere_hierarchy(2, 2),
    )
    x = torch.randn(162, 14)
    kept = torch.cdist(spheres.surface(1).pos, spheres.pos).argmin(dim=1)
    assert_close(conv(x, *spheres.down(0)), conv(x, *spheres.within(0))[kept])


@pytest.mark.parametrize("path", ["fused", "message"])
def test_batches_pairs_and_flows_agree(path):
    conv, sphere = nn.IcoConv("2xregular", "1xvector+1xscalar", path=path), geometry.icosphere(1)
    x = torch.randn(3, 42, 12)
    expected = run(conv, x, sphere)
    assert_close(
        run(conv, x.flatten(0, 1), Batch.from_data_list([sphere] * 3)), expected.flatten(0, 1)
    )
    first = sphere.edge_index[1] < 10
    assert_close(
        conv((x, x[:, :10]), sphere.edge_index[:, first], sphere.edge_geom[first]), expected[:, :10]
    )
    conv.flow = "target_to_source"
    assert_close(conv(x, sphere.edge_index.flip(0), sphere.edge_geom), expected)


def test_corners_carry_frequency_zero():
    out = run(
        nn.IcoConv("scalar", "scalar+vector+regular"), torch.randn(42, 1), geometry.icosphere(1)
    )[-1]
    assert out[0] != 0
    assert not out[1:3].any()
    assert_close(out[3:], out[3].expand(6))


def test_geometry_edited_in_place():
    conv, sphere, x = nn.IcoConv("regular", "regular"), geometry.icosphere(1), torch.randn(42, 6)
    run(conv, x, sphere)
    other = geometry.change_gauge(sphere, *conv.group.sample(42))
    sphere.edge_geom.numpy()[:] = other.edge_geom.numpy()
    assert_close(run(conv, x, sphere), run(conv, x, other))


def test_wrong_geometry_is_named():
    conv, sphere, x = nn.IcoConv("scalar", "regular"), geometry.icosphere(1), torch.randn(42, 1)
    with pytest.raises(ValueError, match="build the layer with group='D4'"):
        run(conv, x, geometry.grid((6, 7), "D4"))
    with pytest.raises(ValueError, match="a surface's 'edge_geom'"):
        conv(x, sphere.edge_index, torch.randn(240, 3))
    with pytest.raises(IndexError, match="edge_index"):
        run(conv, x[:12], sphere)
    with pytest.raises(ValueError, match="NaN"):
        conv(x, sphere.edge_index, sphere.edge_geom.index_fill(1, torch.tensor(0), torch.nan))
    with pytest.raises(ValueError, match="No D4 kernel"):
        nn.GaugeConv("scalar", "0o", "D4")
