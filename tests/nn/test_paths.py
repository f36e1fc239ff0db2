import copy
import pickle

import pytest
import torch
from layer_cases import CONVOLUTIONS, LAYERS, assert_same, build
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_explain_mode_masks_the_callers_edges(name):
    layer, arguments = build(name, dtype=torch.float64)
    expected, mask = layer(*arguments), torch.ones(arguments[1].size(1), requires_grad=True)
    set_masks(layer, mask, arguments[1], apply_sigmoid=False)
    assert layer.active_path() == "message"
    out = layer(*arguments)
    assert_same([out], [expected], 1e-6)  # e3nn keeps float32 coefficients
    receiver = arguments[1][1, 0]
    (gradient,) = torch.autograd.grad(out[..., receiver, :].square().sum(), mask)
    assert gradient.any()
    assert not gradient[arguments[1][1] != receiver].any()
    clear_masks(layer)
    assert layer.active_path() == "fused"


@pytest.mark.parametrize("name", LAYERS)
def test_copies_and_pickles(name):
    layer, arguments = build(name)
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(other(*arguments), layer(*arguments))
