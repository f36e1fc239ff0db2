"""Compile, for the GPU architecture in argv, each kernel that a few layers would launch."""

import sys

import torch
import triton
from layer_cases import build, derivatives
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from pyg_gauge.kernels import use_backend

POINTERS = {
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int64: "*i64",
    torch.int32: "*i32",
}
binaries = {}


def compile_instead(kernel, *arguments, grid, warmup, **options):
    signature, constants = {}, {}
    for parameter, value in zip(kernel.params, arguments, strict=True):
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        else:
            is_tensor = isinstance(value, torch.Tensor)
            signature[parameter.name] = POINTERS[value.dtype] if is_tensor else "i32"
    key = kernel, str(signature), str(constants)
    if key not in binaries:
        target = GPUTarget("cuda", int(sys.argv[1]), 32)
        binaries[key] = triton.compile(ASTSource(kernel, signature, constants), target, options).asm
        assert binaries[key]["cubin"]
        assert (".tf32" in binaries[key]["ptx"]) == ("tf32" in constants.values())


triton.JITFunction.run = compile_instead
with use_backend("triton"):
    derivatives(*build("TensorProductConv"), order=1)
    derivatives(*build("FusedTensorProduct", dtype=torch.float64))
    derivatives(*build("IcoConv"), order=1)
    assert not any(".tf32" in binary["ptx"] for binary in binaries.values())
    torch.set_float32_matmul_precision("high")
    derivatives(*build("Linear"), order=1)
    assert any(".tf32" in binary["ptx"] for binary in binaries.values())
print(f"{len(binaries)} kernels compiled for sm_{sys.argv[1]}")
