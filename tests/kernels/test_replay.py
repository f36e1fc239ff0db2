"""A replay equals the eager call, bit for bit, or is not attempted."""

import copy

import pytest
import torch
from layer_cases import LAYERS, build
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.nn import global_add_pool

from pyg_gauge import nn, transforms
from pyg_gauge.kernels import Replay, use_backend
from pyg_gauge.kernels.replay.steps import View, find
from pyg_gauge.models import ForceField, MoleculeNet


def molecules(seed, most=4):
    generator = torch.Generator().manual_seed(seed)
    sizes = torch.randint(3, 9, (2 + seed % (most - 1),), generator=generator).tolist()
    graphs = [
        Data(z=1 + torch.arange(n) % 2, pos=3 * torch.rand(n, 3, generator=generator))
        for n in sizes
    ]
    return Batch.from_data_list(graphs)


def results_and_gradients(function, module, *arguments):
    module.zero_grad()
    out = function(*arguments)
    out = [out] if isinstance(out, torch.Tensor) else [each for each in out if each is not None]
    if out[0].requires_grad:
        sum(each.sin().sum() for each in out).backward()
    return out, [each.grad for each in module.parameters()]


def check(replay, *arguments, twin=None, tolerance=0):
    twin = twin or copy.deepcopy(replay.module)
    with torch.random.fork_rng():
        expected = results_and_gradients(twin, twin, *arguments)
    found = results_and_gradients(replay, replay.module, *arguments)
    assert_close(found, expected, atol=tolerance, rtol=0)
    assert_close(replay.module.state_dict(), twin.state_dict(), atol=0, rtol=0)


@pytest.fixture
def field():
    return ForceField(MoleculeNet((1, 2), "8x0e+4x1o+4x2e", 2, cutoff=2.5))


def test_training_on_forces_at_sizes_that_were_never_recorded(field):
    replay, optimizer = Replay(field), torch.optim.SGD(field.parameters(), 1e-3)
    for seed in range(9):
        check(replay, field.model.prepare(molecules(seed)))
        optimizer.step()
    before = replay.replays
    for seed, most in ((40, 100), (3, 3), (70, 100)):
        check(replay, field.model.prepare(molecules(seed, most)))
    assert replay.replays == before + 3


@pytest.mark.parametrize("name", LAYERS)
def test_every_layer(name):
    layer, arguments = build(name)
    replay, twin = Replay(layer), copy.deepcopy(layer)
    tolerance = 1e-6 if "LatLon" in name else 0  # eagerly they skip a division by 1
    for _ in range(5):
        x, *rest = (each.detach() if isinstance(each, torch.Tensor) else each for each in arguments)
        check(replay, torch.randn_like(x), *rest, twin=twin, tolerance=tolerance)
    assert replay.replays == 2, replay.why_eager


class OwnModel(torch.nn.Module):
    def __init__(self, extra=lambda x: x):
        super().__init__()
        self.embedding, self.extra, self.scale = torch.nn.Embedding(3, 4), extra, 1.0
        self.conv, self.gate = nn.TensorProductConv("4x0e", "2x0e+2x1o+4x0e"), nn.Gate("2x0e+2x1o")
        self.norm, self.head = torch.nn.BatchNorm1d(4), nn.ScalarReadout("2x0e+2x1o", aggr=None)

    def forward(self, data):
        x = self.norm(self.embedding(data.z))
        x = self.gate(self.conv(x, data.edge_index, data.edge_geom))
        return self.scale * global_add_pool(self.extra(self.head(x)), data.batch)[:, 0]


def graph(seed):
    return transforms.RadiusGraph(2.5)(molecules(seed))


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_users_own_model(backend):
    replay = Replay(ForceField(OwnModel(torch.nn.Dropout(0.2))))
    with use_backend(backend):
        for seed in [*range(6), 1, 2, 3]:
            check(replay, graph(seed))
    assert replay.replays >= 3, replay.why_eager


@pytest.mark.parametrize(
    "extra",
    [
        lambda x: x * 2 if len(x) > 17 else x,
        lambda x: x * 2 if x.sum() > 0 else x,
        lambda x: x * float(x.detach().abs().max()),
        lambda x: x * x.detach().numpy().std().item(),
        lambda x: x + x[x > 0].sum(),
        lambda x: x + x[: len(x) // 2].sum(),
        lambda x: x * (1 / len(x)),
        lambda x: x + (x * x.T).sum(),
    ],
)
def test_code_that_depends_on_sizes_or_values_is_still_right(extra):
    replay = Replay(OwnModel(extra))
    for seed in (0, 0, 0, 0, 3, 6, 9, 1, 2, 12, 5, 0):
        check(replay, graph(seed))


def test_changes_to_the_module_are_seen():
    model, data = OwnModel().eval(), graph(0)
    replay = Replay(model)
    changes = [
        lambda: None,
        lambda: model.conv.radial.weight.data.mul_(2),
        lambda: setattr(model.conv.weight, "data", 3 * model.conv.weight.data),
        lambda: setattr(model, "scale", 2.0),
        model.double,
        lambda: model.head.register_forward_hook(lambda *call: -call[-1]),
    ]
    with torch.no_grad():
        for change in changes:
            change()
            for _ in range(4):
                assert torch.equal(replay(data), model(data))
            assert (replay.why_eager is None) == (change is not changes[-1])


def test_nothing_that_depends_on_weights_alone_is_repeated(field):
    replay, data = Replay(field.eval()), field.model.prepare(molecules(0))
    with torch.no_grad():
        for _ in range(4):
            replay(data)
    (case,) = replay._states[0][1].values()
    radial = field.model.layers[0].conv.radial.weight.untyped_storage()
    read = {view.buffer for view in find(View, case.program.phases)}
    assert [buffer in read for buffer, each in case.external.items() if each is radial] == [False]


def test_errors_are_the_eager_ones_and_results_are_the_callers_own():
    conv = nn.PermutationConv(3, 2)
    replay, x, edge_index = Replay(conv), torch.randn(5, 3), torch.randint(5, (2, 9))
    with torch.inference_mode():
        results = [replay(x * n, edge_index) for n in range(5)]
        with pytest.raises(IndexError, match="'edge_index' holds"):
            replay(x, edge_index + 9)
        assert_close(results, [conv(x * n, edge_index) for n in range(5)])
    assert replay.replays == 2


def test_two_calls_before_one_backward_pass():
    conv = nn.PermutationConv(3, 2)
    replay, edge_index = Replay(conv), torch.randint(5, (2, 9))
    for _ in range(4):
        check(replay, torch.randn(5, 3), edge_index)
    x = torch.randn(5, 3)
    found, expected = (
        results_and_gradients(lambda f=f: f(x, edge_index) * f(2 * x, edge_index), conv)
        for f in (replay, conv)
    )
    assert_close(found, expected)
    with pytest.raises(RuntimeError, match="without create_graph"):
        torch.autograd.grad(replay(x, edge_index).sum(), conv.root.weight, create_graph=True)
