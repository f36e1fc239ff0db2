"""What all symmetry assertions share."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data


@contextmanager
def seeded_float64(seed: int) -> Iterator[None]:
    """Leave the caller's random state and default dtype as they were."""
    dtype = torch.get_default_dtype()
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        torch.set_default_dtype(torch.float64)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


def to_float64(value: Any) -> Any:
    if isinstance(value, Data):
        return copy.copy(value).apply(to_float64)
    if isinstance(value, Tensor) and value.is_floating_point():
        return value.detach().double().requires_grad_(value.requires_grad)
    return value


def prepare(function: Callable[..., Any]) -> Callable[..., Any]:
    """A float64 copy of a module with its parameters disturbed: a zero bias would hide a fault."""
    if isinstance(function, torch.nn.Module):
        function = copy.deepcopy(function).double()
        with torch.no_grad():
            for parameter in function.parameters():
                size = float(parameter.square().mean().sqrt()) or 1.0
                parameter.add_(torch.randn_like(parameter), alpha=0.2 * size)

    def call(*arguments: Any) -> Any:
        with torch.random.fork_rng():
            torch.manual_seed(0)  # the same dropout mask in every call
            return function(*arguments)

    return call


def compare(found: Tensor, expected: Tensor, tolerance: float, symmetry: str) -> float:
    """Return the largest error as a share of the largest output."""
    found, expected = found.detach(), expected.detach()
    if not (found.isfinite().all() and expected.isfinite().all()):
        raise AssertionError("The output is not finite")
    if not expected.any():
        raise AssertionError("The output is zero, which would pass any symmetry test")
    error = float((found - expected).abs().max() / expected.abs().max())
    if error > tolerance:
        raise AssertionError(
            f"Not equivariant under {symmetry}: the error is {error:.2g} of the largest output, "
            f"and the tolerance is {tolerance:g}"
        )
    return error


def declared(function: Any, *names: str) -> Any:
    """The first of these attributes that ``function`` has."""
    return next((getattr(function, name) for name in names if hasattr(function, name)), None)
