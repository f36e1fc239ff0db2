"""The arguments of a call, as tensors, sizes, and everything else."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from ... import _private
from .steps import CannotReplay


class Arguments:
    """Each argument is a tensor, a ``Data`` or ``Batch``, or a plain value.

    Attributes:
        tensors: All of them, in order.
        sizes: Their dimensions, and any whole numbers.
        kind: All else. Sizes of 0 and 1 are in it too, since torch treats those apart.
    """

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.given = arguments
        self.tensors: list[Tensor] = []
        self.sizes: list[int] = []
        kind: list[Hashable] = []
        for name, value in self.items():
            if isinstance(value, Tensor):
                if value.requires_grad or not _private.is_plain(value):
                    raise CannotReplay(f"The input '{name}' is special, or needs a gradient")
                self.tensors.append(value)
                self.sizes += value.shape
                kind += name, value.dtype, value.device, value.dim()
            elif type(value) is int:
                self.sizes.append(value)
                kind.append(name)
            elif value is None or isinstance(value, bool | float | str | type):
                kind += name, value
            elif isinstance(value, list | tuple) and all(type(v) in (str, int) for v in value):
                kind += name, tuple(value)
            else:
                raise CannotReplay(f"The input '{name}' is a {type(value).__name__}")
        self.kind = *kind, *[size if size < 2 else 2 for size in self.sizes]

    def items(self) -> list[tuple[Any, Any]]:
        items: list[tuple[Any, Any]] = []
        for position, argument in enumerate(self.given):
            if isinstance(argument, Data):
                graphs = getattr(argument, "num_graphs", None)
                items += (position, type(argument)), ("graphs", graphs), *argument.items()
            else:
                items.append((position, argument))
        return items

    def with_tensors(self, tensors: Sequence[Tensor]) -> list[Any]:
        remaining = iter(tensors)

        def replaced(value: Any) -> Any:
            if isinstance(value, Data):
                value = copy.copy(value)
                for key, each in list(value.items()):
                    value[key] = replaced(each)
            return next(remaining) if isinstance(value, Tensor) else value

        return list(map(replaced, self.given))

    def fingerprint(self) -> list[Any]:
        """Changes if a call edits its arguments."""
        return [
            (name, id(value), _private.version(value)) if isinstance(value, Tensor) else name
            for name, value in self.items()
        ]
