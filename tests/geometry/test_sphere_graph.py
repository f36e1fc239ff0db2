import math

import numpy as np
import pytest
import torch
from scipy.spatial import SphericalVoronoi
from scipy.spatial.transform import Rotation
from torch.nn.functional import normalize
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_gauge import geometry, models, nn, testing

pytestmark = pytest.mark.usefixtures("float64")


def scattered(count):
    return normalize(torch.randn(count, 3), dim=1)


def rotation(seed):
    return torch.from_numpy(Rotation.random(random_state=seed).as_matrix())


def weather(pos, frame):
    """A smooth scalar and a smooth wind, in the given frames."""
    x, y, z = pos.T
    wind = torch.stack([y * z + 1, x - z, x * y], dim=1)
    return torch.cat([(x * y + z)[:, None], (frame @ wind[:, :, None])[..., 0]], dim=1)


def test_edges_hold_the_log_map_and_the_transport_along_great_circles():
    pos, radius = torch.cat([scattered(60), torch.tensor([[0, 0, 1.0], [0, 0, -1]])]), 0.9
    graph = geometry.sphere_graph(6371 * pos, radius)
    (sender, receiver), edges = graph.edge_index, geometry.SurfaceEdges.unpack(graph.edge_geom)
    assert len(sender) == ((pos @ pos.T).clamp(max=1).acos() < radius).sum() - len(pos)

    arc, frame = radius * edges.distance[:, None], graph.frame
    heading = edges.direction.cos()[:, None] * frame[receiver, 0]
    heading += edges.direction.sin()[:, None] * frame[receiver, 1]
    assert_close(arc.cos() * pos[receiver] + arc.sin() * heading, pos[sender])
    axis = normalize(torch.linalg.cross(pos[sender], pos[receiver]), dim=1)
    carried = torch.from_numpy(Rotation.from_rotvec(axis * arc).apply(frame[sender, 0]))
    expected = torch.stack([edges.turn.cos(), edges.turn.sin()], dim=1)
    assert_close((frame[receiver] @ carried[:, :, None])[..., 0], expected)


@pytest.mark.parametrize("count", [30, 500])
def test_areas_are_those_of_voronoi_cells(count):
    pos = scattered(count)
    expected = SphericalVoronoi(pos.numpy()).calculate_areas()
    assert_close(geometry.sphere_graph(pos, 1.4).area, torch.from_numpy(expected))


def test_a_cell_ends_at_the_radius():
    lone = geometry.sphere_graph(torch.eye(3), 0.3)
    assert_close(lone.area, torch.full((3,), 2 * math.pi * (1 - math.cos(0.3))))
    assert lone.num_edges == 0


def test_repeated_points_share_their_cell_and_change_no_result():
    lat, lon = np.linspace(-90, 90, 13), np.arange(0, 361, 15)
    graph = geometry.sphere_graph(geometry.sphere_points(lat[:, None], lon), 0.6)
    assert graph.area.sum() == pytest.approx(4 * math.pi)
    conv = nn.MeshConv("scalar+vector", "vector")
    out = conv(weather(graph.pos, graph.frame), graph.edge_index, graph.edge_geom)

    once = torch.tensor([0, *(n for n in range(25, 300) if n % 25 < 24), 300])
    plain = geometry.sphere_graph(graph.pos[once], 0.6)
    expected = conv(weather(plain.pos, plain.frame), plain.edge_index, plain.edge_geom)
    assert_close(out[once], expected)
    at_pole = geometry.vectors_to_3d(out, graph)[:25]
    assert_close(at_pole, at_pole[:1].expand(25, 3))


def test_a_convolution_follows_any_rotation_of_its_points():
    pos, turn = scattered(200), rotation(0)
    graph, turned = (geometry.sphere_graph(each, 0.5) for each in (pos, pos @ turn.T))
    conv, wind = nn.MeshConv("vector", "vector"), torch.randn(200, 3)
    results = [
        geometry.vectors_to_3d(conv(geometry.vectors_from_3d(w, g), g.edge_index, g.edge_geom), g)
        for g, w in ((graph, wind), (turned, wind @ turn.T))
    ]
    assert_close(results[0] @ turn.T, results[1])
    for layer in conv, nn.EquivariantAttention("3x1", "2x0", "O2", heads=1, lmax=1):
        testing.assert_gauge_equivariant(layer, torch.randn(200, layer.in_fields.dim), graph)


def test_two_samplings_give_nearly_the_same_integral():
    targets, conv = scattered(20), nn.MeshConv("scalar+vector", "scalar+vector")
    lat, lon = geometry.panorama_coordinates(40, 80)  # crowded at the poles
    results = []
    for pos in geometry.icosphere(4).pos @ rotation(1), geometry.sphere_points(lat[:, None], lon):
        x = weather(pos, geometry.sphere_graph(pos, 0.1).frame)
        results.append(conv(x, *geometry.sphere_graph(pos, 0.5, to=targets)))
    assert (results[0] - results[1]).norm() < 0.03 * results[0].norm()


def test_two_sets_of_one_size_are_not_taken_for_the_same():
    senders, receivers, conv = scattered(50), scattered(51), nn.MeshConv("vector", "vector")
    x = torch.randn(50, 2)
    graph = geometry.sphere_graph(senders, 1.0, to=receivers[:50])
    assert_close(conv(x, *graph), conv(x, *geometry.sphere_graph(senders, 1.0, to=receivers))[:50])
    with pytest.raises(ValueError, match="size"):
        conv(x, *graph[:2])


def test_pooling_resamples_wind_between_any_points():
    fine, coarse = geometry.sphere_graph(geometry.icosphere(4).pos, 0.1), scattered(40)
    pool = nn.GaugePool("scalar+vector", "SO2")
    found = pool(weather(fine.pos, fine.frame), *geometry.sphere_graph(fine, 0.15, to=coarse))
    expected = weather(coarse, geometry.sphere_graph(coarse, 0.1).frame)
    assert_close(found, expected, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("points", "radius", "message"),
    [
        (torch.eye(3), 500, "radians"),
        (torch.ones(5, 2), 0.1, "sphere_points"),
        (torch.tensor([[1.0, 0, 0], [0, 2, 0]]), 0.1, "not on one sphere"),
        (torch.tensor([[1.0, 0, 0], [0, torch.nan, 0]]), 0.1, "not on one sphere"),
        (Data(pos=torch.eye(3), area=torch.ones(2)), 0.1, "'area'"),
    ],
)
def test_bad_points_are_named(points, radius, message):
    with pytest.raises(ValueError, match=message):
        geometry.sphere_graph(points, radius)


def test_a_regional_hierarchy_stays_regional_and_batches():
    pos = geometry.icosphere(3).pos
    north, whole = (geometry.sphere_hierarchy(each, 2) for each in (pos[pos[:, 2] > 0.5], pos))
    assert north.pos_1[:, 2].min() > 0.1
    model = models.SphereUNet("scalar", "vector", level=3, widths=(2, 2)).eval()
    north.x, whole.x = north.pos[:, :1], whole.pos[:, :1]
    together = model(Batch.from_data_list([north, whole]))
    assert_close(together, torch.cat([model(north), model(whole)]))


def test_the_networks_hardly_change_under_any_rotation_or_sampling():
    def blobs(pos):
        return (4 * (pos @ torch.eye(3) - 1)).exp() @ torch.tensor([[3.0], [-2], [1]])

    unet = models.SphereUNet("scalar", "scalar", level=4, widths=(2, 2, 2))
    classifier = models.SphereClassifier(level=4, widths=(2, 2), strides=(2, 2))
    pos = unet.spheres.pos
    for model in unet, classifier:
        for _ in range(20):  # which sets the norms' statistics
            model(blobs(pos)[None])
        model.eval()
    turned = pos @ rotation(2)
    expected = unet(blobs(pos))
    found = unet(blobs(pos), unet.spheres_on(turned))
    assert (found - expected).norm() < 0.05 * (expected - expected.mean()).norm()
    plain, moved, other = classifier(torch.stack([blobs(pos), blobs(turned), -blobs(pos)]))
    assert (moved - plain).norm() < 0.03 * (other - plain).norm()


def test_a_continuous_kernel_ignores_the_direction_of_a_sender_at_its_centre():
    around = torch.tensor([[0.3, 0, 1], [0, 0.3, 1], [-0.3, 0, 1], [0, -0.3, 1.0]])

    def jump(conv):
        results = []
        for side in 1e-4, -1e-4:
            pos = torch.cat([around, torch.tensor([[side, 0, 1]])])
            senders = Data(pos=pos / pos.norm(dim=1, keepdim=True), area=torch.ones(5))
            graph = geometry.sphere_graph(senders, 0.5, to=torch.tensor([[0, 0, 1.0]]))
            results.append(conv(torch.ones(5, 1), *graph))
        return (results[0] - results[1]).norm()

    assert jump(nn.MeshConv("scalar", "8xvector", continuous=True)) < 0.01
    assert jump(nn.MeshConv("scalar", "8xvector")) > 0.1


def test_coarser_resolutions_cover_the_sphere_evenly():
    spheres = geometry.sphere_hierarchy(geometry.icosphere(3).pos, 3)
    assert spheres.level_sizes.tolist() == [[642, 162, 42]]
    assert float(spheres.area_1.sum()) == pytest.approx(4 * torch.pi)
    assert spheres.area_1.max() < 1.4 * spheres.area_1.min()


def test_training_moves_the_inner_lattices_and_not_the_field():
    model = models.SphereUNet("vector", "vector", level=3, widths=(2, 2))
    spheres, pool = model.spheres, nn.GaugePool("vector", "SO2")
    wind = weather(spheres.pos, spheres.frame)[:, 1:].float()
    placements = [model._spheres_for_a_call() for _ in range(4)]
    assert len({int(each.down_index.sum()) for each in placements}) > 1
    for each in placements:
        assert (pool(pool(wind, *each.down(0)), *each.up(0)) - wind).norm() < 0.3 * wind.norm()
    assert torch.equal(model.eval()._spheres_for_a_call().down_index, spheres.down_index)
