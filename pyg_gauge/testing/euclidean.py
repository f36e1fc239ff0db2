"""Equivariance under rotations, reflections and translations of space."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..groups._e3nn import o3
from ..groups.spatial import irreps_matrix
from ._compare import compare, declared, prepare, seeded_float64, to_float64

_DATA_TYPES = {"pos": "position", "cell": "1o", "edge_geom": "1o"}


def assert_equivariant(
    function: Callable[..., Any],
    *arguments: Any,
    inputs: Sequence[Any] | None = None,
    output: Any = None,
    reflections: bool = True,
    tolerance: float = 1e-10,
    seed: int = 0,
) -> float:
    """Check that moving the arguments rigidly moves the output alike, and return the error.

    The check runs in float64. A module is copied and its parameters are disturbed; any other
    function must accept float64 itself. Modules of e3nn keep float32 constants unless they were
    built under a float64 default, and then need a ``tolerance`` near 1e-5.

    A type is irreps (``"1o"`` for vectors), ``"position"``, ``"tensor"`` for ``[..., 3, 3]``, or
    ``None`` for what does not change. That of a ``Data`` is a dictionary by attribute, in which
    ``pos``, ``cell`` and ``edge_geom`` may be left out.

    Args:
        function: A module or function.
        arguments: What to call it with.
        inputs: A type for each argument. It may be left out for ``Data``, and for our layers.
        output: The output's type, or a tuple of types. By default it is the function's
            ``irreps_out`` if it has any, and otherwise invariant.
        reflections: Check mirror images too.
        tolerance: The largest error, as a share of the largest output.
        seed: Chooses the motions and the disturbance.
    """
    inputs = _default_inputs(function, arguments) if inputs is None else inputs
    if len(inputs) != len(arguments):
        raise ValueError(f"Got {len(inputs)} types for {len(arguments)} arguments")
    if output is None:
        output = declared(function, "irreps_out", "out_fields", "fields")
    errors = []
    with seeded_float64(seed):
        call, arguments = prepare(function), tuple(map(to_float64, arguments))
        original = call(*(to_float64(each) for each in arguments))
        originals, kinds = (
            (original, output) if isinstance(original, tuple) else ([original], [output])
        )
        for sign in (1, 1, -1) if reflections else (1, 1):
            motion = sign * o3.rand_matrix(), torch.randn(3)
            moved = call(*(_move(a, t, *motion) for a, t in zip(arguments, inputs, strict=True)))
            results = moved if isinstance(moved, tuple) else [moved]
            symmetry = "a rigid motion" if sign > 0 else "a reflection"
            for found, before, kind in zip(
                results, originals, kinds or [None] * len(results), strict=True
            ):
                errors.append(compare(found, _move(before, kind, *motion), tolerance, symmetry))
    return max(errors)


def _default_inputs(function: Any, arguments: tuple[Any, ...]) -> list[Any]:
    features = declared(function, "irreps_in", "in_fields", "fields")
    if any(isinstance(argument, Data) for argument in arguments):
        return [{"x": features} if isinstance(each, Data) else None for each in arguments]
    if features is None:
        raise ValueError("Say how each argument transforms, as in inputs=['8x0e', None, '1o']")
    return [features, None, "1o", *[None] * len(arguments)][: len(arguments)]


def _move(value: Any, kind: Any, matrix: Tensor, shift: Tensor) -> Any:
    if isinstance(value, Data):
        moved = copy.copy(value)
        for key, attribute in (_DATA_TYPES | (kind or {})).items():
            if key in value:
                moved[key] = _move(value[key], attribute, matrix, shift)
        return moved
    if kind is None:
        return value
    if str(kind) == "position":
        return value @ matrix.T.to(value) + shift.to(value)
    if str(kind) == "tensor":
        return matrix.to(value) @ value @ matrix.T.to(value)
    action = irreps_matrix(o3.Irreps(str(kind)), matrix).to(value)
    # A graph's scalar often has no dimension of its own.
    return value * action.item() if len(action) == 1 else value @ action.T
