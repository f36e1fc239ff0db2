"""EquivariantAttention beside the same layer in e3nn, on real QM9 batches of 32."""

import argparse

import torch
from e3nn_layers import E3nnAttention
from measure import describe_machine, milliseconds, peak_megabytes, print_header, print_row
from tensor_product import conv_step, in_turn, molecules

from pyg_gauge import nn
from pyg_gauge.datasets import QM9

LAYERS = [
    ("64x0e+64x1o+64x2e", 2, 4),
    ("32x0e+32x1o+32x2e", 2, 4),
    ("48x0e+16x1o+16x2e", 2, 4),
    ("64x0e+64x1o", 1, 4),
    ("128x0e+64x1o+32x2e", 2, 8),
]


def largest_difference(peer, ours, graph):
    """In the output and in its gradient by the features, as a share of the largest entry."""
    x = torch.randn(graph.num_nodes, ours.in_fields.dim, requires_grad=True)
    results = []
    for layer in (peer, ours):
        out = layer(x, graph.edge_index, graph.edge_geom)
        results.append((out.detach(), *torch.autograd.grad(out.square().sum(), x)))
    return max(float((a - b).abs().max() / a.abs().max()) for a, b in zip(*results, strict=True))


def compare(irreps, lmax, heads, graphs, seconds):
    ours = nn.EquivariantAttention(irreps, irreps, heads=heads, lmax=lmax)
    layers = E3nnAttention(ours), ours
    difference = largest_difference(*layers, graphs[0])
    if not difference < 1e-4:
        raise SystemExit(f"The two layers differ by {difference:.2g} for {irreps}")
    steps = [[conv_step(layer, irreps, graph) for graph in graphs] for layer in layers]
    times = milliseconds(*map(in_turn, steps), seconds=seconds, rounds=9)
    memory = [peak_megabytes(each[0]) for each in steps]
    ratios = times[0] / times[1], memory[0] / memory[1]
    print_row(irreps, heads, *times, ratios[0], *memory, ratios[1], f"{difference:.0e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="datasets/qm9")
    parser.add_argument("--seconds", type=float, default=3, help="to time each layer for")
    parser.add_argument("--rows", type=int, nargs="+", default=range(len(LAYERS)), help="from 0")
    options = parser.parse_args()
    torch.manual_seed(0)
    dataset = QM9(options.root)
    graphs = [molecules(dataset, 32, seed) for seed in range(3)]
    print(describe_machine(), "; edges:", [graph.num_edges for graph in graphs])
    costs = "e3nn, ms", "Ours, ms", "Ratio", "e3nn, MB", "Ours, MB", "Ratio"
    print_header("Fields", "Heads", *costs, "Difference")
    for row in options.rows:
        compare(*LAYERS[row], graphs, options.seconds)
