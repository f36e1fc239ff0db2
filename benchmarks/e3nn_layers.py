"""The peers: our layers as a user writes them in e3nn."""

from functools import partial

import torch
from e3nn import o3
from e3nn.math import soft_one_hot_linspace
from e3nn.nn import FullyConnectedNet


def channelwise_product(irreps_in, lmax, irreps_out=None):
    """NequIP's product: one 'uvu' instruction for each path into a wanted irrep."""
    irreps_in, harmonics = o3.Irreps(irreps_in), o3.Irreps.spherical_harmonics(lmax)
    wanted = o3.Irreps(irreps_out or irreps_in)
    paths = [
        (i, j, count, irrep)
        for i, (count, first) in enumerate(irreps_in)
        for j, (_, second) in enumerate(harmonics)
        for irrep in first * second
        if irrep in wanted
    ]
    middle, place, _ = o3.Irreps([path[2:] for path in paths]).sort()
    instructions = [(i, j, place[n], "uvu", True) for n, (i, j, _, _) in enumerate(paths)]
    return o3.TensorProduct(
        irreps_in, harmonics, middle, instructions, shared_weights=False, internal_weights=False
    )


def gather_product_scatter(tp, x, edge_index, harmonics, weight):
    messages = tp(x.index_select(0, edge_index[0]), harmonics, weight)
    return messages.new_zeros(len(x), messages.size(1)).index_add_(0, edge_index[1], messages)


class E3nnConv(torch.nn.Module):
    """The paths, radial width and channel mixing of TensorProductConv."""

    def __init__(self, irreps_in, irreps_out, lmax, cutoff=5.0, product=None):
        super().__init__()
        self.cutoff = cutoff
        self.tp = channelwise_product(irreps_in, lmax, irreps_out)
        self.product = product or partial(gather_product_scatter, self.tp)
        self.radial = FullyConnectedNet([16, 64, self.tp.weight_numel], torch.nn.functional.silu)
        self.linear = o3.Linear(self.tp.irreps_out.simplify(), irreps_out)

    def edge_basis(self, vectors):
        harmonics = o3.spherical_harmonics(self.tp.irreps_in2, vectors, True, "component")
        lengths = vectors.norm(dim=1)
        return harmonics, soft_one_hot_linspace(lengths, 0, self.cutoff, 16, "cosine", True)

    def forward(self, x, edge_index, edges):
        harmonics, features = self.edge_basis(edges) if isinstance(edges, torch.Tensor) else edges
        return self.linear(self.product(x, edge_index, harmonics, self.radial(features))) / 4


class E3nnFieldProduct(torch.nn.Module):
    def __init__(self, irreps):
        super().__init__()
        self.dot = o3.ElementwiseTensorProduct(irreps, irreps, ["0e"])
        self.scale = o3.ElementwiseTensorProduct(irreps, f"{irreps.num_irreps}x0e")


def in_e3nn(model):
    """A MoleculeNet with each of our layers replaced by e3nn's."""
    for layer in model.layers:
        conv, irreps = layer.conv, layer.conv.irreps_out
        layer.conv = E3nnConv(conv.irreps_in, irreps, conv.lmax, conv.cutoff)
        layer.values, layer.product = o3.Linear(irreps, irreps), E3nnFieldProduct(irreps)
    return model
