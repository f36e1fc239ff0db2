"""Each layer, forward and backward."""

import copy
import itertools
from functools import partial

import torch
import torch_geometric.nn as pyg
from e3nn import nn as e3nn_nn
from e3nn import o3
from e3nn_layers import E3nnConv, E3nnFieldProduct, channelwise_product
from measure import training_step
from torch_geometric.utils import scatter

from pyg_gauge import geometry, nn


def step(function, x, *rest, parameters=()):
    x = x.detach().requires_grad_()
    own = function.parameters() if isinstance(function, torch.nn.Module) else parameters
    return training_step(partial(function, x, *rest), x, *own)


def case(layer, title, peer, *arguments, variant="", parameters=()):
    def make_steps():
        return step(peer, *arguments, parameters=parameters), step(layer, *arguments)

    return f"`{type(layer).__name__}`{variant}", title, make_steps


def beside_message(layer, *arguments, variant=""):
    peer = copy.deepcopy(layer)
    peer.path = "message"
    return case(layer, "`message()`", peer, *arguments, variant=variant)


def convolutions(setting):
    width, hidden, atoms = setting.channels, setting.irreps, setting.graph()
    x, product = torch.randn(atoms.num_nodes, hidden.dim), channelwise_product(hidden, 2)
    yield beside_message(nn.TensorProductConv(hidden, hidden), x, atoms.edge_index, atoms.edge_geom)
    on_edges = [torch.randn(atoms.num_edges, each) for each in (9, product.weight_numel)]
    yield beside_message(nn.FusedTensorProduct(product), x, atoms.edge_index, *on_edges)

    regular, spheres = f"{width}xregular", geometry.icosphere_hierarchy(setting.level, 2)
    fine, coarse = (torch.randn(spheres.count(k), 6 * width) for k in range(2))
    yield beside_message(nn.IcoConv(regular, regular), fine, *spheres.within(0))
    yield beside_message(nn.GaugePool(regular), fine, *spheres.down(0))
    yield beside_message(nn.GaugePool(regular, aggr="max"), fine, *spheres.down(0), variant=", max")
    yield beside_message(nn.GaugeUnpool(regular), coarse, *spheres.up(0))
    mesh, fields = geometry.mesh_gauge(spheres.pos, spheres.face), f"{width}x0+{width}x1"
    x = torch.randn(mesh.num_nodes, 3 * width)
    yield beside_message(nn.MeshConv(fields, fields), x, mesh.edge_index, mesh.edge_geom)
    grid = geometry.grid((setting.side, setting.side), "C4")
    x = torch.randn(grid.num_nodes, 4 * width)
    yield beside_message(nn.GaugeConv(regular, regular, "C4"), x, grid.edge_index, grid.edge_geom)

    graph = torch.randn(atoms.num_nodes, width), atoms.edge_index
    for aggr in ("sum", "max"):
        layer, peer = (kind(width, width, aggr) for kind in (nn.PermutationConv, pyg.GraphConv))
        yield case(layer, "`GraphConv`", peer, *graph, variant=f", {aggr}")
    layer = nn.PermutationConv(width, width, edge_dim=3)
    peer = pyg.GINEConv(torch.nn.Linear(width, width), edge_dim=3)
    yield case(layer, "`GINEConv`", peer, *graph, atoms.edge_geom, variant=", edge features")


def on_nodes(setting):
    hidden, nodes = setting.irreps, setting.molecules().num_nodes
    x, gates = torch.randn(nodes, hidden.dim), f"{hidden.num_irreps}x0e"
    yield case(nn.Linear(hidden, hidden), "e3nn", o3.Linear(hidden, hidden, biases=True), x)
    yield case(nn.BatchNorm(hidden), "e3nn", e3nn_nn.BatchNorm(hidden), x)
    yield case(nn.Dropout(hidden), "e3nn", e3nn_nn.Dropout(hidden, 0.5), x)
    activation = e3nn_nn.NormActivation(hidden, torch.sigmoid, bias=True)
    yield case(nn.Activation(hidden), "e3nn", activation, x)
    yield case(nn.OrientationPool(hidden), "e3nn", o3.Norm(hidden), x)
    gate = e3nn_nn.Gate("", [], gates, [torch.sigmoid], hidden)
    yield case(nn.Gate(hidden), "e3nn", gate, torch.randn(nodes, gate.irreps_in.dim))

    product, weight = E3nnFieldProduct(hidden), torch.ones(hidden.num_irreps, requires_grad=True)

    def layer_norm(x):
        return product.scale(x, (product.dot(x, x).mean(-1, True) + 1e-5).rsqrt() * weight)

    yield case(nn.LayerNorm(hidden), "e3nn", layer_norm, x, parameters=[weight])
    dots = (partial(step, each.dot, x, x) for each in (product, nn.FieldProduct(hidden)))
    yield "`FieldProduct`", "e3nn", lambda: [make() for make in dots]
    paths = [
        (a, b, c, "uuu", True)
        for a, b, c in itertools.product((1, 2), repeat=3)
        if hidden[c].ir in hidden[a].ir * hidden[b].ir
    ]
    coupling = o3.TensorProduct(hidden, hidden, hidden, paths, shared_weights=False)
    weights = torch.randn(nodes, coupling.weight_numel)
    yield case(nn.FieldCoupling(hidden), "e3nn", coupling, x, x, weights)


def others(setting):
    atoms, hidden, width = setting.graph(), setting.irreps, setting.channels
    x, batch = torch.randn(atoms.num_nodes, hidden.dim), atoms.batch
    for layer in (nn.ScalarReadout, nn.VectorReadout, nn.TensorReadout, nn.PseudoscalarReadout):
        yield readout(layer(hidden), hidden, x, batch)

    def basis_steps():
        ours, peer = nn.EdgeBasis(2, 5.0, 48), E3nnConv(hidden, hidden, 2).edge_basis
        return (
            step(lambda vectors: torch.cat(peer(vectors), dim=1), atoms.edge_geom),
            step(lambda vectors: torch.cat(ours(vectors)[:3:2], dim=1), atoms.edge_geom),
        )

    yield "`EdgeBasis`", "e3nn", basis_steps
    x, layer = torch.randn(atoms.num_nodes, width), nn.SetConv(width, width)

    def deep_set(x, batch):
        return layer.root(x) + layer.others(pyg.global_mean_pool(x, batch))[batch]

    yield case(layer, "Its formula in PyG", deep_set, x, batch, parameters=[*layer.parameters()])
    yield case(nn.GlobalPool(width), "`global_mean_pool`", pyg.global_mean_pool, x, batch)

    lat, lon = geometry.panorama_coordinates(3 * 2**setting.level, 6 * 2**setting.level)
    sphere = geometry.icosphere(setting.level)
    grid, field = torch.randn(width, len(lat), len(lon)), torch.randn(sphere.num_nodes, width)
    for kind, x in ((nn.LatLonToSphere, grid), (nn.SphereToLatLon, field)):
        layer = kind(sphere, lat, lon)
        yield case(layer, "A sparse product, blind to NaN", sparse_product(layer), x)


def readout(layer, hidden, x, batch):
    linear = o3.Linear(hidden, str(layer.linear.out_fields), biases=True)

    def peer(x, batch):
        if isinstance(layer, nn.PseudoscalarReadout):
            a, b, c = linear(x).split(3, dim=-1)
            return scatter((a * torch.linalg.cross(b, c)).sum(-1, True), batch)
        out = scatter(linear(x), batch)
        return out @ layer.to_cartesian.value if isinstance(layer, nn.TensorReadout) else out

    return case(
        layer,
        "e3nn and `scatter`",
        peer,
        x,
        batch,
        parameters=[p for p in linear.parameters() if p.numel()],
    )


def sparse_product(layer):
    entries = layer.index.flip(0), layer.weights.value[:, 0], (layer.targets, layer.sources)
    matrix = torch.sparse_coo_tensor(*entries, check_invariants=True).to_sparse_csr()
    if isinstance(layer, nn.LatLonToSphere):
        return lambda grid: matrix @ grid.flatten(1).T
    return lambda field: (matrix @ field).T
