"""Compile, for the GPU architectures in argv, the kernels that real launches would.

Only the driver is a stand-in. Each launch goes through Triton's own ``run`` as a warm-up, so it is
specialised as on a GPU: by alignment, by ones and ``None``, and by the width of its integers.
Tensors are on the meta device, where they can have any size.
"""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import random_forms
import torch
import triton
from gpu.odd_forms import with_empty_segments
from layer_cases import build, derivatives
from triton.backends.compiler import GPUTarget

from pyg_gauge import nn
from pyg_gauge.kernels import Index, Schedule, use_backend, use_schedule
from pyg_gauge.kernels.gpu.probe import check_device
from pyg_gauge.kernels.ops import evaluate

SHARED_MEMORY = 99 << 10  # the least of any card from sm_80 on
launch, compiled = triton.JITFunction.run, {}


def pretend_driver(architecture):
    return SimpleNamespace(
        get_current_device=lambda: architecture,  # by which Triton keeps binaries apart
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )


def compile_instead(kernel, *arguments, grid, warmup, **options):
    assert options["enable_fp_fusion"] is True
    assert 0 < grid[0] < 2**31
    for architecture in map(int, sys.argv[1:]):
        triton.runtime.driver.set_active(pretend_driver(architecture))
        binary = launch(kernel, *arguments, grid=grid, warmup=True, **options)
        assert binary.asm["cubin"] and binary.metadata.shared <= SHARED_MEMORY
        assert binary.metadata.target.arch == architecture
        assert (".tf32" in binary.asm["ptx"]) == (options.get("PRECISION") == "tf32")
        compiled[binary.hash] = binary


def compile_form(builder, wanted, dtype=torch.float32, seed=1):
    case = random_forms.random_case(builder, seed, senders=4, receivers=5, edges=9)
    form, tensors, edge_index, lookup, species = case.to("meta", dtype)
    evaluate(form.key, wanted, edge_index, lookup, tensors, species)


def compile_everything():
    check_device(0)
    for name in ("TensorProductConv", "TensorProductConv, elements", "EquivariantAttention"):
        derivatives(*build(name, "meta"), order=1)
    compile_form(random_forms.random_polynomial_product, [0, 2, 3], torch.float64)
    compile_form(random_forms.random_polynomial_product, [4])
    compile_form(random_forms.random_product_of(Index.EDGE, Index.RECEIVER, Index.SHARED), [0, 2])
    compile_form(random_forms.random_product_of(Index.EDGE, Index.EDGE, Index.LOOKUP), [0, 2])
    compile_form(with_empty_segments(random_forms.random_species_mixing), [1, 2])
    derivatives(*build("Linear", "meta", torch.float64), order=1)
    with use_schedule(Schedule(4, 8, 32, 4, 8, dense_warps=1, dense_rows=16, dense_channels=16)):
        compile_form(random_forms.random_product, [1, 3])
        derivatives(*build("Linear", "meta"), order=1)

    # More rows than 32 bits count, and one weight: a width that Triton makes a constant.
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    rows = torch.empty(2**31 + 5, 3, device="meta", requires_grad=True)
    derivatives(nn.Linear("1x1o", "1x1o").to("meta"), [rows], order=1)


triton.JITFunction.run = compile_instead
torch.cuda.get_device_capability, torch.cuda.device = lambda _: (8, 0), nullcontext
with use_backend("triton"):
    compile_everything()
signatures = [kind for each in compiled.values() for kind in each.src.signature.values()]
assert {"i32", "i64", "*fp32", "*fp64"} <= set(signatures)
assert any("tt.divisibility" in each.asm["ttir"] for each in compiled.values())
assert any(".tf32" in each.asm["ptx"] for each in compiled.values())
print(f"{len(compiled)} kernels compiled")
