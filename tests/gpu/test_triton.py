"""The same cases in Triton's interpreter and on a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from layer_cases import CONVOLUTIONS, LAYERS, assert_same, build, derivatives
from random_forms import BUILDERS, expected_partials, random_case, random_product

from pyg_gauge.kernels import use_backend

pytest.importorskip("triton")

TESTS = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": f"{TESTS}:{TESTS.parent}"}


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=pytest.mark.triton),
        pytest.param("cuda", marks=pytest.mark.cuda),
    ]
)
def device(request):
    if request.param == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("beside a GPU, the interpreter runs under pytest -m triton")
    return request.param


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
    with use_backend("triton"):
        found = case.to(device, dtype).partials(range(len(case.tensors)))
    assert_same(found, expected_partials(case), tolerance)


@pytest.mark.parametrize("name", [*CONVOLUTIONS, "Linear", "Gate"])
def test_layers_match_message_to_second_order(device, name):
    reference, arguments = build(name, dtype=torch.float64)
    reference.path = "message"
    expected = derivatives(reference, arguments)
    layer, arguments = build(name, device)
    with use_backend("triton"):
        assert_same(derivatives(layer, arguments), expected, 2e-4)


@pytest.mark.usefixtures("deterministic")
def test_deterministic_table_gradients(device):
    sizes = (3, 4, 8) if device == "cpu" else (3000, 3000, 50_000)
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
    command = [sys.executable, TESTS / "gpu" / "compile_kernels.py"]
    processes = [subprocess.Popen([*command, arch], env=ENVIRONMENT) for arch in ("80", "90")]
    assert [process.wait() for process in processes] == [0, 0]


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
