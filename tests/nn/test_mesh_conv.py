import meshes
import pytest
import torch
from e3nn import o3
from layer_cases import assert_same, derivatives
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_gauge import geometry, nn
from pyg_gauge.models import MeshClassifier, MeshUNet, load_model, save_model
from pyg_gauge.testing import assert_equivariant, assert_gauge_equivariant
from pyg_gauge.transforms import MeshGauge

pytestmark = pytest.mark.usefixtures("float64")

TYPES = {"SO2": ("2x0+3x1+1x2", "2x0+1x1+17x3"), "O2": ("2x0+1x0o+2x1+1x2o", "1x0o+2x1o+2x2+1x0")}


def run(conv, x, surface):
    return conv(x, surface.edge_index, surface.edge_geom)


@pytest.mark.parametrize("name", meshes.awkward())
@pytest.mark.parametrize("radius", [None, 0.9])
@pytest.mark.parametrize("group", TYPES)
def test_gauges_rigid_motion_and_renumbering(name, radius, group):
    mesh, transform = meshes.awkward()[name], MeshGauge(radius)
    conv = nn.MeshConv(*TYPES[group], group)
    x = torch.randn(mesh.num_nodes, conv.in_fields.dim)
    if group == "SO2" and name in ("Möbius strip", "Klein bottle"):
        with pytest.raises(ValueError, match="group='O2'"):
            run(conv, x, transform(mesh))
        return
    assert assert_gauge_equivariant(conv, x, transform(mesh)) < 1e-10

    conv = nn.MeshConv("scalar+vector", "scalar+vector", group)

    def in_3d(mesh):
        surface = transform(Data(pos=mesh.pos, face=mesh.face))
        out = run(
            conv,
            torch.cat([mesh.x[:, :1], geometry.vectors_from_3d(mesh.x[:, 1:], surface)], 1),
            surface,
        )
        return torch.cat([out[:, :1], geometry.vectors_to_3d(out[:, 1:], surface)], dim=1)

    mesh.x, order = torch.randn(mesh.num_nodes, 4), torch.randperm(mesh.num_nodes)
    assert_equivariant(
        in_3d, mesh, inputs=[{"x": "0e+1o"}], output="0e+1o", reflections=group == "O2"
    )
    renumbered = Data(x=mesh.x[order], pos=mesh.pos[order], face=order.argsort()[mesh.face])
    assert_same([in_3d(renumbered)], [in_3d(mesh)[order]], 1e-10)


@pytest.mark.parametrize("group", TYPES)
def test_kernel_equals_message(group):
    surface = MeshGauge()(meshes.awkward()["Klein bottle" if group == "O2" else "no area"])
    conv = nn.MeshConv(*TYPES[group], group, radial=3, edge_dim=1)
    x = torch.randn(2, surface.num_nodes, conv.in_fields.dim, requires_grad=True)
    arguments = (
        x,
        surface.edge_index,
        surface.edge_geom,
        torch.randn(surface.num_edges, requires_grad=True),
    )
    found = derivatives(conv, arguments)
    conv.path = "message"
    assert_same(found, derivatives(conv, arguments), 1e-10)


@pytest.mark.parametrize(("group", "expected"), [("SO2", 2 * 25 + 5), ("O2", 2 * 13 + 3)])
def test_weights_span_the_whole_kernel_space(group, expected):
    """Each radial function has a free 5 x 5 matrix; under O(2), one that commutes with a mirror."""
    surface, x = MeshGauge()(meshes.sphere(1, 0.1)), torch.randn(42, 5)
    conv, outputs = nn.MeshConv("0+1+2", "0+1+2", group, bias=False), []
    for basis_vector in torch.eye(conv.weight.numel()):
        conv.weight.data = basis_vector
        outputs.append(run(conv, x, surface).flatten())
    assert torch.linalg.matrix_rank(torch.stack(outputs)) == len(outputs) == expected


def test_scalar_to_vector_is_a_gradient():
    surface = MeshGauge(0.3)(meshes.sphere(4))
    conv = nn.MeshConv("scalar", "vector", "O2", radial=1)
    found = run(conv, surface.pos[:, :1], surface) / conv.weight
    # Half the mean distance, under the window (1 - s²)².
    expected = 0.3 * 8 / 35 * geometry.vectors_from_3d(torch.tensor([1.0, 0, 0]), surface)
    assert (found - expected).norm() / expected.norm() < 0.05


def test_converges_as_the_mesh_is_refined():
    conv, coarse, outputs = nn.MeshConv("scalar+vector", "scalar+vector"), meshes.sphere(1).pos, []
    for level in (2, 3, 4, 5):
        surface = MeshGauge(0.35)(meshes.sphere(level))
        wind = geometry.vectors_from_3d(torch.sin(2 * surface.pos.roll(1, 1)), surface)
        out = run(conv, torch.cat([surface.pos[:, :1], wind], dim=1), surface)
        out = torch.cat([out[:, :1], geometry.vectors_to_3d(out[:, 1:], surface)], dim=1)
        outputs.append(out[torch.cdist(coarse, surface.pos).argmin(1)])
    errors = [(out - outputs[-1]).norm() for out in outputs[:-1]]
    assert errors[2] < errors[1] / 2.5 < errors[0] / 2.5**2


MODELS = [
    lambda: MeshClassifier(4, widths=(2, 2, 3), strides=(1, 2, 2)),
    lambda: MeshUNet("2x0+1x1", widths=(2, 2, 2)),
]


@pytest.mark.parametrize("name", meshes.awkward())
@pytest.mark.parametrize("build", MODELS)
def test_whole_models(name, build):
    model, mesh = build().eval(), meshes.awkward()[name]
    prepared = model.prepare(mesh)
    assert assert_gauge_equivariant(model, prepared.x, prepared) < 1e-10
    moved = Data(pos=3 * mesh.pos @ -o3.rand_matrix() + torch.randn(3), face=mesh.face)
    assert_same([model(model.prepare(moved))[:, :2]], [model(prepared)[:, :2]], 1e-10)


@pytest.mark.parametrize("build", MODELS)
def test_a_batch_equals_its_meshes_and_survives_saving(build, tmp_path):
    model = build().eval()
    strip = meshes.mobius()
    strip.face = torch.cat([strip.face[:3], strip.face[[0, 2, 3]]], dim=1)
    triangle = Data(pos=torch.randn(3, 3), face=torch.tensor([[0], [1], [2]]))
    parts = [model.prepare(mesh) for mesh in (meshes.sphere(2, 0.1), triangle, strip)]
    save_model(model, tmp_path)
    assert_close(
        load_model(tmp_path)(Batch.from_data_list(parts)), torch.cat([model(p) for p in parts])
    )
