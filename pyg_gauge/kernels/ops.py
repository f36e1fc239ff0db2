"""The ``torch.library`` op behind every layer, and its derivatives of every order."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from .. import _private
from .backends import backend_for
from .forms import EdgeProduct, Form
from .forms.kinds import directional_derivative
from .forms.registry import find, spell_out
from .prepared import prepared
from .splitting import simplify
from .wiring import Wiring, check_arguments, missing_rows

library = torch.library.Library("pyg_gauge", "DEF")
library.define(
    "partials(str form, int[] wanted, Tensor? edge_index, Tensor? lookup, Tensor[] operands, "
    "Tensor? species=None) -> Tensor[]"
)
partials_op = torch.ops.pyg_gauge.partials.default
HALF_DTYPES = torch.float16, torch.bfloat16
# The arguments of _Partials.apply before the operands: the key, what is wanted, and the wiring.
_LEADING = 2 + len(Wiring._fields)
_WEIGHTS_ARE_FIXED = ContextVar("weights_are_fixed", default=False)


@contextmanager
def fixed_weights() -> Iterator[None]:
    """Forms take parameters as constants, so autograd keeps nothing just for their gradients."""
    token = _WEIGHTS_ARE_FIXED.set(True)
    try:
        yield
    finally:
        _WEIGHTS_ARE_FIXED.reset(token)


def contract(
    form: Form,
    operands: Sequence[Tensor | None],
    edge_index: Tensor | None = None,
    lookup: Tensor | None = None,
    receivers: int | None = None,
    species: Tensor | None = None,
) -> Tensor:
    """Return the derivative of ``form`` by the one operand that is given as ``None``.

    Args:
        form: What to differentiate. It must be linear in that operand.
        operands: ``[..., nodes, width]`` or ``[..., edges, width]``, where a batch may also share
            its edge rows; ``[rows, width]`` for a table; ``[width]`` for what is shared.
        edge_index: ``[2, edges]``, with the senders first, if the form needs a graph.
        lookup: ``[edges]``, the row of each ``Index.LOOKUP`` operand that an edge reads.
        receivers: The number of nodes or table rows of the result, where no operand tells it. By
            default a graph has as many receivers as senders.
        species: ``[receivers]``, the row of each ``Index.SPECIES`` operand that a receiver reads.
    """
    given = [operand for operand in operands if operand is not None]
    if not given or not len(given) + 1 == len(operands) == len(form.operands):
        raise ValueError(f"Expected {len(form.operands)} operands, with None for one of them")
    first, missing = given[0], [operand is None for operand in operands].index(True)
    if form.operands[missing].polynomial:
        raise ValueError(f"The form is not linear in '{form.operands[missing].name}'")
    if [operand for operand in given if operand.dtype in HALF_DTYPES]:
        # Sums over edges need float32. Under autocast they stay so, as torch's own sums do.
        wide = [t.float() if t is not None and t.dtype in HALF_DTYPES else t for t in operands]
        out = contract(form, wide, edge_index, lookup, receivers, species)
        return out if torch.is_autocast_enabled(first.device.type) else out.to(first.dtype)
    wiring = Wiring(None if edge_index is None else prepared(edge_index), lookup, species)
    rows = missing_rows(form, missing, operands, wiring, receivers)
    # The op reads nothing but the shape of the operand that it differentiates by.
    shape = first.new_empty(()).expand(*rows, form.operands[missing].width)
    tensors = [shape if operand is None else _with_dense_rows(operand) for operand in operands]
    key = spell_out(form.key) if torch.compiler.is_exporting() else form.key
    return _partials(key, (missing,), wiring, tensors)[0]


def _with_dense_rows(tensor: Tensor) -> Tensor:
    """Kernels read slices of columns in place. Others are copied here, not for each derivative."""
    return tensor if tensor.dim() == 2 and tensor.stride(1) == 1 else tensor.contiguous()


def _partials(
    key: str, wanted: Sequence[int], wiring: Wiring, operands: Sequence[Tensor]
) -> Sequence[Tensor]:
    if torch.compiler.is_dynamo_compiling():
        return partials_op(key, wanted, wiring.edge_index, wiring.lookup, operands, wiring.species)
    # torch.func cannot see a Function that sits behind the dispatcher.
    if _private.in_func_transform():
        return _Partials.apply(key, tuple(wanted), *wiring, *operands)
    if _WEIGHTS_ARE_FIXED.get():
        operands = [t.detach() if isinstance(t, torch.nn.Parameter) else t for t in operands]
    if torch.is_grad_enabled() or _private.in_forward_ad():
        return _apply(key, wanted, *wiring, *map(_private.unwrap_if_dead, operands))
    return _Partials.forward(key, wanted, *wiring, *operands)


def _moved(
    key: str,
    operand: int,
    direction: Tensor,
    wanted: list[int],
    wiring: Wiring,
    operands: list[Tensor],
) -> dict[int, Tensor]:
    """How the partials by ``wanted`` change as one operand moves in a ``direction``.

    Second derivatives are symmetric, so this serves the backward and the forward mode alike.
    """
    form = find(key)
    if form.operands[operand].polynomial:
        assert isinstance(form, EdgeProduct)
        key, operands = directional_derivative(form, operand).key, [*operands, direction]
    else:
        wanted = [i for i in wanted if i != operand]
        operands = [*operands[:operand], direction, *operands[operand + 1 :]]
    results = _partials(key, wanted, wiring, operands) if wanted else ()
    return dict(zip(wanted, results, strict=True))


def _accumulate(sums: dict[int, Tensor], addends: dict[int, Tensor]) -> None:
    """All of them are results of the op that nobody else holds, so sums may overwrite them."""
    for i, addend in addends.items():
        if i not in sums:
            sums[i] = addend
        elif _private.is_constant(sums[i], addend):
            sums[i].add_(addend)
        else:
            sums[i] = sums[i] + addend


def _saved(ctx: Any) -> tuple[Wiring, list[Tensor]]:
    edge_index, lookup, species, *operands = ctx.saved_tensors
    return Wiring(edge_index, lookup, species), operands


class _Partials(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        key, wanted, edge_index, lookup, species, *operands = arguments
        if _private.is_eager(*operands):  # the dispatcher takes longer than a small kernel
            return tuple(evaluate(key, wanted, edge_index, lookup, operands, species))
        with _private.below_autograd():
            return tuple(partials_op(key, wanted, edge_index, lookup, operands, species))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.key, ctx.wanted, *tensors = inputs
        ctx.save_for_forward(*tensors)
        # The derivative by an operand does not read it. That frees the sums before a fixed mixing.
        moving = [i for i, needs in enumerate(ctx.needs_input_grad[_LEADING:]) if needs]
        if len(moving) == 1 and not find(ctx.key).reads(moving[0], (*moving,)):
            place = len(Wiring._fields) + moving[0]
            tensors[place] = tensors[place].new_empty(()).expand(tensors[place].shape)
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        wiring, operands = _saved(ctx)
        # A pass for forces skips the weights. Asking is slow for a leaf, and the first operand
        # is as a rule the features, whose gradient is needed.
        needed = [
            i
            for i, (node, _) in enumerate(ctx.next_functions[-len(operands) :])
            if node is not None and (i == 0 or _private.backward_needs(node))
        ]
        gradients: dict[int, Tensor] = {}
        for output, cotangent in zip(ctx.wanted, cotangents, strict=True):
            if cotangent is not None:
                _accumulate(gradients, _moved(ctx.key, output, cotangent, needed, wiring, operands))
        return *[None] * _LEADING, *map(gradients.get, range(len(operands)))

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        wiring, operands = _saved(ctx)
        sums: dict[int, Tensor] = {}
        for operand, tangent in enumerate(tangents[_LEADING:]):
            if tangent is not None:
                wanted = list(ctx.wanted)
                _accumulate(sums, _moved(ctx.key, operand, tangent, wanted, wiring, operands))
        return tuple(sums[i] if i in sums else torch.zeros_like(operands[i]) for i in ctx.wanted)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *arguments: Any) -> Any:
        key, wanted, *wiring = arguments[:_LEADING]
        form, operands, dims = find(key), arguments[_LEADING:], in_dims[_LEADING:]
        mapped = [i for i, dim in enumerate(dims) if dim is not None]
        rows = [i.is_node or not (form.needs_graph or i.is_table) for i in form.indices]
        shared_edges = all(
            is_row or operand.dim() <= 2 for is_row, operand in zip(rows, operands, strict=True)
        )
        same_graph = all(dim is None for dim in in_dims[2:_LEADING])
        if same_graph and shared_edges and all(rows[i] for i in (*wanted, *mapped)):
            batch = [
                _batch_first(operand, dim, info.batch_size) if is_row else operand
                for operand, dim, is_row in zip(operands, dims, rows, strict=True)
            ]
            results = _Partials.apply(key, wanted, *wiring, *batch)
        else:
            results = map_samples(_Partials.apply, info.batch_size, in_dims, arguments)
        return results, (0,) * len(results)


def _batch_first(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def map_samples(
    function: Any, count: int, in_dims: Sequence[Any], arguments: Sequence[Any]
) -> tuple[Tensor, ...]:
    """What ``vmap`` comes to for a function with several results, one sample at a time."""

    def sample(n: int) -> list[Any]:
        pairs = zip(arguments, in_dims, strict=True)
        return [each.select(dim, n) if isinstance(dim, int) else each for each, dim in pairs]

    results = [function(*sample(n)) for n in range(count)]
    return tuple(torch.stack(column) for column in zip(*results, strict=True))


_apply = _private.quick_apply(_Partials)


def evaluate(
    key: str,
    wanted: Sequence[int],
    edge_index: Tensor | None,
    lookup: Tensor | None,
    operands: Sequence[Tensor],
    species: Tensor | None = None,
) -> list[Tensor]:
    """The op itself, below autograd."""
    form, wiring = find(key), Wiring(edge_index, lookup, species)
    check_arguments(form, operands, wiring)
    return simplify(backend_for(operands[0]).partials, form, tuple(wanted), operands, wiring)


def _dispatched(
    key: str, wanted: list[int], edges: Any, lookup: Any, operands: Any, species: Any = None
) -> list[Tensor]:
    if len(set(wanted).intersection(range(len(operands)))) != len(wanted):
        raise ValueError(f"Expected distinct operands to differentiate by, got {wanted}")
    return evaluate(key, wanted, edges, lookup, operands, species)


def _differentiable(
    key: str, wanted: list[int], edges: Any, lookup: Any, operands: Any, species: Any = None
) -> list[Tensor]:
    return list(_partials(key, wanted, Wiring(edges, lookup, species), operands))


def _vectorized(
    key: str, wanted: list[int], edges: Any, lookup: Any, operands: Any, species: Any = None
) -> list[Tensor]:
    def on_sample(sample: list[Tensor]) -> list[Tensor]:
        return partials_op(key, wanted, edges, lookup, sample, species)

    return _private.map_old_batches(on_sample, operands)


def _describe(
    key: str, wanted: list[int], edges: Any, lookup: Any, operands: Any, species: Any = None
) -> list[Tensor]:
    return [operands[i].new_empty(operands[i].shape) for i in wanted]


library.impl("partials", _dispatched, "CompositeExplicitAutograd")
library.impl("partials", _differentiable, "Autograd")
library.impl("partials", _vectorized, "Batched")
torch.library.register_fake("pyg_gauge::partials", _describe, lib=library)
