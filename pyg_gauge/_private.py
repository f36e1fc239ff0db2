"""Every private name of torch, PyG, Numba and Lightning that we call.

``tests/test_private.py`` pins each. The only others are methods that subclasses override, such as
``Module._apply``.
"""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_unflatten

__all__ = ["TorchDispatchMode", "tree_flatten", "tree_unflatten"]

_PLAIN_TYPES = Tensor, torch.nn.Parameter
_PYG_HOOKS = [
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate")
    for kind in ("hooks", "pre_hooks")
]

# torch: what is watching


def in_func_transform() -> bool:
    return torch._C._are_functorch_transforms_active()


def in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def is_traced() -> bool:
    """Whether a compiler, a function transform or a dispatch mode follows each operation."""
    return bool(
        torch.compiler.is_compiling()
        or in_func_transform()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    )


def is_plain(tensor: Tensor) -> bool:
    """Whether it has memory of its own, unlike a subclass or a transform's wrapper."""
    return type(tensor) in _PLAIN_TYPES and not _functorch.is_legacy_batchedtensor(tensor)


def is_eager(*tensors: Tensor) -> bool:
    """Whether their memory may be read: nothing but ordinary autograd watches their use."""
    return not (is_traced() or in_forward_ad()) and all(map(is_plain, tensors))


def is_constant(*tensors: Tensor) -> bool:
    """Whether they are just their values: nothing traces or differentiates what is made of them."""
    return is_eager(*tensors) and not any(each.requires_grad for each in tensors)


def version(tensor: Tensor) -> int | None:
    """How often torch has written to it, or ``None`` where it does not count."""
    return None if tensor.is_inference() else tensor._version


def is_implicit_zero(tensor: Tensor) -> bool:
    return tensor._is_zerotensor()


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether anybody watches the module's calls, its gradients or its messages."""
    kinds = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    return any(getattr(module, name, None) for name in (*kinds, *_PYG_HOOKS))


# torch: autograd and function transforms

below_autograd = torch._C._AutoDispatchBelowAutograd
without_autocast = torch._C._DisableAutocast
outside_func_transforms = torch._C._DisableFuncTorch
unwrap_if_dead = _functorch.unwrap_if_dead


def assert_later(condition: Tensor, message: str) -> None:
    """An assertion that a GPU makes when it gets there, and that a compiler can trace."""
    torch._assert_async(condition, message)


def quick_apply(function: Any) -> Callable[..., Any]:
    """``Function.apply`` without its look at the signature, which outlasts a small kernel."""
    return super(torch.autograd.Function, function).apply


def backward_needs(node: Any) -> bool:
    """Whether the running backward pass uses the gradient that goes to this node."""
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # raised for a leaf that autograd.grad was asked for
        return True


def plain_values(tensor: Tensor) -> Tensor | None:
    """What lies inside the wrappers of ``torch.func``, or ``None`` if ``vmap`` maps over it."""
    while _functorch.is_functorch_wrapped_tensor(tensor):
        if _functorch.is_batchedtensor(tensor):
            return None
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def map_old_batches(
    function: Callable[[list[Tensor]], Sequence[Tensor]], tensors: Sequence[Tensor]
) -> list[Tensor]:
    """Call ``function`` on each sample of the older ``vmap``, which ``vectorize=True`` uses."""
    level = torch._C._vmapmode_increment_nesting() - 1
    torch._C._vmapmode_decrement_nesting()
    batched = list(map(_functorch.is_legacy_batchedtensor, tensors))
    size = len(torch._remove_batch_dim(tensors[batched.index(True)], level, 1, 0))
    stacks = [torch._remove_batch_dim(each, level, size, 0) for each in tensors]
    results = zip(*(function([stack[n] for stack in stacks]) for n in range(size)), strict=True)
    return [torch._add_batch_dim(torch.stack(column), 0, level) for column in results]


def schema(op: Any) -> Any:
    """The arguments and results of one overload of an op."""
    return op._schema


def bare_function(op: Any) -> Callable[..., Any]:
    """The overload without the Python frame around it."""
    return op._op


# torch: operations

to_copy_op = torch.ops.aten._to_copy  # what ``Tensor.to`` dispatches
add_to_each = torch._foreach_add_
multiply_each = torch._foreach_mul_


# PyG


def has_message_hooks(layer: Any) -> bool:
    return any(getattr(layer, name) for name in _PYG_HOOKS)


def checked_sizes(layer: Any, edge_index: Any, size: Any) -> list[int | None]:
    """PyG's check of an ``edge_index``, and the numbers of nodes that it or ``size`` states."""
    return layer._check_input(edge_index, size)


def describe_attributes(batch: Any, keys: Sequence[str], counts: Tensor) -> None:
    """Tell ``to_data_list`` how many rows of these attributes each graph has."""
    if hasattr(batch, "_slice_dict"):  # new dictionaries, since the caller's batch shares them
        starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        batch._slice_dict = batch._slice_dict | dict.fromkeys(keys, starts)
        batch._inc_dict = batch._inc_dict | dict.fromkeys(keys, torch.zeros_like(counts))
        batch._inc_dict["edge_index"] = batch.ptr[:-1].cpu()


def transform_name(transform: Any) -> str:
    """A ``repr`` without addresses, by which PyG tells transforms apart."""
    from torch_geometric.data.dataset import _repr

    return _repr(transform)


def collated(dataset: Any) -> Any:
    """The one ``Data`` that holds all of an ``InMemoryDataset``."""
    return dataset._data


# Lightning


def leave_signals_alone(trainer: Any) -> None:
    """Keep a trainer from installing its signal handlers, for which it has no option."""
    trainer._signal_connector.register_signal_handlers = lambda: None


# Numba, which takes a while to import


def cache_numba_code(
    dispatcher: Any, load: Callable[[Any], bytes | None], store: Callable[[Any, bytes], Any]
) -> None:
    """Keep a jitted function's machine code by ``load`` and ``store``, not in Numba's cache."""
    from numba.core import serialize
    from numba.core.caching import NullCache
    from numba.core.compiler import CompileResult
    from numba.core.runtime import rtsys

    class Cache(NullCache):
        def load_overload(self, signature: Any, context: Any) -> Any:
            # Compiled code needs just the runtime. Numba would import its whole compiler here.
            rtsys.initialize(context)
            stored = load((signature, context.codegen().magic_tuple()))
            return stored and CompileResult._rebuild(context, *pickle.loads(stored))

        def save_overload(self, signature: Any, result: Any) -> None:
            store((signature, result.codegen.magic_tuple()), serialize.dumps(result._reduce()))

    dispatcher._cache = Cache()


def compile_numba_under(dispatcher: Any, lock: Any) -> None:
    """Hold ``lock`` while a call finds the types of its arguments, and loads or compiles code."""
    compile_for = dispatcher._compile_for_args

    def locked(*arguments: Any) -> Any:
        with lock:
            return compile_for(*arguments)

    dispatcher._compile_for_args = locked


def numba_trailing_zeros() -> Any:
    from numba.cpython.unsafe.numbers import trailing_zeros

    return trailing_zeros
