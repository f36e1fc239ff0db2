from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptTensor, Size, SparseTensor
from torch_geometric.utils import degree, to_edge_index

from ... import _private
from ..._extras import require
from ...kernels import PreparedGraph, has_kernels
from ...kernels.prepared import adopt, derive, prepared
from . import scatter

PathChoice = Literal["auto", "fused", "message"]
Features = Tensor | tuple[Tensor, Tensor | None]

_LINEAR = ("sum", "add", "mean")
_STEPS = ("propagate", "message", "aggregate", "update")


class Ends(NamedTuple):
    """Rows of nodes, which ``message()`` gets as ``name_j`` and ``name_i`` in either flow."""

    senders: Any
    receivers: Any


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
        path: PathChoice = "auto",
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
        return bool(self._overrides or self.explain or _private.has_message_hooks(self))

    def active_path(self, x: Tensor | None = None) -> Literal["fused", "portable", "message"]:
        """What a call runs. Give ``x`` to account for its device.

        ``"portable"`` is the fused sum in plain torch operations, where no kernel can be built.
        """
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
        if watched or self.path == "message":
            return "message"
        return "fused" if x is None or has_kernels(x) else "portable"

    def why_no_kernel(self) -> str | None:
        """What keeps this layer, as it was built, on the ``message()`` path."""
        return None if self.aggr in _LINEAR else f"aggr={self.aggr!r} has no kernel"

    def fused_aggregate(self, x: Tensor, edge_index: Tensor, receivers: int, **edge: Any) -> Tensor:
        """The sum of ``message()`` at each receiver. Senders are in row 0 of ``edge_index``."""
        raise NotImplementedError

    def aggregate(
        self, inputs: Tensor, index: Tensor, ptr: OptTensor = None, dim_size: Any = None
    ) -> Tensor:
        wanted = self.torch_scatter
        if wanted is None:  # on the CPU, torch's own is twice as fast
            chosen = self.path == "message" or self._is_watched()
            wanted = scatter.INSTALLED and (chosen or not inputs.is_cpu)
        # Compilers and function transforms cannot see into its ops.
        traced = torch.compiler.is_compiling() or _private.in_func_transform()
        if (
            wanted
            and not traced
            and self.aggr in scatter.REDUCTIONS
            and inputs.numel()
            and dim_size
        ):
            return scatter.aggregate(inputs, index, dim_size, str(self.aggr))
        if self.aggr in ("max", "min") and dim_size is not None:
            return scatter.extremes(inputs, index, dim_size, f"a{self.aggr}")
        return super().aggregate(inputs, index, ptr, dim_size)

    def resolve(self, x: Features, edge_index: Any, size: Size) -> tuple[Tensor, Tensor, int]:
        """The senders' features, a prepared ``edge_index`` tensor, and the number of receivers."""
        x, x_receivers = (x, None) if isinstance(x, Tensor) else x
        if x.dim() < 2:
            raise ValueError(f"Expected features of shape [..., nodes, dim], got {list(x.shape)}")
        if isinstance(edge_index, PreparedGraph):
            edge_index = edge_index.edge_index
        sizes = _private.checked_sizes(self, edge_index, size)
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
        return x, prepared(edge_index).long(), receivers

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
            given = {
                name: (each[0], each[1]) if forward else (each[1], each[0])
                for name, each in (edge | {"x": Ends(x, None)}).items()
                if isinstance(each, Ends)
            }
            return self.propagate(edge_index, size=size, **(edge | given))
        edge_index = edge_index if forward else derive(_reversed, edge_index)
        out = self.fused_aggregate(x, edge_index, receivers, **edge)
        if self.aggr == "mean":
            out = out / degree(edge_index[1], receivers, out.dtype).clamp(min=1)[:, None]
        return out


def _reversed(edge_index: Tensor) -> Tensor:
    return adopt(edge_index.flip(0))


def states_sizes(edge_index: Any) -> bool:
    """Whether edges in this form say how many nodes there are."""
    if isinstance(edge_index, EdgeIndex):
        return None not in edge_index.sparse_size()
    is_sparse = isinstance(edge_index, Tensor) and edge_index.layout != torch.strided
    return is_sparse or isinstance(edge_index, SparseTensor)


def check_edge_geom(edge_geom: object, source: str) -> None:
    if edge_geom is None:
        raise ValueError(f"This layer needs the 'edge_geom' that {source} makes")


def check_edge_weight(edge_weight: Tensor, edges: int, dtype: torch.dtype) -> Tensor:
    """Return the factor of each message as a column ``[edges, 1]``."""
    if edge_weight.shape != (edges,):
        raise ValueError(
            f"Expected 'edge_weight' of shape {[edges]}, one number for each edge, "
            f"got {list(edge_weight.shape)}"
        )
    return edge_weight.to(dtype)[:, None]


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
