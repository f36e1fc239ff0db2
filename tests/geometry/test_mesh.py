import math

import meshes
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_gauge import geometry, nn
from pyg_gauge.models import MeshUNet
from pyg_gauge.transforms import MeshGauge

pytestmark = pytest.mark.usefixtures("float64")


def holonomy(surface, loop):
    moved = geometry.parallel_transport(
        torch.tensor([1.0, 0.0]), "vector", surface, [*loop, loop[0]]
    )
    return math.atan2(moved[1], moved[0])


def test_holonomy_approaches_the_enclosed_area():
    errors = []
    for level in (3, 5):
        surface = MeshGauge()(meshes.sphere(level))
        inside = surface.face[
            :, (surface.pos[surface.face] @ torch.tensor([0.6, 0, 0.8]) > 0.7).all(0)
        ]
        sides = set(
            zip(inside.flatten().tolist(), inside.roll(-1, 0).flatten().tolist(), strict=True)
        )
        following = {a: b for a, b in sides if (b, a) not in sides}
        loop = [next(iter(following))]
        while len(loop) < len(following):
            loop.append(following[loop[-1]])
        area = geometry.node_areas(Data(pos=surface.pos, face=inside)).sum()
        errors.append(abs(holonomy(surface, loop) - area) / area)
    assert errors[1] < min(errors[0] / 2, 1e-3)


@pytest.mark.parametrize("radius", [None, 0.5])
def test_a_plane_is_flat_and_its_log_map_exact(radius):
    surface = MeshGauge(radius)(meshes.plane())
    assert holonomy(surface, [0, 1, 2, 9, 16, 15, 14, 7]) == pytest.approx(0, abs=1e-12)
    edges, (sender, receiver) = geometry.SurfaceEdges.unpack(surface.edge_geom), surface.edge_index
    chords = torch.einsum(
        "eij,ej->ei", surface.frame[receiver], surface.pos[sender] - surface.pos[receiver]
    )
    assert_close(
        torch.stack([edges.direction.cos(), edges.direction.sin()], 1),
        chords / chords.norm(dim=1, keepdim=True),
    )
    if radius:
        assert_close(edges.distance, (chords.norm(dim=1) / radius).clamp(max=1))
        assert (edges.weight > 0).sum() == (
            torch.cdist(surface.pos, surface.pos) < radius
        ).sum() - 49


def test_a_radius_is_measured_along_the_surface():
    surface = MeshGauge(0.8)(meshes.tube(0.3, 13, 48))
    edges, (sender, receiver) = (
        geometry.SurfaceEdges.unpack(surface.edge_geom),
        surface.pos[surface.edge_index],
    )
    around = 0.3 * ((sender[:, :2] * receiver[:, :2]).sum(1) / 0.09).clamp(-1, 1).acos()
    assert_close(
        0.8 * edges.distance,
        torch.hypot(around, sender[:, 2] - receiver[:, 2]).clamp(max=0.8),
        atol=0.01,
        rtol=0,
    )


@pytest.mark.parametrize("name", meshes.awkward())
@pytest.mark.parametrize("radius", [None, 0.9])
def test_frames_are_finite_and_edges_go_both_ways(name, radius):
    mesh = meshes.awkward()[name]
    surface = MeshGauge(radius, depth=3, features=True)(mesh)
    assert surface.pos is mesh.pos
    assert all(value.isfinite().all() for _, value in surface)
    assert_close(surface.frame @ surface.frame.mT, torch.eye(2).expand(mesh.num_nodes, 2, 2))
    for k in range(3):
        assert surface.surface(k).is_undirected()
    assert surface.edge_geom[:, 3].any() == (name in ("Möbius strip", "Klein bottle"))


def test_winding_is_kept_or_repaired():
    mesh = meshes.sphere(2, 0.1)
    clean = MeshGauge()(mesh)
    assert ((torch.linalg.cross(*clean.frame.unbind(1)) * mesh.pos).sum(1) > 0).all()
    for share, sign in ((0.3, 1), (0.7, -1)):
        mixed = Data(
            pos=mesh.pos, face=torch.where(torch.rand(320) < share, mesh.face.flip(0), mesh.face)
        )
        assert_close(MeshGauge()(mixed).frame, clean.frame * torch.tensor([[1], [sign]]))


def test_a_concave_quad_is_cut_along_its_inner_diagonal():
    pos = torch.tensor([[2.0, 1, 0], [1, 1, 0], [1, 2, 0], [0, 0, 0]])
    edges = MeshGauge()(Data(pos=pos, face=torch.arange(4)[:, None])).edge_index.T.tolist()
    assert [1, 3] in edges
    assert [0, 2] not in edges


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_map_coordinates_give_what_the_origin_gives(dtype):
    torch.set_default_dtype(torch.float32)
    near = meshes.sphere(2, 0.1)
    far = Data(pos=near.pos + torch.tensor([5e5, 5.4e6, 10]), face=near.face)
    model = MeshUNet("1x0+1x1", widths=(2, 2)).to(dtype).eval()
    surface = model.prepare(far)
    assert surface.pos.dtype == surface.pos_1.dtype == torch.float64
    assert surface.x.dtype == surface.edge_geom.dtype == surface.frame.dtype == dtype
    assert_close(model(surface), model(model.prepare(near)), atol=1e-5, rtol=0)


def test_float64_positions_suit_float32_layers():
    torch.set_default_dtype(torch.float32)
    mesh = MeshGauge(depth=2, features=True)(meshes.sphere(1, 0.1))
    assert mesh.edge_geom.dtype == torch.float64
    x = nn.MeshConv(geometry.MESH_FEATURES, "1x1")(mesh.x, *mesh.within(0))
    x = nn.GaugeUnpool("1x1", "SO2")(nn.GaugePool("1x1", "SO2")(x, *mesh.down(0)), *mesh.up(0))
    assert geometry.vectors_to_3d(x, mesh).dtype == torch.float32


def test_around_a_mobius_strip_a_frame_comes_back_mirrored():
    loop = [*range(14, 28), *range(28, 42)][:15]
    moved = geometry.parallel_transport(
        torch.eye(2), "vector", MeshGauge()(meshes.mobius()), [*loop, 14]
    )
    assert torch.linalg.det(moved) == pytest.approx(-1)


def test_batches_keep_each_meshs_scale_and_dtype():
    parts = [meshes.sphere(1), meshes.sphere(2)]
    parts[0].pos, parts[1].pos = parts[0].pos.float(), 7 * parts[1].pos.float()
    batch = MeshGauge(depth=2)(Batch.from_data_list(parts))
    assert_close(batch[1].to_dict(), MeshGauge(depth=2)(parts[1]).to_dict())
    assert batch.edge_geom.dtype == batch.frame.dtype == torch.float32


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"face": torch.tensor([[0, 0], [1, 1], [2, 12]])}, "Face 1 has the index 12"),
        ({"face": torch.tensor([[0], [1], [-1]])}, "index -1"),
        ({"pos": torch.full((12, 3), torch.nan)}, "Vertex 0 is NaN"),
        ({"face": torch.zeros(20, 3).long()}, "'face' of shape"),
    ],
)
def test_bad_meshes_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        MeshGauge()(meshes.sphere(0).update(change))
