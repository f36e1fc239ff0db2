import math

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch

from pyg_gauge import geometry
from pyg_gauge.groups import planar_group

pytestmark = pytest.mark.usefixtures("float64")
C6 = planar_group("C6")


@pytest.mark.parametrize("level", range(4))
def test_icosphere_is_a_closed_surface(level):
    sphere = geometry.icosphere(level)
    assert sphere.num_nodes == 10 * 4**level + 2
    assert sphere.edge_index.unique(dim=1).size(1) == sphere.num_edges == 60 * 4**level
    assert sphere.is_undirected()
    assert sphere.edge_index[1].bincount().bincount().tolist()[5] == 12
    assert_close(sphere.pos.norm(dim=1), torch.ones(sphere.num_nodes))
    assert_close(torch.linalg.cross(*sphere.frame.unbind(1)), sphere.pos)
    assert (torch.linalg.det(sphere.pos[sphere.face.T]) > 0).all()
    assert geometry.node_areas(sphere).sum() == pytest.approx(4 * math.pi)


@pytest.mark.parametrize("regauge", [False, True])
def test_directions_and_transporters_agree_with_the_frames(regauge):
    sphere = geometry.icosphere(3)
    sphere = geometry.change_gauge(sphere, *C6.sample(642)) if regauge else sphere
    edges = geometry.SurfaceEdges.unpack(sphere.edge_geom)
    sender, receiver = sphere.edge_index
    offset = torch.einsum("eij,ej->ei", sphere.frame[receiver], sphere.pos[sender])
    axis = torch.einsum("eij,ej->ei", sphere.frame[receiver], sphere.frame[sender, 0])
    for vector, angle in ((offset, edges.direction), (axis, edges.turn)):
        agreement = (torch.atan2(vector[:, 1], vector[:, 0]) - angle).cos()
        assert agreement[edges.singular == 0].min() > math.cos(math.radians(15))


def test_rotations_form_a_group_and_move_vectors_exactly():
    rotations, sphere = geometry.icosahedral_rotations(), geometry.icosphere(2)
    products = (rotations[7] @ rotations).flatten(1)
    assert sorted(torch.cdist(products, rotations.flatten(1)).argmin(1).tolist()) == list(range(60))
    assert_close(rotations[0], torch.eye(3))
    matrix, smooth = torch.randn(3, 3), sphere.edge_index[1].bincount() == 6
    field = geometry.vectors_from_3d(sphere.pos @ matrix.T, sphere)
    for rotation in rotations:
        expected = geometry.vectors_from_3d(sphere.pos @ (rotation @ matrix @ rotation.T).T, sphere)
        assert_close(
            geometry.rotate_field(field, "vector", sphere, rotation)[smooth], expected[smooth]
        )
    with pytest.raises(ValueError, match="none of the 60"):
        geometry.rotate_field(field, "vector", sphere, torch.eye(3).roll(1, 0))


@pytest.mark.parametrize(("center", "degrees"), [(640, 60), (641, 60), (20, 0)])
def test_a_loop_turns_a_vector_only_around_a_corner(center, degrees):
    sphere = geometry.icosphere(3)
    ring = sphere.edge_index[0, sphere.edge_index[1] == center].tolist()
    moved = geometry.parallel_transport(
        torch.tensor([1.0, 0.0]), "vector", sphere, [*ring, ring[0]]
    )
    assert math.degrees(math.atan2(moved[1], moved[0])) == pytest.approx(degrees, abs=1e-9)
    with pytest.raises(ValueError, match="corner"):
        geometry.parallel_transport(moved, "vector", sphere, [0, 640])


@pytest.mark.parametrize("level", range(3))
def test_charts_round_trip(level):
    x = torch.randn(2, 10 * 4**level + 2, 8)
    charts = geometry.to_charts(x, "regular+vector")
    assert charts.shape == (2, 5, 2**level + 2, 2 ** (level + 1) + 2, 8)
    assert_close(geometry.from_charts(charts), x)


def test_corners_are_filled_from_their_neighbors():
    sphere = geometry.icosphere(4)
    wind = torch.linalg.cross(torch.tensor([[0.6, 0.0, 0.8]]), sphere.pos)
    field = geometry.vectors_from_3d(wind, sphere) * (sphere.edge_index[1].bincount() == 6)[:, None]
    assert_close(geometry.vectors_to_3d(field, sphere), wind, atol=5e-3, rtol=0)


def test_hierarchies_batch():
    parts = [geometry.icosphere_hierarchy(level, 3) for level in (2, 3)]
    batch = Batch.from_data_list(parts)
    assert batch.batch_at(1).bincount().tolist() == [42, 162]
    for k in range(2):
        sender, receiver = batch.down(k).edge_index
        assert torch.equal(batch.batch_at(k)[sender], batch.batch_at(k + 1)[receiver])
        center = batch.down(k).edge_geom[:, 1] == 0
        assert_close(
            batch.surface(k).pos[sender[center]], batch.surface(k + 1).pos[receiver[center]]
        )
    assert_close(batch[1].to_dict(), parts[1].to_dict())


def test_geometry_is_fresh_and_in_the_default_dtype():
    geometry.icosphere(1).edge_geom.zero_()
    torch.set_default_dtype(torch.float32)
    for surface in (geometry.icosphere(1), geometry.grid((2, 3))):
        assert surface.edge_geom.any()
        assert {surface[key].dtype for key in ("pos", "frame", "edge_geom")} == {torch.float32}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: geometry.icosphere(14), "level from 0 to 10"),
        (lambda: geometry.icosphere(-1), "level from 0 to 10"),
        (lambda: geometry.grid((10**6, 10**6)), "GB of memory"),
        (lambda: geometry.grid((4, 4), "C4", "klein"), "Use D4"),
        (lambda: geometry.grid((4, 4), "C6"), "does not have the symmetry C6"),
        (
            lambda: geometry.change_gauge(geometry.icosphere(0), torch.ones(12) / 2),
            "elements of C6",
        ),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()
