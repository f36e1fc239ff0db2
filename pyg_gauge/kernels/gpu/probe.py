"""Finding out whether Triton works on a device."""

import torch
import triton

_LEAST_CAPABILITY = 8, 0


@triton.jit
def empty_kernel(unused):  # type: ignore[no-untyped-def]
    pass


def check_device(index: int) -> None:
    """Raise unless a kernel can be built and launched, which takes every tool that ours need.

    It makes no tensor and waits for nothing, so it may run while a tracer is at work.
    """
    if (capability := torch.cuda.get_device_capability(index)) < _LEAST_CAPABILITY:
        found, least = (".".join(map(str, each)) for each in (capability, _LEAST_CAPABILITY))
        raise RuntimeError(f"Its compute capability is {found}, and the kernels need {least}")
    with torch.cuda.device(index):
        empty_kernel[(1,)](0, enable_fp_fusion=True)
