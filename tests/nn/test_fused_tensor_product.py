import random

import pytest
import torch
from e3nn import o3
from torch.testing import assert_close

from pyg_gauge import nn

pytestmark = pytest.mark.usefixtures("float64")


def random_product(seed):
    rng = random.Random(seed)

    def irreps(counts):
        return o3.Irreps(
            [(rng.choice(counts), (rng.randint(0, 3), rng.choice([1, -1]))) for _ in "abc"]
        )

    first, second = irreps([0, 1, 5, 16, 19]), irreps([1, 1, 2])
    first += o3.Irreps("3x1o")
    out, instructions = [(2, o3.Irrep("0e"))], []
    for i, (count, a) in enumerate(first):
        for j, (_, b) in enumerate(second):
            run = count, rng.choice(list(a * b))
            out += [] if run in out[1:] else [run]
            weighted = not instructions or rng.random() < 0.8
            instructions.append((i, j, out.index(run, 1), "uvu", weighted, rng.uniform(0.5, 2)))
    shared = seed % 3 > 0
    return o3.TensorProduct(
        first,
        second,
        out,
        instructions,
        irrep_normalization=rng.choice(["component", "norm"]),
        path_normalization=rng.choice(["element", "path"]),
        shared_weights=shared,
        internal_weights=seed % 3 == 2,
    )


def compare_with_e3nn(tp):
    edge_index = torch.stack([torch.randint(9, (40,)), torch.randint(6, (40,))])
    leaves = [torch.randn(9, tp.irreps_in1.dim), torch.randn(40, tp.irreps_in2.dim)]
    if tp.weight_numel and not tp.internal_weights:
        leaves.append(torch.randn(*([] if tp.shared_weights else [40]), tp.weight_numel))
    x, harmonics, *weight = (leaf.requires_grad_() for leaf in leaves)
    layer = nn.FusedTensorProduct(tp)
    leaves += layer.parameters()

    def derivatives(out):
        first = torch.autograd.grad(out.sin().sum(), leaves, create_graph=True)
        return out, first, torch.autograd.grad(sum(g.square().sum() for g in first), leaves)

    messages = tp(x[edge_index[0]], harmonics, *weight)
    expected = torch.zeros(7, tp.irreps_out.dim).index_add(0, edge_index[1], messages)
    found = layer(x, edge_index, harmonics, *weight, size=(9, 7))
    assert_close(derivatives(found), derivatives(expected))
    return layer.active_path(x)


@pytest.mark.parametrize("seed", range(6))
def test_uvu_is_fused_and_equals_e3nn(seed):
    assert compare_with_e3nn(random_product(seed)) == "fused"


@pytest.mark.parametrize(
    "build",
    [
        lambda: o3.ElementwiseTensorProduct("3x1o", "3x1o"),
        lambda: o3.FullTensorProduct("2x1o", "2x1o"),
    ],
)
def test_other_modes_equal_e3nn(build):
    assert compare_with_e3nn(build()) == "message"
    with pytest.raises(ValueError, match="Only 'uvu'"):
        nn.FusedTensorProduct(build(), path="fused")


@pytest.mark.parametrize("shared", [False, True])
def test_uvw_is_fused_alone_and_beside_uvu(shared):
    types = "3x0e+2x1o", "2x0e+1o", "4x0e+3x1o+2x1o"
    options = {"shared_weights": shared, "internal_weights": False}
    mixed = [(0, 1, 1, "uvw", True), (1, 0, 2, "uvu", True), (1, 1, 0, "uvw", True)]
    for tp in (
        o3.FullyConnectedTensorProduct(*types, **options),
        o3.TensorProduct(*types, [*mixed, (1, 0, 2, "uvu", False)], **options),
    ):
        assert compare_with_e3nn(tp) == "fused"


@pytest.mark.parametrize("change", ["load", "load the product", "edit"])
def test_the_coefficients_are_the_modules_own(change):
    """e3nn 0.4 saves this table with the other sign."""
    tp = o3.TensorProduct("2x1o", "2e", "2x1o", [(0, 0, 0, "uvu", True)])
    layer = nn.FusedTensorProduct(tp)
    arguments = torch.randn(4, 6), torch.randint(4, (2, 9)), torch.randn(9, 5)
    before = layer(*arguments)
    owner = layer if change == "load" else tp
    tables = {key: value for key, value in owner.state_dict().items() if "_w3j_" in key}
    if change == "edit":
        for table in tables.values():
            table.data.neg_()
    else:
        owner.load_state_dict({key: -table for key, table in tables.items()}, strict=False)
    assert_close(layer(*arguments), -before)
    layer.path = "message"
    assert_close(layer(*arguments), -before)


def test_bad_weights_are_named():
    tp = random_product(0)
    arguments = (
        torch.randn(2, tp.irreps_in1.dim),
        torch.tensor([[0], [1]]),
        torch.randn(1, tp.irreps_in2.dim),
    )
    with pytest.raises(ValueError, match="pass 'edge_weight'"):
        nn.FusedTensorProduct(tp)(*arguments)
    with pytest.raises(ValueError, match="'edge_weight' of shape"):
        nn.FusedTensorProduct(tp)(*arguments, torch.randn(1, 2))
