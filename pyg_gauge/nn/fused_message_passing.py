from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptTensor, Size, SparseTensor
from torch_geometric.utils import degree, to_edge_index

from .._extras import require
from ..kernels import has_kernels
from ..kernels.shortcut import has_shortcut, shortcut
from . import _scatter

Path = Literal["auto", "fused", "message"]
Features = Tensor | tuple[Tensor, Tensor | None]

_LINEAR = ("sum", "add", "mean")
_STEPS = ("propagate", "message", "aggregate", "update")
_HOOKS = tuple(f"_{step}_forward_{kind}" for step in _STEPS[:3] for kind in ("hooks", "pre_hooks"))


class FusedMessagePassing(MessagePassing):
    """A layer whose ``message()`` is its definition, and which has a kernel that equals it.

    Args:
        path: ``"fused"``, ``"message"``, or ``"auto"``: the kernel, unless a hook, explain mode or
            a subclass needs to see messages. It can be changed later, as ``conv.path``.
        aggr: ``"sum"`` or ``"mean"``; others do not commute with rotations.
        torch_scatter: Whether the ``message()`` path aggregates on torch-scatter's kernels; by
            default it does where that is installed, except for a CPU layer that merely lacks a
            kernel.
    """

    rotates = True

    def __init__(
        self,
        path: Path = "auto",
        aggr: Any = "sum",
        torch_scatter: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if torch_scatter:
            require("torch_scatter", extra="scatter")
        if self.rotates and aggr not in _LINEAR:
            raise ValueError(
                f"aggr={aggr!r} is not equivariant on features that rotate. Use 'sum' or 'mean'."
            )
        if kwargs.get("node_dim", -2) != -2 or kwargs.get("decomposed_layers", 1) != 1:
            raise ValueError("Fields need their nodes in dimension -2, and cannot be decomposed")
        super().__init__(aggr=aggr, **kwargs)
        self.path, self.torch_scatter = path, torch_scatter
        self._overrides = self._find_overrides()
        self.active_path()

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Keep PyG's generic ``propagate``: its generated one is fixed by a first instance."""

    def _find_overrides(self) -> bool:
        """Whether a subclass redefines a step after the kernel was defined."""
        for cls in type(self).__mro__:
            if "fused_aggregate" in vars(cls):
                break
            if any(step in vars(cls) for step in _STEPS):
                return True
        return False

    def _is_watched(self) -> bool:
        return bool(self._overrides or self.explain or any(getattr(self, h) for h in _HOOKS))

    def active_path(self, x: Tensor | None = None) -> Literal["fused", "message"]:
        """The path that a call takes; give ``x`` to account for its device and dtype."""
        if self.path not in ("auto", "fused", "message"):
            raise ValueError(f"'path' must be 'auto', 'fused' or 'message', got {self.path!r}")
        if (reason := self.why_no_kernel()) is not None:
            if self.path == "fused":
                raise ValueError(f"{reason}. Use path='auto'.")
            return "message"
        watched = self._is_watched()
        if self.path == "fused" and watched:
            raise ValueError(
                "path='fused' would skip a hook, explain mode or an overridden message(). "
                "Use path='auto'."
            )
        if self.path == "auto":
            return "message" if watched or not (x is None or self.has_kernel_for(x)) else "fused"
        return self.path

    def why_no_kernel(self) -> str | None:
        """What keeps this layer, as it was built, on the ``message()`` path."""
        return None if self.aggr in _LINEAR else f"aggr={self.aggr!r} has no kernel"

    def has_kernel_for(self, x: Tensor) -> bool:
        return has_shortcut(x) if self.aggr == "max" else has_kernels(x)

    def fused_aggregate(self, x: Tensor, edge_index: Tensor, receivers: int, **edge: Any) -> Tensor:
        """The sum of ``message()`` at each receiver. Senders are in row 0 of ``edge_index``."""
        raise NotImplementedError

    def fused_maximum(
        self, x: Tensor, edge_index: Tensor, receivers: int, *transport: Tensor, **edge: Any
    ) -> Tensor:
        """The maximum of messages that are the senders' rows, moved as ``transport`` says."""

        def definition(x: Tensor) -> list[Tensor]:
            messages = self.message(x.index_select(-2, edge_index[0]), **edge)
            return [self.aggregate(messages, edge_index[1], dim_size=receivers)]

        if not has_shortcut(x):
            return definition(x)[0]
        from ..kernels.cpu.maximum import Maximum  # Numba takes a while to import

        loops = Maximum(edge_index, receivers, transport)
        return shortcut(loops, definition, x, edge_index=edge_index)[0]

    def aggregate(
        self, inputs: Tensor, index: Tensor, ptr: OptTensor = None, dim_size: Any = None
    ) -> Tensor:
        wanted = self.torch_scatter
        if wanted is None:  # on the CPU, torch's own is twice as fast
            chosen = self.path == "message" or self._is_watched()
            wanted = _scatter.INSTALLED and (chosen or not inputs.is_cpu)
        # Compilers and function transforms cannot see into its ops.
        traced = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
        if (
            wanted
            and not traced
            and self.aggr in _scatter.REDUCTIONS
            and inputs.numel()
            and dim_size
        ):
            return _scatter.aggregate(inputs, index, dim_size, str(self.aggr))
        if self.aggr in ("max", "min") and dim_size is not None:
            return _extremes(inputs, index, dim_size, f"a{self.aggr}")
        return super().aggregate(inputs, index, ptr, dim_size)

    def resolve(self, x: Features, edge_index: Any, size: Size) -> tuple[Tensor, Tensor, int]:
        """The senders' features, a plain ``edge_index``, and the number of receivers."""
        x, x_receivers = (x, None) if isinstance(x, Tensor) else x
        if x.dim() < 2:
            raise ValueError(f"Expected features of shape [..., nodes, dim], got {list(x.shape)}")
        sizes = self._check_input(edge_index, size)
        if isinstance(edge_index, EdgeIndex):
            sizes = [a if a is not None else b for a, b in zip(size or sizes, sizes, strict=True)]
            edge_index = edge_index.as_tensor()
        elif isinstance(edge_index, SparseTensor) or edge_index.layout != torch.strided:
            edge_index = to_edge_index(edge_index)[0].flip(0)
        senders, receivers = sizes if self.flow == "source_to_target" else sizes[::-1]
        for count, features in ((senders, x), (receivers, x_receivers)):
            if count is not None and features is not None and count != features.size(-2):
                raise ValueError(
                    f"'size' says {count} nodes, but features have {features.size(-2)}"
                )
        if receivers is None:
            receivers = (x if x_receivers is None else x_receivers).size(-2)
        return x, edge_index.long(), receivers

    @staticmethod
    def own_features(x: Features, receivers: int) -> Tensor | None:
        """The receivers' features, if they were given or the receivers are the senders."""
        if isinstance(x, Tensor):
            return x if x.size(-2) == receivers else None
        return x[1]

    def gather(self, x: Tensor, edge_index: Tensor, receivers: int, **edge: Any) -> Tensor:
        """Aggregate messages on the active path, from the results of :meth:`resolve`."""
        forward = self.flow == "source_to_target"
        if self.active_path(x) == "message":
            size = (x.size(-2), receivers) if forward else (receivers, x.size(-2))
            pair = (x, None) if forward else (None, x)
            return self.propagate(edge_index, size=size, x=pair, **edge)
        edge_index = edge_index if forward else edge_index.flip(0)
        out = self.fused_aggregate(x, edge_index, receivers, **edge)
        if self.aggr == "mean":
            out = out / degree(edge_index[1], receivers, out.dtype).clamp(min=1)[:, None]
        return out


def _extremes(messages: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    """PyG's starts from zeros, and torch then gives those a share of the gradient of a zero."""
    start = messages.new_full((*messages.shape[:-2], size, messages.size(-1)), torch.nan)
    places = index[:, None].expand_as(messages)
    out = start.scatter_reduce(-2, places, messages, reduce, include_self=False)
    return out.masked_fill(degree(index, size)[:, None] == 0, 0)


def check_edge_geom(edge_geom: object, source: str) -> None:
    if edge_geom is None:
        raise ValueError(f"This layer needs the 'edge_geom' that {source} makes")


def check_edge_attr(edge_attr: Tensor | None, edge_dim: int | None, edges: int) -> Tensor | None:
    """Return invariant edge features as ``[edges, edge_dim]``."""
    if edge_attr is None:
        if edge_dim:
            raise ValueError(f"This layer was built with edge_dim={edge_dim} and needs 'edge_attr'")
        return None
    edge_attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
    if not edge_dim:
        raise ValueError(f"Build the layer with edge_dim={edge_attr.size(-1)} to use 'edge_attr'")
    if edge_attr.shape != (edges, edge_dim):
        raise ValueError(
            f"Expected 'edge_attr' of shape {[edges, edge_dim]}, got {list(edge_attr.shape)}"
        )
    return edge_attr
