"""The ``torch.library`` op behind every layer, and its derivatives of every order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import unwrap_if_dead
from torch.autograd import forward_ad

from .backends import backend_for
from .checks import check_arguments
from .forms import Form
from .memo import is_constant
from .registry import find, spell_out

_library = torch.library.Library("pyg_gauge", "DEF")
_library.define(
    "partials(str form, int[] wanted, Tensor? edge_index, Tensor? lookup, Tensor[] operands)"
    " -> Tensor[]"
)
_op = torch.ops.pyg_gauge.partials.default
_HALVES = torch.float16, torch.bfloat16


def contract(
    form: Form,
    operands: Sequence[Tensor | None],
    edge_index: Tensor | None = None,
    lookup: Tensor | None = None,
    receivers: int | None = None,
) -> Tensor:
    """Return the derivative of ``form`` by the receiver operand that is given as ``None``.

    The first operand sets the leading shape, except for the number of ``receivers`` in a graph.
    """
    first = operands[0]
    assert first is not None
    if any(operand is not None and operand.dtype in _HALVES for operand in operands):
        # Sums over edges need float32. Under autocast they stay so, as torch's own sums do.
        wide = [t.float() if t is not None and t.dtype in _HALVES else t for t in operands]
        out = contract(form, wide, edge_index, lookup, receivers)
        return out if torch.is_autocast_enabled(first.device.type) else out.to(first.dtype)
    missing = [operand is None for operand in operands].index(True)
    rows = first.shape[:-1] if receivers is None else (*first.shape[:-2], receivers)
    # The op reads nothing but the shape of the operand that it differentiates by.
    shape = first.new_empty(()).expand(*rows, form.operands[missing].width)
    # Copied once here, a strided operand is not copied again for each derivative.
    tensors = [shape if operand is None else operand.contiguous() for operand in operands]
    key = spell_out(form.key) if torch.compiler.is_exporting() else form.key
    return _partials(key, (missing,), edge_index, lookup, tensors)[0]


def _partials(
    key: str,
    wanted: Sequence[int],
    edge_index: Tensor | None,
    lookup: Tensor | None,
    operands: Sequence[Tensor],
) -> Sequence[Tensor]:
    if torch.compiler.is_dynamo_compiling():
        return _op(key, wanted, edge_index, lookup, operands)
    # torch.func cannot see a Function that sits behind the dispatcher.
    if torch._C._are_functorch_transforms_active():
        return _Partials.apply(key, tuple(wanted), edge_index, lookup, *operands)
    if torch.is_grad_enabled() or forward_ad._current_level >= 0:
        return _apply(key, wanted, edge_index, lookup, *map(unwrap_if_dead, operands))
    return _Partials.forward(key, wanted, edge_index, lookup, *operands)


def _is_needed(node: Any) -> bool:
    """Whether this backward pass uses a gradient; one for forces skips the weights."""
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # raised for a leaf that autograd.grad was asked for
        return True


def _add(first: Tensor | None, second: Tensor) -> Tensor:
    """Both are fresh results of the op."""
    if first is None:
        return second
    return first.add_(second) if is_constant(first, second) else first + second


class _Partials(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(_op(*arguments[:4], arguments[4:]))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.key, ctx.wanted = inputs[:2]
        ctx.save_for_backward(*inputs[2:])
        ctx.save_for_forward(*inputs[2:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        edge_index, lookup, *operands = ctx.saved_tensors
        nodes = ctx.next_functions[-len(operands) :]
        # Asking is slow for a leaf, and features that need a gradient nearly always get one.
        needed = [
            i
            for i, (node, _) in enumerate(nodes)
            if node is not None and (i == 0 or _is_needed(node))
        ]
        gradients: list[Tensor | None] = [None] * len(operands)
        for output, cotangent in zip(ctx.wanted, cotangents, strict=True):
            wanted = [i for i in needed if i != output]
            if cotangent is None or not wanted:
                continue
            swapped = [*operands[:output], cotangent, *operands[output + 1 :]]
            results = _partials(ctx.key, wanted, edge_index, lookup, swapped)
            for i, result in zip(wanted, results, strict=True):
                gradients[i] = _add(gradients[i], result)
        return None, None, None, None, *gradients

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        edge_index, lookup, *operands = ctx.saved_tensors
        sums: dict[int, Tensor] = {}
        for moved, tangent in enumerate(tangents[4:]):
            wanted = [i for i in ctx.wanted if i != moved]
            if tangent is None or not wanted:
                continue
            swapped = [*operands[:moved], tangent, *operands[moved + 1 :]]
            results = _partials(ctx.key, wanted, edge_index, lookup, swapped)
            for i, result in zip(wanted, results, strict=True):
                sums[i] = _add(sums.get(i), result)
        return tuple(sums[i] if i in sums else torch.zeros_like(operands[i]) for i in ctx.wanted)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *arguments: Any) -> Any:
        key, wanted, *tensors = arguments
        dims = in_dims[2:]
        on_nodes = [False, False, *(operand.index.is_node for operand in find(key).operands)]
        if all(on_nodes[i + 2] for i in wanted) and all(
            node or dim is None for node, dim in zip(on_nodes, dims, strict=True)
        ):
            for i, dim in enumerate(dims):
                if dim is not None:
                    tensors[i] = tensors[i].movedim(dim, 0)
                elif on_nodes[i]:
                    tensors[i] = tensors[i].expand(info.batch_size, *tensors[i].shape)
            results = _Partials.apply(key, wanted, *tensors)
        else:
            samples = [
                _Partials.apply(
                    key,
                    wanted,
                    *(
                        t if d is None else t.select(d, n)
                        for t, d in zip(tensors, dims, strict=True)
                    ),
                )
                for n in range(info.batch_size)
            ]
            results = tuple(torch.stack(column) for column in zip(*samples, strict=True))
        return results, (0,) * len(results)


# Function.apply inspects the signature on every call, which takes longer than a small kernel.
_apply = super(torch.autograd.Function, _Partials).apply


def _differentiable(
    key: str,
    wanted: list[int],
    edge_index: Tensor | None,
    lookup: Tensor | None,
    operands: list[Tensor],
) -> list[Tensor]:
    return list(_partials(key, wanted, edge_index, lookup, operands))


def _evaluate(
    key: str,
    wanted: list[int],
    edge_index: Tensor | None,
    lookup: Tensor | None,
    operands: list[Tensor],
) -> list[Tensor]:
    form = find(key)
    check_arguments(form, operands, edge_index, lookup)
    if operands[0].dtype not in (torch.float32, torch.float64):
        raise TypeError(f"Expected floating-point features, got {operands[0].dtype}")
    return backend_for(operands[0])(form, tuple(wanted), operands, edge_index, lookup)


def _describe(
    key: str,
    wanted: list[int],
    edge_index: Tensor | None,
    lookup: Tensor | None,
    operands: list[Tensor],
) -> list[Tensor]:
    return [operands[i].new_empty(operands[i].shape) for i in wanted]


_library.impl("partials", _evaluate, "CompositeExplicitAutograd")
_library.impl("partials", _differentiable, "Autograd")
torch.library.register_fake("pyg_gauge::partials", _describe, lib=_library)
