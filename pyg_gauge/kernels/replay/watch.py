"""Noticing that a module is no longer the one that was recorded."""

from itertools import chain
from operator import is_

import torch
from torch import Tensor

from ... import _private

_TRUSTED = (
    "pyg_gauge.",
    "torch.nn.modules.",
    "torch_geometric.nn.aggr.basic",
    "torch_geometric.nn.dense.linear",
)


class ModuleState:
    """The attributes, hooks and tensors of all submodules. The values of weights may change.

    Attributes:
        is_ours: Whether all its code is this package's or torch's, which never branches on a size.
        has_hooks: Whether Python must see each call.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        modules = list(module.modules())
        self.is_ours = all(type(each).__module__.startswith(_TRUSTED) for each in modules)
        attributes = [vars(each) for each in modules]
        containers = [v for each in attributes for v in each.values() if isinstance(v, dict | list)]
        self._empty = [each for each in containers if not each]
        filled = [each for each in (*attributes, *containers) if each]
        self._live = [each.values() if isinstance(each, dict) else each for each in filled]
        self._values = list(chain.from_iterable(self._live))
        self._tensors = [
            each for each in self._values if isinstance(each, Tensor) and _has_memory(each)
        ]
        self._lengths, self._memory = list(map(len, self._live)), self._describe_memory()
        self.has_hooks = any(map(_private.has_hooks, modules))
        self.is_ours &= not any(_is_foreign_function(each) for each in self._values)
        self.trained = [each for each in module.parameters() if each.requires_grad]

    def _describe_memory(self) -> list[tuple[int, bool]]:
        return [(each.data_ptr(), each.requires_grad) for each in self._tensors]

    def is_current(self) -> bool:
        return (
            not any(self._empty)
            and list(map(len, self._live)) == self._lengths
            and all(map(is_, chain.from_iterable(self._live), self._values))
            and self._describe_memory() == self._memory
        )


def _has_memory(tensor: Tensor) -> bool:
    return _private.is_plain(tensor) and tensor.layout == torch.strided


def _is_foreign_function(value: object) -> bool:
    """Such as an activation, or a user's function in place of a model."""
    origin = getattr(value, "__module__", None) or ""
    return callable(value) and not origin.startswith(("pyg_gauge", "torch"))
