"""Every layer in every part of PyG and torch that users combine layers with."""

import copy
import inspect
import pickle
import subprocess
import sys

import lightning
import pytest
import torch
import torch_geometric
from layer_cases import CONVOLUTIONS, LAYERS, assert_same, build, derivatives
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.testing import assert_module
from torch_geometric.utils import coalesce, to_torch_coo_tensor, to_torch_csr_tensor

from pyg_gauge import nn

GEOMETRIC = [
    *("TensorProductConv", "IcoConv", "IcoConv, stride", "GaugeConv", "MeshConv"),
    *("EquivariantAttention", "EquivariantAttention, surface"),
]

every_layer = pytest.mark.parametrize("name", LAYERS)
every_convolution = pytest.mark.parametrize("name", CONVOLUTIONS)
every_geometric = pytest.mark.parametrize("name", GEOMETRIC)
both_paths = pytest.mark.parametrize("path", ["fused", "message"])


class Case:
    """A convolution in float64 on a graph without double edges, with named arguments."""

    def __init__(self, name, path="auto"):
        self.layer, arguments = build(name, dtype=torch.float64)
        self.layer.path = path
        named = inspect.signature(self.layer.forward).bind(*arguments).arguments
        self.x, edge_index = named.pop("x").detach(), named.pop("edge_index")
        self.x = self.x[0] if self.x.dim() > 2 else self.x
        self.senders = len(self.x)
        self.receivers = (named.pop("size", None) or (self.senders,) * 2)[1]
        self.is_square, self.size = self.senders == self.receivers, (self.senders, self.receivers)
        kept = coalesce(edge_index, torch.arange(edge_index.size(1)), reduce="min")[1]
        kept = kept[torch.randperm(len(kept))]
        self.edge_index = edge_index[:, kept]
        self.edges = {key: each.detach()[kept] for key, each in named.items() if each is not None}
        self.expected = self.layer(self.x, self.edge_index, size=self.size, **self.edges)

    def on(self, chosen):
        return {key: each[chosen] for key, each in self.edges.items()}

    def by_receiver(self):
        return (self.edge_index[1] * self.senders + self.edge_index[0]).argsort()

    def check(self, out, rows=slice(None)):
        assert_same([out], [self.expected[rows]], 1e-6)  # e3nn keeps float32 coefficients


def test_no_layer_is_left_out():
    covered = {type(build(name)[0]) for name in LAYERS}
    parts = {"EdgeBasis", "EdgeTerms", "PreparedGraph", "FieldProduct", "FusedMessagePassing"}
    parts |= {"RadialNetwork", "RadialTable", "TabulatedConv", "ZBL"}  # see test_tabulated.py
    assert {name for name in nn.__all__ if getattr(nn, name) not in covered} == parts


@every_layer
def test_sequential(name):
    layer, arguments = build(name)
    names = ", ".join(f"a{n}" for n in range(len(arguments)))
    model = torch_geometric.nn.Sequential(names, [(layer, f"{names} -> x"), torch.nn.Identity()])
    assert torch.equal(model(*arguments), layer(*arguments))


@every_convolution
@both_paths
def test_bipartite_input_and_size(name, path):
    case = Case(name, path)
    first = case.receivers // 2
    chosen = case.edge_index[1] < first
    x = case.x, case.x[:first] if case.is_square else None
    out = case.layer(x, case.edge_index[:, chosen], size=(case.senders, first), **case.on(chosen))
    case.check(out, slice(first))
    with pytest.raises(ValueError, match="'size' says"):
        case.layer(case.x, case.edge_index, size=(case.senders + 1, first), **case.edges)


@every_convolution
@both_paths
def test_the_other_flow(name, path):
    case = Case(name, path)
    case.layer.flow = "target_to_source"
    case.check(case.layer(case.x, case.edge_index.flip(0), size=case.size[::-1], **case.edges))


@every_convolution
@both_paths
def test_sorted_and_sparse_edges(name, path):
    case = Case(name, path)
    for order in ("row", "col"):
        edge_index, moved = EdgeIndex(case.edge_index, sparse_size=case.size).sort_by(order)
        case.check(case.layer(case.x, edge_index, **case.on(moved)))
    for convert in (to_torch_coo_tensor, to_torch_csr_tensor):
        transposed = convert(case.edge_index.flip(0), size=case.size[::-1])
        case.check(case.layer(case.x, transposed, **case.on(case.by_receiver())))


@every_convolution
def test_a_sampled_subgraph(name):
    """As PyG's samplers give it: seeds first, new numbers, and only the edges into the seeds."""
    case = Case(name)
    seeds = torch.tensor([3, 0])
    chosen = torch.isin(case.edge_index[1], seeds)
    others = case.edge_index[0, chosen].unique()
    nodes = torch.cat([seeds, others[~torch.isin(others, seeds)]]) if case.is_square else others
    edge_index = torch.stack(
        [
            (end[:, None] == kept).int().argmax(dim=1)
            for end, kept in zip(case.edge_index[:, chosen], (nodes, seeds), strict=True)
        ]
    )
    size = None if case.is_square else (len(nodes), 2)
    case.check(case.layer(case.x[nodes], edge_index, size=size, **case.on(chosen))[:2], seeds)


class Wrapped(torch.nn.Module):
    def __init__(self, layer, keys):
        super().__init__()
        self.layer, self.keys = layer, keys

    def forward(self, x, edge_index, edge_first, edge_second):
        edges = dict(zip(self.keys, (edge_first, edge_second), strict=False))
        return self.layer(x, edge_index, **edges)


@every_convolution
def test_to_hetero(name):
    case = Case(name)
    kinds = [("a", "to", "b"), ("b", "to", "a")]
    model = torch_geometric.nn.to_hetero(Wrapped(case.layer, list(case.edges)), (["a", "b"], kinds))
    x = {"a": case.x, "b": torch.randn(case.receivers, case.x.size(1)).double()}
    values = [*case.edges.values(), case.edge_index[0], case.edge_index[0]][:2]
    edge_index = {kinds[0]: case.edge_index, kinds[1]: case.edge_index[:, :0]}
    out = model(x, edge_index, *({kinds[0]: each, kinds[1]: each[:0]} for each in values))
    assert_close(out["b"], model.layer["a__to__b"]((x["a"], x["b"]), case.edge_index, **case.edges))
    assert len(out["a"]) == case.senders


@every_convolution
def test_explainer(name):
    case = Case(name)
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(case.layer, GNNExplainer(3), "model", config, "attributes", "object")
    receiver = int(case.edge_index[1, 0])
    mask = explainer(
        case.x, case.edge_index, index=receiver, size=case.size, **case.edges
    ).edge_mask
    assert mask[case.edge_index[1] == receiver].any()
    assert not mask[case.edge_index[1] != receiver].any()
    assert case.layer.active_path() == "fused"


@every_convolution
def test_explain_mode_changes_no_output(name):
    case = Case(name)
    set_masks(case.layer, torch.ones(case.edge_index.size(1)), case.edge_index, False)
    assert case.layer.active_path() == "message"
    case.check(case.layer(case.x, case.edge_index, size=case.size, **case.edges))
    clear_masks(case.layer)


@every_geometric
@both_paths
def test_edge_weight_is_pygs_mask_of_messages(name, path):
    case = Case(name, path)
    case.edges.pop("edge_weight", None)
    weight = torch.randn(case.edge_index.size(1), dtype=torch.float64)
    weight[::3] = 0  # where the gradient is not zero
    leaves = case.x.requires_grad_(), weight.requires_grad_()

    def call(x, **weighting):
        return case.layer(x, case.edge_index, size=case.size, **case.edges, **weighting)

    def masked(x, mask):
        case.layer.path = "auto"
        set_masks(case.layer, mask, case.edge_index, apply_sigmoid=False)
        return call(x)

    found = derivatives(lambda x, weight: call(x, edge_weight=weight), leaves, owner=case.layer)
    assert_same(found, derivatives(masked, leaves, owner=case.layer), 1e-9)


@every_geometric
@both_paths
def test_edge_weight_of_another_shape(name, path):
    case = Case(name, path)
    edges = case.edge_index.size(1)
    for shape in ((), (1,), (edges + 1,), (edges, 1), (2, edges)):
        case.edges["edge_weight"] = torch.ones(shape)
        with pytest.raises(ValueError, match=rf"'edge_weight' of shape \[{edges}\]"):
            case.layer(case.x, case.edge_index, size=case.size, **case.edges)


@every_convolution
def test_hooks_see_the_callers_edges(name):
    case = Case(name)
    keep = torch.rand(case.edge_index.size(1)) < 0.5
    seen = []
    hooks = [
        case.layer.register_message_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])),
        case.layer.register_message_forward_hook(lambda *call: call[-1] * keep[:, None]),
    ]
    out = case.layer(case.x, case.edge_index, size=case.size, **case.edges)
    assert torch.equal(seen[0]["x_j"], case.x[case.edge_index[0]])
    assert not torch.allclose(out, case.expected)
    for hook in hooks:
        hook.remove()
    assert case.layer.active_path() == "fused"


@every_convolution
def test_assert_module(name):
    case = Case(name)
    order = case.by_receiver()
    assert_module(
        case.layer,
        case.x,
        case.edge_index[:, order],
        expected_size=tuple(case.expected.shape),
        atol=1e-6,
        size=case.size,
        **case.on(order),
    )


@every_layer
def test_reset_parameters(name):
    layer, arguments = build(name)
    expected = layer(*arguments)
    for parameter in layer.parameters():
        parameter.data.fill_(torch.nan)
    if list(layer.parameters()):
        layer.reset_parameters()
    assert layer(*arguments).isfinite().all()
    assert layer(*arguments).shape == expected.shape


@every_layer
def test_copies_pickles_and_state(name, tmp_path):
    layer, arguments = build(name)
    expected, fresh = layer(*arguments), build(name)[0]
    for parameter in fresh.parameters():
        parameter.data.zero_()
    torch.save(layer.state_dict(), tmp_path / "state.pt")
    fresh.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), fresh):
        assert torch.equal(other(*arguments), expected)


@every_layer
def test_double(name):
    (single, arguments), (double, wide) = build(name), build(name, dtype=torch.float64)
    assert double(*wide).dtype == torch.float64
    assert_same([single(*arguments)], [double(*wide)], 1e-5)


@every_layer
def test_strided_input_and_the_gradient_of_a_sum(name):
    layer, (x, *rest) = build(name, dtype=torch.float64)
    strided = x.mT.repeat_interleave(2, dim=-1)[..., ::2].mT
    found, expected = layer(strided, *rest), layer(x, *rest)
    assert_same([found], [expected], 1e-12)
    ones = torch.ones_like(expected)
    assert_same(torch.autograd.grad(found.sum(), x), torch.autograd.grad(expected, x, ones), 1e-12)


@every_convolution
@both_paths
@pytest.mark.parametrize("bad", [-1, 1000])
def test_an_edge_that_is_edited_out_of_range(name, path, bad):
    case = Case(name, path)
    for end in range(2):
        kept, case.edge_index[end, 3] = int(case.edge_index[end, 3]), bad
        # The words are ours, PyG's or torch's.
        words = r"edge_index|dim_size|out of (range|bounds)"
        with pytest.raises((IndexError, RuntimeError, ValueError), match=words):
            case.layer(case.x, case.edge_index, size=case.size, **case.edges)
        case.edge_index[end, 3] = kept


@every_layer
def test_autocast_and_checkpointing(name):
    layer, arguments = build(name)
    expected = layer(*arguments)
    with torch.autocast("cpu"):
        assert_same([layer(*arguments)], [expected], 0.05)
    found = checkpoint(layer, *arguments, use_reentrant=False)
    assert_same(*(torch.autograd.grad(y.sin().sum(), arguments[0]) for y in (found, expected)), 0)


@pytest.mark.parametrize("name", [*GEOMETRIC, "GaugePool"])
def test_missing_geometry_is_named(name):
    layer, (x, edge_index, *_) = build(name)
    with pytest.raises(ValueError, match="needs the 'edge_geom'"):
        layer(x, edge_index, None)


@every_layer
def test_func_grad_and_vmap(name):
    layer, (x, *rest) = build(name, dtype=torch.float64)
    layer.eval()
    weights, samples = dict(layer.named_parameters()), torch.stack([x, x.flip(-1)]).detach()

    def loss(weights, x):
        return torch.func.functional_call(layer, weights, (x, *rest)).tanh().square().sum()

    by_weights, by_x = torch.func.vmap(torch.func.grad(loss, (0, 1)), (None, 0))(weights, samples)
    sample = samples[1].requires_grad_()
    expected = torch.autograd.grad(loss(weights, sample), [*weights.values(), sample])
    assert_same([each[1] for each in (*by_weights.values(), by_x)], expected, 1e-9)


def test_export_loads_in_another_process(tmp_path):
    for name in LAYERS:
        layer, arguments = build(name)
        arguments = tuple(a.detach() if isinstance(a, torch.Tensor) else a for a in arguments)
        torch.export.save(torch.export.export(layer.eval(), arguments), tmp_path / f"{name}.pt2")
        changed = -arguments[0], *arguments[1:]
        torch.save((changed, layer(*changed)), tmp_path / f"{name}.pt")
    program = """
import pathlib, torch, pyg_gauge.kernels
for path in pathlib.Path().glob("*.pt2"):
    arguments, expected = torch.load(path.with_suffix(".pt"))
    torch.testing.assert_close(torch.export.load(path).module()(*arguments), expected)
    print(path)
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert len(loaded.splitlines()) == len(LAYERS)


@pytest.mark.filterwarnings("ignore")
def test_lightning_after_a_sanity_check_in_inference_mode():
    cases = [build(name) for name in LAYERS]

    class All(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(layer for layer, _ in cases)

        def training_step(self, *_):
            return sum((layer(*arguments) - 1).square().mean() for layer, arguments in cases)

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01)

    model = All()
    before = copy.deepcopy(list(model.parameters()))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(accelerator="cpu", max_epochs=2, **quiet).fit(model, [0], [0])
    assert not any(map(torch.equal, before, model.parameters()))
