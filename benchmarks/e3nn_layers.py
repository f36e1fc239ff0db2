"""The peers: our layers as a user writes them in e3nn."""

import copy
import math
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
        self.cutoff, self.elements = cutoff, None
        self.tp = channelwise_product(irreps_in, lmax, irreps_out)
        self.product = product or partial(gather_product_scatter, self.tp)
        self.radial = FullyConnectedNet([16, 64, self.tp.weight_numel], torch.nn.functional.silu)
        self.linear = o3.Linear(self.tp.irreps_out.simplify(), irreps_out)

    def edge_basis(self, vectors):
        harmonics = o3.spherical_harmonics(self.tp.irreps_in2, vectors, True, "component")
        lengths = vectors.norm(dim=1)
        return harmonics, soft_one_hot_linspace(lengths, 0, self.cutoff, 16, "cosine", True)

    def forward(self, x, edge_index, edges, species=None):
        harmonics, features = self.edge_basis(edges) if isinstance(edges, torch.Tensor) else edges
        return self.linear(self.product(x, edge_index, harmonics, self.radial(features))) / 4


def copy_linear(ours):
    """An e3nn Linear that computes what one of ours does."""
    has_bias = ours.bias is not None
    linear = o3.Linear(str(ours.in_fields), str(ours.out_fields), biases=has_bias)
    paths = [each for each in linear.instructions if each.i_in >= 0]
    scales = [torch.full(each.path_shape, each.path_weight).flatten() for each in paths]
    linear.weight.data = ours.weight.detach() / torch.cat(scales)
    if has_bias:
        linear.bias.data = ours.bias.weight.detach().clone()
    return linear


class E3nnHeadProduct(torch.nn.Module):
    """The keys or the values of an EquivariantAttention, with a copy of their weights."""

    def __init__(self, ours, targets, lmax):
        super().__init__()
        self.linear, self.radial = copy_linear(ours.linear), copy.deepcopy(ours.radial)
        inputs, harmonics = self.linear.irreps_out, o3.Irreps.spherical_harmonics(lmax)
        paths = [
            (i, j, count, target)
            for i, (count, first) in enumerate(inputs)
            for _, target in o3.Irreps(str(targets))
            for j, (_, second) in enumerate(harmonics)
            if target in first * second
        ]
        outputs = o3.Irreps([path[2:] for path in paths])
        instructions = [(i, j, n, "uvu", True) for n, (i, j, _, _) in enumerate(paths)]
        self.tp = o3.TensorProduct(
            inputs, harmonics, outputs, instructions, shared_weights=False, internal_weights=False
        )
        # Matrix products with these are the quickest way between heads and their columns.
        heads = torch.eye(ours.heads)
        self.weight_heads = heads.repeat(outputs.num_irreps // ours.heads, 1)
        dims = torch.tensor([2 * degree + 1 for degree in outputs.ls])
        self.output_heads = self.weight_heads.repeat_interleave(dims, dim=0)

    def forward(self, x, senders, harmonics, splines, attention=None):
        weights = splines @ self.radial()
        if attention is not None:  # the weights are a third as wide as the messages
            weights = weights * (attention @ self.weight_heads.T)
        return self.tp(self.linear(x).index_select(0, senders), harmonics, weights)


class E3nnAttention(torch.nn.Module):
    """An EquivariantAttention in 3D, with a copy of its weights.

    As in ours, every linear map runs on the nodes and the radial networks run on the knots.
    """

    def __init__(self, ours):
        super().__init__()
        self.cutoff, self.heads = ours.cutoff, ours.heads
        self.key = E3nnHeadProduct(ours.key, ours.in_fields, ours.lmax)
        self.value = E3nnHeadProduct(ours.value, ours.out_fields, ours.lmax)
        self.query, self.output = copy_linear(ours.query), copy_linear(ours.output)
        self.intervals = len(ours.key.radial()) - 3
        self.knots = torch.arange(-1.0, self.intervals + 2)
        self.envelope = torch.cos(0.5 * math.pi * self.knots / self.intervals) ** 2
        self.envelope[-3:] = 0

    def splines(self, lengths):
        """Every cubic B-spline at every edge."""
        apart = (lengths[:, None] * (self.intervals / self.cutoff) - self.knots).abs()
        return ((2 - apart).relu() ** 3 - 4 * (1 - apart).relu() ** 3) / 6

    def forward(self, x, edge_index, vectors):
        senders, receivers = edge_index
        harmonics = o3.spherical_harmonics(self.key.tp.irreps_in2, vectors, True, "component")
        splines = self.splines(vectors.norm(dim=1))
        keys = self.key(x, senders, harmonics, splines)
        logits = (self.query(x).index_select(0, receivers) * keys) @ self.key.output_heads
        logits = logits * (keys.size(1) / self.heads) ** -0.5
        zeros = logits.new_zeros(len(x), self.heads)
        shift = zeros.scatter_reduce(
            0, receivers[:, None].expand_as(logits), logits.detach(), "amax"
        )
        scores = (splines @ self.envelope)[:, None] * (logits - shift[receivers]).exp()
        totals = (-shift).exp().index_add(0, receivers, scores)
        messages = self.value(x, senders, harmonics, splines, scores / totals[receivers])
        sums = messages.new_zeros(len(x), messages.size(1)).index_add_(0, receivers, messages)
        return self.output(sums)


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
