"""The same cases in Triton's interpreter and on a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from gpu.odd_forms import with_empty_segments
from layer_cases import CONVOLUTIONS, LAYERS, WITH_SPECIES, assert_same, build, derivatives
from random_forms import (
    BUILDERS,
    expected_partials,
    random_case,
    random_mixing,
    random_polynomial_product,
    random_product,
    random_species_mixing,
)
from torch_geometric.data import Data

from pyg_gauge.kernels import Schedule, use_backend, use_schedule
from pyg_gauge.models import ForceField, MoleculeNet

triton = pytest.importorskip("triton")

TESTS = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": f"{TESTS}:{TESTS.parent}"}
# The interpreter's time goes by the number of programs and of steps in their loops.
FEW_PROGRAMS = Schedule(rows=256, channels=128, edges=4, dense_rows=256, dense_channels=128)


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=pytest.mark.triton),
        pytest.param("cuda", marks=pytest.mark.cuda),
    ]
)
def device(request):
    """A GPU runs the default schedule, and the interpreter the one that it takes least time for."""
    if request.param == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("beside a GPU, the interpreter runs under pytest -m triton")
    with use_schedule(FEW_PROGRAMS if request.param == "cpu" else Schedule()):
        yield request.param


def check_all_partials(case, device, dtype=torch.float32, tolerance=1e-5):
    with use_backend("triton"):
        found = case.to(device, dtype).partials(range(len(case.tensors)))
    assert_same(found, expected_partials(case), tolerance)


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize(
    ("seed", "batch", "dtype", "tolerance"),
    [(0, (), torch.float64, 1e-12), (1, (2,), torch.float32, 1e-5)],
)
def test_forms_match_their_definition(device, builder, seed, batch, dtype, tolerance):
    case = random_case(builder, seed, batch, senders=4, receivers=5, edges=9)
    check_all_partials(case, device, dtype, tolerance)


@pytest.mark.parametrize(
    ("builder", "schedule"),
    [
        (random_product, Schedule()),
        (random_mixing, Schedule(rows=256)),
        (random_product, Schedule(warps=2, rows=2, channels=16, sums_per_warp=1, edges=2)),
        (random_polynomial_product, Schedule(warps=4, channels=32, edges=1)),
        (random_mixing, Schedule(rows=128, dense_warps=1, dense_rows=16, dense_channels=16)),
        (random_species_mixing, Schedule(rows=128, dense_warps=2, dense_rows=16)),
    ],
)
def test_schedules(device, builder, schedule):
    rows = 5 if builder in (random_product, random_polynomial_product) else 5 * schedule.dense_rows
    case = random_case(builder, 2, senders=4, receivers=rows, edges=9)
    with use_schedule(schedule):
        check_all_partials(case, device)


@pytest.mark.parametrize(
    "numbers", [{"warps": 3}, {"rows": 0}, {"edges": 2.0}, {"dense_rows": 8}, {"warps": 64}]
)
def test_a_schedule_that_cannot_compile_is_refused(numbers):
    with pytest.raises(ValueError, match=r"power of two|dense tile|at most"):
        Schedule(**numbers)


def test_a_hub_is_shared_out_evenly_and_sums_repeat_exactly(device):
    from pyg_gauge.kernels.gpu.shares import share_edges

    degrees = torch.tensor([0, 3, 4, 0, 45, 2, 5, 1, 0])
    case = random_case(random_polynomial_product, 1, (2,), 3, len(degrees), int(degrees.sum()))
    case.edge_index[1] = torch.arange(len(degrees)).repeat_interleave(degrees)[torch.randperm(60)]
    cuts = share_edges(case.edge_index, 1, len(degrees), 3, share_size=4).cuts
    assert cuts.tolist() == [0, 3, *range(8, 61, 4)]
    with use_backend("triton"), use_schedule(Schedule(rows=32, channels=128, edges=4)):
        first, second = (case.to(device, torch.float32).partials([1, 4]) for _ in range(2))
    assert_same(first, second, 0)
    assert_same(first, [expected_partials(case)[i] for i in (1, 4)], 1e-5)


@pytest.mark.parametrize("builder", [random_product, random_species_mixing])
def test_segments_of_no_width(device, builder):
    case = random_case(with_empty_segments(builder), 0, senders=4, receivers=5, edges=9)
    check_all_partials(case, device)


@pytest.mark.parametrize("name", [*CONVOLUTIONS, *WITH_SPECIES, "Linear", "Gate"])
def test_layers_match_message_to_second_order(device, name):
    reference, arguments = build(name, dtype=torch.float64)
    reference.path = "message"
    expected = derivatives(reference, arguments)
    layer, arguments = build(name, device)
    with use_backend("triton"):
        assert_same(derivatives(layer, arguments), expected, 2e-4)


@pytest.mark.usefixtures("deterministic")
def test_deterministic_table_gradients(device):
    sizes = (3, 2, 6) if device == "cpu" else (3000, 3000, 50_000)
    case = random_case(random_product, 0, (), *sizes)
    with use_backend("triton"):
        first, second = (case.to(device, torch.float32).partials([0, 4, 5]) for _ in range(2))
    assert_same(first, second, 0)
    assert_same(first, [expected_partials(case)[i] for i in (0, 4, 5)], 1e-4)


@pytest.mark.parametrize("builder", BUILDERS)
def test_no_edges_and_no_nodes(device, builder):
    for sizes in ({"edges": 0, "receivers": 3}, {"batch": (0,)}):
        case = random_case(builder, 0, **sizes)
        with use_backend("triton"):
            found = case.to(device, torch.float32).partials(range(len(case.tensors)))
        expected = [each.to(device, torch.float32) for each in expected_partials(case)]
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["TensorProductConv", "IcoConv, stride"])
def test_autocast(device, name):
    layer, (x, *rest) = build(name, device)
    with use_backend("triton"):
        expected = layer(x, *rest)
        with torch.autocast(device, torch.bfloat16):
            found = layer(x.bfloat16(), *rest)
        found.sum().backward()
    assert found.dtype == x.grad.dtype == torch.float32
    assert_same([found], [expected], 0.03)


@pytest.mark.triton
def test_a_bad_edge_is_reported():
    case = random_case(random_product, 0)
    case.edge_index[0, 7] = 99
    with use_backend("triton"), pytest.raises(IndexError, match="'edge_index' holds 99 at edge 7"):
        case.partials([1])


@pytest.mark.triton
def test_a_bad_species_is_reported():
    case = random_case(random_species_mixing, 0, receivers=3)
    case.species[2] = 4
    with use_backend("triton"), pytest.raises(IndexError, match="'species' holds 4 at node 2"):
        case.to("cpu", torch.float32).partials([1])


@pytest.mark.cuda
def test_a_bad_edge_stops_the_device():
    """In a process of its own, since nothing runs on the device after an assertion."""
    program = "import torch; from layer_cases import build"
    program += "; layer, (x, edges) = build('PermutationConv', 'cuda'); layer(x, edges + 99).cpu()"
    result = subprocess.run([sys.executable, "-c", program], env=ENVIRONMENT, capture_output=True)
    assert result.returncode and b"assert" in result.stderr.lower()


@pytest.mark.cuda
@pytest.mark.parametrize("name", LAYERS)
def test_saved_on_the_device_and_loaded_on_the_cpu(name, tmp_path):
    (layer, arguments), (loaded, on_cpu) = build(name, "cuda"), build(name)
    torch.save(layer.state_dict(), tmp_path / "state.pt")
    loaded.load_state_dict(torch.load(tmp_path / "state.pt", "cpu", weights_only=True))
    assert_same([loaded(*on_cpu)], [layer(*arguments)], 2e-4)


@pytest.mark.triton
def test_kernels_compile_for_real_gpus():
    command = [sys.executable, TESTS / "gpu" / "compile_kernels.py", "80", "90"]
    subprocess.run(command, env=ENVIRONMENT, check=True)


class RefuseUploads(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, call, types, arguments=(), options=None):
        out = call(*arguments, **(options or {}))
        given = [a for each in arguments for a in (each if type(each) is tuple else [each])]
        from_host = any(isinstance(a, torch.Tensor) and a.is_cpu and a.dim() for a in given)
        from_host |= call in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)
        assert not (from_host and getattr(out, "is_meta", False)), f"{call} uploads values"
        return out


@pytest.fixture
def no_launches(monkeypatch):
    monkeypatch.setattr(triton.KernelInterface, "__getitem__", lambda *_: lambda *_, **__: None)


@pytest.mark.triton
@pytest.mark.usefixtures("no_launches")
def test_a_force_call_neither_reads_nor_uploads_values():
    model = MoleculeNet((1, 8), "8x0e+4x1o+4x2e", 2)
    data = model.prepare(Data(z=torch.tensor([1, 8, 1]), pos=torch.eye(3))).to("meta")
    field = ForceField(model).to("meta")
    with use_backend("triton"):
        field(data).forces.sum().backward()
        with RefuseUploads():
            assert field(data).forces.is_meta
    with RefuseUploads(), pytest.raises(AssertionError, match="uploads"):
        torch.ones(3).to(data.pos)


@pytest.mark.triton
@pytest.mark.usefixtures("no_launches")
@pytest.mark.parametrize("name", LAYERS)
def test_a_steady_step_neither_reads_nor_uploads_values(name):
    """Either would wait for a GPU. The meta device stands in for one: it has no values to read."""
    layer, arguments = build(name, "meta")
    if name == "FusedTensorProduct":  # which reads its coefficients once after each move
        layer._follow_coefficients = lambda: None
    with use_backend("triton"):
        derivatives(layer, arguments, order=1)
        arguments = [a.clone() if isinstance(a, torch.Tensor) else a for a in arguments]
        with RefuseUploads():
            assert layer(*arguments).is_meta


@pytest.mark.cuda
@pytest.mark.parametrize("name", LAYERS)
def test_a_steady_step_never_waits_for_the_device(name):
    layer, arguments = build(name, "cuda")
    expected = derivatives(*build(name), order=1)
    derivatives(layer, arguments, order=1)
    # A new batch: nothing that was derived from the last graph applies.
    arguments = [a.clone() if isinstance(a, torch.Tensor) else a for a in arguments]
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = derivatives(layer, arguments, order=1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(found, expected, 2e-4)
