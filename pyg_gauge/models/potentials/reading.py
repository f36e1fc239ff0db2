"""What the readers of SevenNet, Nequix and NequIP share. Their errors follow the file's name."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ... import nn
from ...groups._e3nn import o3
from ...groups.spatial import coupling
from .activations import ACTIVATIONS

Path = tuple[int, int, o3.Irrep]  # an input run, a harmonic's degree, and the result


def unsupported(what: str) -> ValueError:
    return ValueError(f"it has {what}, which is not supported")


def expect_option(name: str, value: Any, choices: Collection[Any]) -> Any:
    if value not in list(choices):
        raise unsupported(f"{name}={value!r}")
    return value


def refuse_unknown(names: Iterable[str], known: Collection[str], what: str = "option") -> None:
    if unknown := [name for name in names if name not in known]:
        raise unsupported(f"the {what} '{unknown[0]}'")


def choose_head(heads: Sequence[str], head: str | None) -> int:
    """The position of ``head``. It may be left out only where there is no choice."""
    if head is None and len(heads) <= 1:
        return 0
    if head is not None and head in heads:
        return heads.index(head)
    if not heads:
        raise ValueError(f"it has no heads or fidelities to choose {head!r} from")
    problem = "several heads" if head is None else f"no head {head!r}"
    raise ValueError(f"it has {problem}. Choose one of {', '.join(heads)} with head= or --head")


class Tensors:
    """A file's tensors, each of which must be taken or be known to hold nothing."""

    def __init__(self, named: Mapping[str, Tensor]) -> None:
        self.left = dict(named)

    def __contains__(self, name: str) -> bool:
        return name in self.left

    def shape(self, name: str) -> tuple[int, ...]:
        if name not in self.left:
            raise ValueError(f"its tensor '{name}' is missing")
        return tuple(self.left[name].shape)

    def take(self, name: str, *shape: int) -> Tensor:
        """In float64, and in the given shape, if any."""
        found, tensor = self.shape(name), self.left.pop(name).double()
        if not tensor.isfinite().all():
            raise ValueError(f"its tensor '{name}' holds NaN or infinity")
        if shape and tensor.numel() != math.prod(shape):
            raise ValueError(f"its tensor '{name}' has the shape {list(found)}, not {list(shape)}")
        return tensor.reshape(shape) if shape else tensor

    def finish(self) -> None:
        """e3nn stores empty weights, and masks that only describe its outputs."""
        left = [n for n, t in self.left.items() if t.numel() and not n.endswith(".output_mask")]
        refuse_unknown(left, (), "tensor")


def find_paths(irreps: o3.Irreps, harmonics: o3.Irreps, wanted: Iterable[o3.Irrep]) -> list[Path]:
    results = set(wanted)
    return [
        (source, harmonic.l, result)
        for source, (_, irrep) in enumerate(irreps)
        for _, harmonic in harmonics
        for result in irrep * harmonic
        if result in results
    ]


def reachable(irreps: o3.Irreps, harmonics: o3.Irreps) -> list[o3.Irrep]:
    """The irreps of their product, in e3nn's order."""
    return sorted({result for _, a in irreps for _, b in harmonics for result in a * b}, key=rank)


def rank(irrep: o3.Irrep) -> tuple[int, int]:
    return irrep.l, irrep.p


def with_signs(
    paths: Sequence[Path], irreps: o3.Irreps, tensors: Tensors, prefix: str
) -> list[list[Any]]:
    """Paths for a ``Layer``, with the signs of the coefficients that e3nn stored at ``prefix``."""
    signs = {}
    for name in [each for each in tensors.left if each.startswith(prefix)]:
        if match := re.search(r"\._w3j_(\d+)_(\d+)_(\d+)$", name):
            degrees = tuple(map(int, match.groups()))
            ours = coupling(*degrees)
            theirs = tensors.take(name, *ours.shape)
            signs[degrees] = 1 if (ours * theirs).sum() > 0 else -1
            if not torch.allclose(ours * signs[degrees], theirs, atol=1e-6):
                raise unsupported(f"coupling coefficients of another convention in '{name}'")
    return [
        [source, degree, str(result), signs.get((irreps[source].ir.l, degree, result.l), 1)]
        for source, degree, result in paths
    ]


def gate_input(irreps: o3.Irreps) -> o3.Irreps:
    """What e3nn's ``Gate`` reads to give ``irreps``."""
    kinds, even = [run.ir for run in irreps], o3.Irrep("0e")
    scalars_first = kinds == sorted(kinds, key=lambda irrep: irrep.l > 0)
    if len(set(kinds)) < len(kinds) or even not in kinds or not scalars_first:
        raise unsupported(f"the features {irreps}")
    gates = sum(count for count, irrep in irreps if irrep.l)
    runs = [(count + gates * (irrep == even), irrep) for count, irrep in irreps]
    return o3.Irreps(sorted(runs, key=lambda run: rank(run[1])))


def gate_activations(scalars: Mapping[str, str], gates: Mapping[str, str]) -> dict[str, Any]:
    """The ``acts`` of a ``Layer``, from names for each parity."""
    expect_option("the activation of odd scalars", scalars["o"], ["tanh"])
    names = {"0e": scalars["e"], "0o": scalars["o"], "gates": gates["e"]}
    return {role: [name, unit_variance_gain(name)] for role, name in names.items()}


@cache
def unit_variance_gain(name: str) -> float:
    """The factor that e3nn gives an activation, which it estimates from a fixed sample."""
    generator = torch.Generator().manual_seed(0)
    sample = torch.randn(1_000_000, generator=generator, dtype=torch.float64, device="cpu")
    function = ACTIVATIONS[expect_option("activation", name, ACTIVATIONS)]
    return float(function(sample).square().mean().rsqrt())


def matrix_shapes(linear: nn.ElementLinear) -> dict[o3.Irrep, tuple[int, int]]:
    """For each irrep, in the order of the inputs, the shape of all its blocks one above another."""
    shapes: dict[o3.Irrep, tuple[int, int]] = {}
    for source, target in linear.pairs:
        rows, field = linear.in_fields.runs[source]
        above, _ = shapes.get(o3.Irrep(field.name), (0, 0))
        shapes[o3.Irrep(field.name)] = above + rows, linear.out_fields.runs[target][0]
    return shapes


def set_matrices(linear: nn.ElementLinear, matrices: Mapping[o3.Irrep, Tensor]) -> None:
    """Fill the weights from ``[..., inputs, outputs]`` of :func:`matrix_shapes`."""
    left = dict(matrices)
    for (source, _), block in zip(linear.pairs, linear.blocks(), strict=True):
        rows, field = linear.in_fields.runs[source]
        irrep = o3.Irrep(field.name)
        block.copy_(left[irrep][..., :rows, :])
        left[irrep] = left[irrep][..., rows:, :]


def split_matrices(
    flat: Tensor, shapes: Mapping[o3.Irrep, tuple[int, ...]]
) -> dict[o3.Irrep, Tensor]:
    parts = flat.split([math.prod(shape) for shape in shapes.values()])
    return {irrep: part.view(shapes[irrep]) for irrep, part in zip(shapes, parts, strict=True)}


def split_sorted(flat: Tensor, linear: nn.ElementLinear) -> dict[o3.Irrep, Tensor]:
    """The matrices of e3nn's ``Linear`` for the same inputs, but sorted and merged."""
    shapes = matrix_shapes(linear)
    return split_matrices(flat, {irrep: shapes[irrep] for irrep in sorted(shapes, key=rank)})


def set_product(linear: nn.ElementLinear, tensors: Tensors, name: str, attributes: Tensor) -> None:
    """From e3nn's fully connected product with each element's row of scalar ``attributes``."""
    count = attributes.size(1)
    shapes = {irrep: (rows, count, n) for irrep, (rows, n) in matrix_shapes(linear).items()}
    parts = split_matrices(tensors.take(name, linear.weight.size(-1) * count), shapes)
    scaled = attributes / math.sqrt(count)
    set_matrices(linear, {k: torch.einsum("ea,iao->eio", scaled, v) for k, v in parts.items()})
