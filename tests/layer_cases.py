"""Every layer with arguments for it, for the tests that all of them must pass."""

import torch
from e3nn import o3

from pyg_gauge import geometry, nn

IRREPS = "5x0e+3x1o+2x2e"
FIELDS = "3xregular+1xvector+2xscalar"
GRID = geometry.panorama_coordinates(6, 12)


def cloud(size):
    nodes, edges = 6 + size, 14 + 3 * size
    return torch.randn(nodes, 24), torch.randint(nodes, (2, edges)), torch.randn(edges, 3)


def tensor_product_conv(size):
    x, edge_index, vectors = cloud(size)
    return nn.TensorProductConv(IRREPS, "4x0e+2x1o", edge_dim=2), (
        x,
        edge_index,
        vectors,
        torch.randn(len(vectors), 2),
    )


def with_elements(size):
    x, edge_index, vectors = cloud(size)
    conv = nn.TensorProductConv("8x1o", "4x0e", lmax=1, elements=3)
    return conv, (x, edge_index, vectors, None, None, None, torch.randint(3, (len(x),)))


def fused_tensor_product(size):
    instructions = [(0, 1, 0, "uvu", True), (1, 1, 1, "uvu", True), (1, 0, 1, "uvu", True)]
    tp = o3.TensorProduct("9x0e+5x1o", "0e+1e", "9x1e+5x1o", instructions, shared_weights=False)
    x, edge_index, vectors = cloud(size)
    arguments = x, edge_index, torch.randn(len(vectors), 4), torch.randn(len(vectors), 19)
    return nn.FusedTensorProduct(tp), arguments


def on_surface(layer, surface, *batch):
    x = torch.randn(*batch, surface.num_nodes, layer.in_fields.dim)
    return layer, (x, surface.edge_index, surface.edge_geom)


def weighted(layer, arguments):
    return layer, (*arguments, None, None, torch.randn(arguments[1].size(1)))


def bumpy_mesh(size):
    sphere = geometry.icosphere(size)
    return geometry.mesh_gauge(sphere.pos * (1 + torch.rand(sphere.num_nodes, 1) / 9), sphere.face)


def between_levels(layer, size, direction):
    graph = getattr(geometry.icosphere_hierarchy(1 + size, 2), direction)(0)
    return layer, (torch.randn(graph.size[0], 22), *graph)


def on_nodes(layer, size, width=22):
    return layer, (torch.randn(9 + 2 * size, width),)


def on_images(layer, size):
    return layer, (torch.randn(5 + 2 * size, 3, 4, 6),)


CONVOLUTIONS = {
    "TensorProductConv": tensor_product_conv,
    "FusedTensorProduct": fused_tensor_product,
    "IcoConv": lambda size: on_surface(
        nn.IcoConv(FIELDS, "2xregular"), geometry.icosphere(1 + size), 2
    ),
    "IcoConv, stride": lambda size: between_levels(
        nn.IcoConv(FIELDS, "1xvector+1xscalar"), size, "down"
    ),
    "GaugeConv": lambda size: weighted(
        *on_surface(
            nn.GaugeConv("2xvector+1xscalar", "3xregular", "D4"),
            geometry.grid((2, 5 + size), "D4", "mobius"),
        )
    ),
    "MeshConv": lambda size: on_surface(
        nn.MeshConv("2x0+3x1+1x2", "3x0+2x1", "O2"), bumpy_mesh(size)
    ),
    "EquivariantAttention": lambda size: weighted(
        nn.EquivariantAttention("8x1o", "3x0e", heads=2, lmax=1), cloud(size)
    ),
    "EquivariantAttention, surface": lambda size: on_surface(
        nn.EquivariantAttention("3x1", "2x0", "O2", heads=1, lmax=1), bumpy_mesh(size)
    ),
    "GaugePool": lambda size: between_levels(nn.GaugePool(FIELDS), size, "down"),
    "GaugeUnpool": lambda size: between_levels(nn.GaugeUnpool(FIELDS), size, "up"),
    "GaugePool, max": lambda size: between_levels(
        nn.GaugePool("3xregular+4xscalar", aggr="max"), size, "down"
    ),
    "PermutationConv, max": lambda size: (nn.PermutationConv(24, 5, "max"), cloud(size)[:2]),
    "PermutationConv, edges": lambda size: (nn.PermutationConv(24, 5, "mean", 3), cloud(size)),
    "PermutationConv": lambda size: (nn.PermutationConv(24, 5, "mean"), cloud(size)[:2]),
}
# Convolutions that take a value for each node beside the features.
WITH_SPECIES = {"TensorProductConv, elements": with_elements}
NODE_LAYERS = {
    "Linear": lambda size: on_nodes(nn.Linear(FIELDS, "35xregular", "C6"), size),
    "ElementLinear": lambda size: (
        nn.ElementLinear(IRREPS, "4x0e+2x1o", 3),
        (torch.randn(9 + 2 * size, 24), torch.randint(3, (9 + 2 * size,))),
    ),
    "Gate": lambda size: on_nodes(nn.Gate(IRREPS), size, 34),
    "LayerNorm": lambda size: on_nodes(nn.LayerNorm(IRREPS), size, 24),
    "BatchNorm": lambda size: on_nodes(nn.BatchNorm(FIELDS, "C6"), size),
    "Activation": lambda size: on_nodes(nn.Activation(FIELDS, "C6"), size),
    "FourierActivation": lambda size: on_nodes(
        nn.FourierActivation("3x0+3x1+3x2", "SO2", "silu"), size, 15
    ),
    "Dropout": lambda size: on_nodes(nn.Dropout(FIELDS, "C6", p=1e-12), size),
    "OrientationPool": lambda size: on_nodes(nn.OrientationPool(FIELDS, "C6"), size),
    "GlobalPool": lambda size: on_nodes(nn.GlobalPool(FIELDS, "C6"), size),
    "SetConv": lambda size: on_nodes(nn.SetConv(22, 3), size),
    "ScalarReadout": lambda size: on_nodes(nn.ScalarReadout(IRREPS), size, 24),
    "VectorReadout": lambda size: on_nodes(nn.VectorReadout(IRREPS), size, 24),
    "PseudoscalarReadout": lambda size: on_nodes(nn.PseudoscalarReadout(IRREPS, 2), size, 24),
    "FieldCoupling": lambda size: (
        nn.FieldCoupling("2x0e+3x1o+3x2e"),
        tuple(torch.randn(9 + 2 * size, width) for width in (26, 26, 12)),
    ),
    "SymmetricContraction": lambda size: (
        nn.SymmetricContraction("3x0e+3x1o", "3x0e+3x1o", 3, num_species=2),
        (torch.randn(9 + 2 * size, 12), torch.randint(2, (9 + 2 * size,))),
    ),
    "LatLonToSphere": lambda size: (
        nn.LatLonToSphere(1, *GRID, "scalar+vector"),
        (torch.randn(5 + 2 * size, 3, 6, 12),),
    ),
    "SphereToLatLon": lambda size: (
        nn.SphereToLatLon(1, *GRID, "scalar+vector"),
        (torch.randn(5 + 2 * size, 42, 3),),
    ),
    "ImageConv": lambda size: on_images(nn.ImageConv("scalar+vector", "vector", "C4", 4, 2), size),
    "ImagePool": lambda size: on_images(nn.ImagePool("scalar+vector", "C4"), size),
    "Pixelwise": lambda size: on_images(nn.Pixelwise(nn.LayerNorm("scalar+vector", "C4")), size),
    "TensorReadout": lambda size: on_nodes(nn.TensorReadout(IRREPS), size, 24),
}
LAYERS = CONVOLUTIONS | WITH_SPECIES | NODE_LAYERS


def build(name, device="cpu", dtype=torch.float32, size=0):
    """The same layer and arguments for one name and size, whatever the device and dtype."""
    torch.manual_seed(0)
    layer, arguments = LAYERS[name](size)

    def place(value):
        if not isinstance(value, torch.Tensor):
            return value
        if not value.is_floating_point():
            return value.to(device)
        is_surface_geometry = value.size(-1) == len(geometry.SurfaceEdges._fields)
        return value.to(device, dtype).requires_grad_(not is_surface_geometry)

    return layer.to(device, dtype), [place(argument) for argument in arguments]


def derivatives(layer, arguments, order=2, owner=None):
    """The output, then gradients of gradients up to ``order``, by the inputs and the weights.

    If ``layer`` is a plain function, the weights are those of its ``owner``.
    """
    weights = (layer if owner is None else owner).parameters()
    leaves = [a for a in (*arguments, *weights) if getattr(a, "requires_grad", False)]
    results = latest = [layer(*arguments)]
    for done in range(1, order + 1):
        loss = sum(result.tanh().square().sum() for result in latest)
        latest = torch.autograd.grad(
            loss, leaves, create_graph=done < order, materialize_grads=True
        )
        results = [*results, *latest]
    return results


def assert_same(found, expected, tolerance):
    for a, b in zip(found, expected, strict=True):
        a, b = a.detach().cpu().double(), b.detach().cpu().double()
        torch.testing.assert_close(a, b, rtol=0, atol=tolerance * max(float(b.abs().max()), 1))
