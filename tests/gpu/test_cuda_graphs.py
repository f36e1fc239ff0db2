"""Replays as CUDA graphs: the bookkeeping with a stand-in on the CPU, and all of it on a GPU."""

import copy
import csv
import os
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from layer_cases import assert_same
from torch_geometric.data import Data

from pyg_gauge import _private, nn
from pyg_gauge.kernels import Replay, Schedule, use_backend, use_schedule
from pyg_gauge.kernels.replay import cuda_graphs, program
from pyg_gauge.models import ForceField, MoleculeNet

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("error:A replay goes on without")

# An eager call and two recordings come before the first replay.
CALLS_BEFORE_CAPTURE = 3 + cuda_graphs.RUNS_BEFORE_CAPTURE


def tensors_in(value):
    return [each for each in _private.tree_flatten(value)[0] if isinstance(each, torch.Tensor)]


class PretendStream(_private.TorchDispatchMode):
    def __init__(self, stream):
        super().__init__()

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        if PretendGraph.capturing is None:
            return op(*arguments, **(options or {}))
        return PretendGraph.capturing.add(op, arguments, options or {})


class PretendGraph:
    """Like a CUDA graph, it changes nothing as it captures, and holds to shapes and addresses."""

    capturing = None

    def capture_begin(self, pool, capture_error_mode):
        self.calls, self.before, PretendGraph.capturing = [], [], self

    def add(self, op, arguments, options):
        leaves, layout = _private.tree_flatten((arguments, options))
        leaves = [each.detach() if isinstance(each, torch.Tensor) else each for each in leaves]
        arguments, options = _private.tree_unflatten(leaves, layout)
        storages = [each.untyped_storage() for each in tensors_in(leaves)]
        self.before += [(each, each.data_ptr(), each.clone()) for each in storages]
        out = op(*arguments, **options)
        self.calls.append((op, arguments, options, tensors_in(out)))
        return out

    def capture_end(self):
        PretendGraph.capturing = None
        for storage, _, values in reversed(self.before):
            storage.copy_(values)

    def replay(self):
        assert all(storage.data_ptr() == address for storage, address, _ in self.before)
        for op, arguments, options, results in self.calls:
            for result, new in zip(results, tensors_in(op(*arguments, **options)), strict=True):
                result.copy_(new)

    def pool(self):
        return "pool"


@pytest.fixture
def pretend_cuda(monkeypatch):
    monkeypatch.setattr(cuda_graphs, "exist_on", lambda device: True)
    monkeypatch.setattr(program, "_with_kernels", tuple)
    monkeypatch.setattr(cuda_graphs, "has_kernels", lambda tensor: True)
    monkeypatch.setattr(cuda_graphs, "_capture_stream", Mock())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", PretendGraph)
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "stream", PretendStream)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    with use_backend("torch"):  # with which a program is a list of ops, as on a GPU
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    if request.param == "cpu":
        request.getfixturevalue("pretend_cuda")
    return request.param


@pytest.fixture
def captures(monkeypatch):
    monkeypatch.setattr(cuda_graphs, "_capture", spy := Mock(wraps=cuda_graphs._capture))
    return spy


class Model(torch.nn.Module):
    def __init__(self, between=lambda x, edge_index: x):
        super().__init__()
        self.first, self.second = nn.PermutationConv(2, 2), nn.PermutationConv(2, 2)
        self.norm, self.between = torch.nn.BatchNorm1d(2), between

    def forward(self, x, edge_index):
        edge_index = edge_index.clone()
        return self.second(
            self.between(self.norm(self.first(x, edge_index)), edge_index), edge_index
        )


def graph(nodes, device="cpu"):
    return torch.randn(nodes, 2, device=device), torch.randint(nodes, (2, 2 * nodes), device=device)


def check(replay, *arguments):
    """Results, gradients and running statistics equal those of an eager call."""
    with torch.inference_mode(False):
        twin, outcomes = copy.deepcopy(replay.module), []
    for function, module in ((replay, replay.module), (twin, twin)):
        out, gradients = tensors_in(function(*arguments)), []
        if out[0].requires_grad:
            loss = sum(each.sin().sum() for each in out)
            gradients = torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)
        outcomes.append([*out, *gradients, *module.buffers()])
    assert_same(*outcomes, 1e-4)


def test_both_phases_are_captured_once_and_follow_new_values(device, captures):
    replay = Replay(Model().to(device))
    for call in range(CALLS_BEFORE_CAPTURE + 3):
        check(replay, *graph(6, device))
        replay.module.first.root.weight.data.mul_(1.1)
        assert captures.call_count == 2 * (call >= CALLS_BEFORE_CAPTURE)
    assert replay.replays == call - 2
    first_pool, second_pool = (each.args[1] for each in captures.call_args_list)
    assert first_pool is None and second_pool is not None


@torch.no_grad()
def test_graphs_end_when_buffers_move_and_their_number_is_bounded(device, captures, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "MOST_GRAPHS", 2)
    replay = Replay(nn.PermutationConv(2, 2).to(device))

    def captures_in(*sizes):
        before = captures.call_count
        for nodes in sizes:
            check(replay, *graph(nodes, device))
        return captures.call_count - before

    assert captures_in(5, 6, 7, 8, 9) == 0
    assert captures_in(9, 9, 6, 6, 6, 9, 6) == 2
    assert captures_in(90, 6, 6) == 0
    assert captures_in(6, 6) == 1
    assert captures_in(7, 8, 6, 6) == 0
    assert captures_in(6) == 1
    with use_schedule(Schedule(edges=2)):
        assert captures_in(6, 6, 6) == 1
    assert replay.why_eager is None


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        (lambda x, edges: x[edges[0, : len(x)]], 1),
        (lambda x, edges: x * 2 if x.isfinite().all() else x, 0),
        (lambda x, edges: x[x.isfinite()].view_as(x), 0),
        (lambda x, edges: x.index_put((x[:, 0] > 0,), x[0]), 0),
        (lambda x, edges: x + x.isfinite().nonzero().sum(), 0),
        (lambda x, edges: x @ torch.linalg.inv(x.T @ x), 0),
    ],
)
@torch.no_grad()
def test_steps_that_need_the_host_are_never_captured(device, captures, between, expected):
    replay = Replay(Model(between).to(device))
    for _ in range(CALLS_BEFORE_CAPTURE + 1):
        check(replay, *graph(6, device))
    assert (replay.why_eager, captures.call_count) == (None, expected)


@pytest.mark.usefixtures("pretend_cuda")
@torch.no_grad()
def test_the_plain_steps_go_on_if_a_capture_fails(captures, monkeypatch):
    def end_badly(graph, end=PretendGraph.capture_end):
        end(graph)
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(PretendGraph, "capture_end", end_badly)
    replay = Replay(Model())
    with pytest.warns(UserWarning, match="not permitted"):
        for _ in range(CALLS_BEFORE_CAPTURE + 3):
            check(replay, *graph(6))
    assert (replay.why_eager, captures.call_count) == (None, 1)


def shift_receivers(x, edge_index):
    edge_index[1].add_(1).remainder_(len(x))
    return x


@pytest.mark.triton
@pytest.mark.usefixtures("pretend_cuda")
@pytest.mark.parametrize(("model", "sorts"), [(Model, 1), (lambda: Model(shift_receivers), 2)])
@torch.no_grad()
def test_a_replay_sorts_its_edges_once_unless_it_edits_them(model, sorts, monkeypatch):
    from pyg_gauge.kernels.gpu import launch

    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("beside a GPU, the interpreter runs under pytest -m triton")
    monkeypatch.setattr(launch, "share_edges", sort := Mock(wraps=launch.share_edges))
    replay = Replay(model())
    for _ in range(5):
        sort.reset_mock()
        arguments = graph(4)
        with use_backend("triton"):
            found = replay(*arguments)
        assert_same([found], [replay.module(*arguments)], 1e-4)
    assert (replay.replays, sort.call_count) == (2, sorts)


def small_model():
    return MoleculeNet((1, 8), "8x0e+4x1o+4x2e", 2)


@pytest.mark.cuda
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_forces_and_their_training_steps_on_a_gpu(captures, mode):
    replay = Replay(ForceField(small_model()).cuda())
    for _ in range(CALLS_BEFORE_CAPTURE + 3):
        atoms = Data(z=torch.tensor([1, 8, 1, 8]), pos=2 * torch.rand(4, 3))
        with mode():
            check(replay, replay.module.model.prepare(atoms).cuda())
    assert replay.why_eager is None
    assert captures.call_count == (2 if mode is torch.enable_grad else 1)


@pytest.mark.cuda
def test_the_calculator_on_a_gpu(captures):
    build = pytest.importorskip("ase.build")
    from pyg_gauge.models import Calculator

    model, water = small_model(), build.molecule("H2O")
    calculators = Calculator(copy.deepcopy(model), device="cuda"), Calculator(model)
    for seed in range(CALLS_BEFORE_CAPTURE + 3):
        water.rattle(0.02, seed=seed)
        found, expected = (each.get_forces(water) for each in calculators)
        assert found == pytest.approx(expected, abs=1e-4)
    assert captures.call_count == 1


@pytest.mark.cuda
def test_predict_on_a_gpu(tmp_path, capsys):
    for package in ("charset_normalizer", "ase", "rdkit"):
        pytest.importorskip(package)
    from pyg_gauge.cli import main

    (water := tmp_path / "water.xyz").write_text("3\n\nO 0 0 0\nH 0.96 0 0\nH -0.24 0.93 0\n")
    values = []
    for device in ("cpu", "cuda"):
        assert main(["predict", str(water), "--device", device]) == 0
        _, row = csv.reader(capsys.readouterr().out.splitlines())
        values.append(float(row[-1]))
    assert values[1] == pytest.approx(values[0], abs=2e-3)
