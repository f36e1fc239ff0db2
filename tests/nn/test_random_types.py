"""The kernels against ``message()`` on seeded random field types and graphs."""

import random

import pytest
import torch
from layer_cases import assert_same, bumpy_mesh, derivatives

from pyg_gauge import geometry, nn

SURFACES = {
    "C6": (lambda: geometry.icosphere(1), ["scalar", "vector", "regular", "2", "3"]),
    "C4": (lambda: geometry.grid((4, 5), "C4", "plane"), ["scalar", "vector", "regular", "2"]),
    "D4": (lambda: geometry.grid((4, 5), "D4", "klein"), ["scalar", "vector", "regular", "2"]),
    "SO2": (lambda: bumpy_mesh(1), ["0", "1", "2", "3"]),
    "O2": (lambda: bumpy_mesh(1), ["0", "0o", "1", "2"]),
}


def draw_type(rng, names, always):
    runs = [always, *rng.choices(names, k=rng.randint(0, 2))]
    return "+".join(
        f"{rng.choice([1, 2, 5, 9, 17])}x{name}" for name in rng.sample(runs, len(runs))
    )


def compare_paths(layer, nodes, *graph):
    shape = torch.randint(1, 3, (int(torch.randint(2, ())),)).tolist()
    arguments = torch.randn(*shape, nodes, layer.in_fields.dim, requires_grad=True), *graph
    fused = derivatives(layer, arguments, 1)
    layer.path = "message"
    assert fused[0].any()
    assert_same(fused, derivatives(layer, arguments, 1), 1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_in_space(seed, float64):
    rng, names = random.Random(seed), ["0e", "1o", "1e", "2e", "2o"]
    torch.manual_seed(seed)
    types = draw_type(rng, names, "1o"), draw_type(rng, names, "0e")
    layer = nn.TensorProductConv(
        *types, rng.randint(2, 3), cutoff=5.0, aggr=rng.choice(["sum", "mean"])
    )
    nodes, edges = rng.randint(2, 30), rng.randint(5, 200)
    vectors = (2 * torch.randn(edges, 3)).requires_grad_()
    compare_paths(layer, nodes, torch.randint(nodes, (2, edges)), vectors)


@pytest.mark.parametrize("group", SURFACES)
def test_on_surfaces(group, float64):
    rng, (make, names) = random.Random(group), SURFACES[group]
    convolution = nn.MeshConv if "O" in group else nn.GaugeConv
    layer = convolution(draw_type(rng, names, "1"), draw_type(rng, names, "0"), group)
    surface = make()
    edges = torch.randint(surface.num_edges, (surface.num_edges,))  # some twice, and some never
    compare_paths(layer, surface.num_nodes, surface.edge_index[:, edges], surface.edge_geom[edges])
