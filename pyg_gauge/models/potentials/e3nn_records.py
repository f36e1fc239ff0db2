"""What the pickled modules of e3nn compute, read from their stand-ins."""

import io
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...groups._e3nn import o3
from .reading import Tensors, unsupported, with_signs
from .torch_file import StandIn, children, load_pickle, load_torch_file


class Matrix(NamedTuple):
    """One block of a linear map, with its normalisation multiplied in."""

    out: int  # the run that it writes
    values: Tensor  # [inputs, outputs], or [elements, inputs, outputs]


def _items(record: StandIn) -> Sequence[Any]:
    """Those of a subclass of ``tuple``, which pickle hands one tuple or, if it is named, each."""
    return record.arguments[0] if len(record.arguments) == 1 else record.arguments


def irreps(record: StandIn) -> o3.Irreps:
    return o3.Irreps(
        [(count, tuple(_items(irrep))) for count, irrep in map(_items, _items(record))]
    )


def linear_matrices(linear: StandIn) -> list[Matrix]:
    """The blocks of an ``o3.Linear``."""
    instructions = [_items(each) for each in linear.instructions]
    if any(source < 0 for source, *_ in instructions):
        raise unsupported("a Linear with biases")
    parts = linear.weight.double().split([math.prod(shape) for _, _, shape, _ in instructions])
    return [
        Matrix(out, factor * part.reshape(shape))
        for (_, out, shape, factor), part in zip(instructions, parts, strict=True)
    ]


def element_matrices(product: StandIn) -> list[Matrix]:
    """The blocks of a ``FullyConnectedTensorProduct`` whose second input is one-hot."""
    instructions, outputs = (
        [_items(each) for each in product.instructions],
        irreps(product.irreps_out),
    )
    parts = product.weight.double().split([math.prod(shape) for *_, shape in instructions])
    return [
        Matrix(out, factor / math.sqrt(outputs[out].ir.dim) * part.reshape(shape).transpose(0, 1))
        for (_, _, out, _, _, factor, shape), part in zip(instructions, parts, strict=True)
    ]


def flat_weight(matrices: Sequence[Matrix], gain: float = 1.0) -> Tensor:
    """The weight with which an ``ElementLinear`` of this ``gain`` applies these matrices."""
    fan_in: Counter[int] = Counter()
    for out, values in matrices:
        fan_in[out] += values.size(-2)
    parts = [values.flatten(-2) * (math.sqrt(fan_in[out]) / gain) for out, values in matrices]
    return torch.cat(parts, dim=-1)


def silu_factor(activation: Any) -> float:
    """The constant that ``normalize2mom`` multiplies SiLU by. e3nn estimates it at random."""
    function: Any = getattr(activation, "f", None)
    name = getattr(function, "origin", "none")
    if name not in ("torch.nn.functional.silu", "torch.nn.modules.activation.SiLU"):
        is_built_in = name == "builtins.getattr"  # as torch.tanh is pickled
        raise unsupported(f"the activation {function.arguments[1] if is_built_in else name}")
    return 1.0 if activation.state["_is_id"] else float(activation.cst)


def perceptron(network: StandIn) -> tuple[dict[str, Any], list[Tensor]]:
    """The arguments and the weights of the ``RadialNetwork`` that a ``FullyConnectedNet`` is."""
    *hidden, last = layers = list(children(network).values())
    if last.act is not None:
        raise unsupported("a radial network that ends with an activation")
    gains = [(layer.h_in * layer.var_in) ** -0.5 for layer in layers]
    for number, layer in enumerate(hidden):
        gains[number + 1] *= silu_factor(layer.act) * math.sqrt(layer.var_out)
    gains[-1] *= math.sqrt(last.var_out)
    sizes = [layer.h_in for layer in layers] + [last.h_out]
    return {"sizes": sizes, "gains": gains}, [layer.weight for layer in layers]


def channelwise_paths(product: StandIn) -> list[tuple[int, int, int, float]]:
    """The instructions of a ``uvu`` product with harmonics, as multiples of our 3j symbols.

    Releases of e3nn differ in the signs of some symbols, so those in the file decide.
    """
    first, second, outputs = map(
        irreps, (product.irreps_in1, product.irreps_in2, product.irreps_out)
    )
    instructions = [_items(each) for each in product.instructions]
    for a, b, out, mode, has_weight, *_ in instructions:
        if mode != "uvu" or not has_weight or second[b].mul != 1:
            raise unsupported(f"a tensor product with the instruction {a, b, out, mode}")
    paths = [(a, second[b].ir.l, outputs[out].ir) for a, b, out, *_ in instructions]
    stored = Tensors({f"conv_tp.{k}": v for k, v in compiled_constants(product).items()})
    signed = zip(with_signs(paths, first, stored, "conv_tp"), instructions, strict=True)
    return [
        (a, degree, out, sign * float(factor))
        for (a, degree, _, sign), (_, _, out, _, _, factor, _) in signed
    ]


def compiled_constants(product: StandIn) -> dict[str, Any]:
    """The tensors inside a product's generated module, whose code is not looked at."""
    archive = product.state["__codegen__"]["_compiled_main_left_right"]
    kind, content = archive if isinstance(archive, tuple) else ("torchscript", archive)
    if kind == "fx":
        return load_pickle(content).arguments[0]["_buffers"]
    if kind != "torchscript":
        raise unsupported(f"a tensor product that e3nn saved as '{kind}'")
    return load_torch_file(io.BytesIO(content)).state
