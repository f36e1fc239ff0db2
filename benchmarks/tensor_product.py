"""FusedTensorProduct and TensorProductConv beside e3nn, on real QM9 batches of 32."""

import argparse
import itertools
from functools import partial

import torch
from e3nn import o3
from e3nn_layers import E3nnConv, channelwise_product, gather_product_scatter
from measure import (
    describe_machine,
    milliseconds,
    peak_megabytes,
    print_header,
    print_row,
    training_step,
)
from torch_geometric.data import Batch

from pyg_gauge import nn
from pyg_gauge.datasets import QM9
from pyg_gauge.transforms import RadiusGraph

L1, L2 = "64x0e+64x1o", "64x0e+64x1o+64x2e"
PRODUCTS = [
    ("64 channels, l ≤ 1", L1, 1, {}),
    ("64 channels, l ≤ 2", L2, 2, {}),
    ("128 channels, l ≤ 2, harmonics to l = 3", "128x0e+128x1o+128x2e", 3, {}),
    ("128 channels, l ≤ 3", "128x0e+128x1o+128x2e+128x3o", 3, {}),
    ("64 channels, l ≤ 2, gradient of the harmonics too", L2, 2, {"harmonics_grad": True}),
    ("64 channels, l ≤ 2, second derivatives", L2, 2, {"second": True}),
    ("64 channels, l ≤ 2, shuffled edges", L2, 2, {"shuffle": True}),
    ("Mixed widths 100, 50, 21", "100x0e+50x1o+21x2e", 2, {}),
    ("32 channels, l ≤ 2, both parities", "32x0e+32x0o+32x1e+32x1o+32x2e+32x2o", 2, {}),
]


def molecules(dataset, count, seed=0):
    chosen = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(seed))[:count]
    return RadiusGraph(5.0)(Batch.from_data_list(list(dataset[chosen])))


def product_step(function, tp, graph, harmonics_grad=False, second=False, shuffle=False):
    order = torch.randperm(graph.num_edges) if shuffle else slice(None)
    edge_index = graph.edge_index[:, order]
    harmonics = o3.spherical_harmonics(tp.irreps_in2, graph.edge_geom[order], True, "component")
    x = torch.randn(graph.num_nodes, tp.irreps_in1.dim, requires_grad=True)
    weight = torch.randn(graph.num_edges, tp.weight_numel, requires_grad=True)
    leaves = [x, weight, harmonics.requires_grad_()] if harmonics_grad or second else [x, weight]

    def call():
        # A new tensor each time, as in training: no sorted order is left from the last step.
        return function(x, edge_index.clone(), harmonics, weight)

    def force():
        return torch.autograd.grad(call().square().sum(), harmonics, create_graph=True)[0]

    return training_step(force if second else call, *leaves)


def conv_step(conv, irreps, graph):
    x = torch.randn(graph.num_nodes, o3.Irreps(irreps).dim, requires_grad=True)
    return training_step(
        lambda: conv(x, graph.edge_index.clone(), graph.edge_geom.clone()), x, *conv.parameters()
    )


def in_turn(steps):
    cycle = itertools.cycle(steps)
    return lambda: next(cycle)()


def compare_products(graphs):
    print_header("`FusedTensorProduct`", "e3nn, ms", "Ours, ms", "Ratio")
    for title, irreps, lmax, options in PRODUCTS:
        tp = channelwise_product(irreps, lmax)
        functions = partial(gather_product_scatter, tp), nn.FusedTensorProduct(tp)
        steps = [in_turn([product_step(f, tp, g, **options) for g in graphs]) for f in functions]
        peer, ours = milliseconds(*steps)
        print_row(title, peer, ours, peer / ours)


def compare_convolutions(graphs):
    print_header("`TensorProductConv`", "e3nn, ms", "Ours, ms", "Ratio", "e3nn, MB", "Ours, MB")
    for irreps, lmax in [(L1, 1), ("32x0e+32x1o+32x2e", 2), (L2, 2)]:
        layers = E3nnConv(irreps, irreps, lmax), nn.TensorProductConv(irreps, irreps, lmax)
        steps = [[conv_step(conv, irreps, graph) for graph in graphs] for conv in layers]
        peer, ours = milliseconds(*map(in_turn, steps), seconds=3, rounds=9)
        print_row(irreps, peer, ours, peer / ours, *(peak_megabytes(each[0]) for each in steps))


def scale_up(dataset):
    print_header("Edges", "ms", "µs an edge", "MB", "kB an edge")
    conv = nn.TensorProductConv(L2, L2)
    for count in (36, 360, 3600):
        graph = molecules(dataset, count)
        step, edges = conv_step(conv, L2, graph), graph.num_edges
        (time,), memory = milliseconds(step), peak_megabytes(step)
        print_row(f"{edges:,}", time, 1000 * time / edges, memory, 1000 * memory / edges)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="datasets/qm9")
    dataset = QM9(parser.parse_args().root)
    graphs = [molecules(dataset, 32, seed) for seed in range(3)]
    print(describe_machine(), "; edges:", [graph.num_edges for graph in graphs])
    compare_products(graphs)
    compare_convolutions(graphs)
    scale_up(dataset)
