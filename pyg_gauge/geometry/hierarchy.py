"""A surface at several resolutions."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..groups import PlanarGroup
from .surface_edges import SurfaceEdges, center_edges, singular_nodes


class Graph(NamedTuple):
    """A convolution's arguments after ``x``, for ``conv(x, *graph)``."""

    edge_index: Tensor
    edge_geom: Tensor
    edge_attr: None
    size: tuple[int, int]


def resolution_key(name: str, k: int) -> str:
    return f"{name}_{k}" if k else name


class Hierarchy(Data):
    """Resolutions ``k`` from 0, the finest, to ``depth - 1``. It batches like any ``Data``.

    Resolution 0 has the plain attribute names, so ``x`` and ``batch`` are its own.
    """

    @classmethod
    def from_nested(
        cls, surfaces: Sequence[Data], kept: Sequence[Tensor], group: PlanarGroup
    ) -> Self:
        """Join surfaces where node ``i`` of number ``k + 1`` is node ``kept[k][i]`` of ``k``.

        The two must count directions alike. Going down, a node hears from its own place and that
        place's neighbours; going up reverses those edges.
        """
        out = cls(**surfaces[0].to_dict())
        out.level_sizes = torch.tensor([[surface.num_nodes for surface in surfaces]])
        for k, (fine, places) in enumerate(zip(surfaces, kept, strict=False)):
            for name in ("pos", "frame", "edge_index", "edge_geom"):
                out[resolution_key(name, k + 1)] = surfaces[k + 1][name]
            own = torch.arange(len(places), device=places.device)
            coarse = places.new_full((fine.num_nodes,), -1).index_put_((places,), own)
            sender, receiver = fine.edge_index[0], coarse[fine.edge_index[1]]
            singular = singular_nodes(fine.edge_index, fine.edge_geom, fine.num_nodes, group)[
                places
            ]
            centers = center_edges(group, singular, fine.edge_geom.dtype)
            ends = [torch.stack([places, own]), torch.stack([sender, receiver])[:, receiver >= 0]]
            down_index = out[resolution_key("down_index", k)] = torch.cat(ends, dim=1)
            down_geom = out[resolution_key("down_geom", k)] = torch.cat(
                [centers, fine.edge_geom[receiver >= 0]]
            )
            out[resolution_key("up_index", k)], out[resolution_key("up_geom", k)] = (
                down_index.flip(0),
                _reverse(down_geom),
            )
        return out

    @property
    def depth(self) -> int:
        return self.level_sizes.size(1)

    def count(self, k: int) -> int:
        """The number of nodes at resolution ``k``."""
        return self[resolution_key("pos", k)].size(0)

    def graph_keys(self) -> list[tuple[str, str, int, int]]:
        """Each graph's two attribute names, and the resolutions of its senders and receivers."""
        ends = [("edge", k, k) for k in range(self.depth)]
        for k in range(self.depth - 1):
            ends += [("down", k, k + 1), ("up", k + 1, k)]
        return [
            (resolution_key(f"{n}_index", min(a, b)), resolution_key(f"{n}_geom", min(a, b)), a, b)
            for n, a, b in ends
        ]

    def _graph(self, name: str, senders: int, receivers: int) -> Graph:
        k = min(senders, receivers)
        if k < 0 or max(senders, receivers) >= self.depth:
            raise IndexError(f"This hierarchy has resolutions 0 to {self.depth - 1}")
        size = self.count(senders), self.count(receivers)
        finest = self.edge_geom  # reading it checks that the mesh has not changed
        key = resolution_key(f"{name}_geom", k)
        geometry = finest if key == "edge_geom" else self[key]
        return Graph(self[resolution_key(f"{name}_index", k)], geometry, None, size)

    def within(self, k: int) -> Graph:
        """The edges of resolution ``k``."""
        return self._graph("edge", k, k)

    def down(self, k: int) -> Graph:
        """From resolution ``k`` to ``k + 1``, for a strided convolution or for pooling."""
        return self._graph("down", k, k + 1)

    def up(self, k: int) -> Graph:
        """From resolution ``k + 1`` to ``k``, for unpooling or a transposed convolution."""
        return self._graph("up", k + 1, k)

    def surface(self, k: int) -> Data:
        """Resolution ``k`` as a plain ``Data``, which shares its tensors with this one."""
        names = "pos", "frame", "edge_index", "edge_geom"
        return Data(**{name: getattr(self, resolution_key(name, k)) for name in names})

    def batch_at(self, k: int) -> Tensor:
        """The graph of each node of resolution ``k``."""
        return torch.repeat_interleave(self.level_sizes[:, k], output_size=self.count(k))

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if match := re.fullmatch(r"(edge|down|up)_index(?:_(\d+))?", key):
            k = int(match[2] or 0)
            ends = {"edge": (k, k), "down": (k, k + 1), "up": (k + 1, k)}[match[1]]
            return torch.tensor([[self.count(end)] for end in ends], device=value.device)
        return super().__inc__(key, value, *args, **kwargs)


# So that a data set of hierarchies loads with weights_only=True.
torch.serialization.add_safe_globals([Hierarchy])


def _reverse(edge_geom: Tensor) -> Tensor:
    edges = SurfaceEdges.unpack(edge_geom.double())
    sign = 1 - 2 * edges.flip
    return edges._replace(
        direction=(sign * (edges.direction + torch.pi - edges.turn)) % (2 * torch.pi),
        turn=(-sign * edges.turn) % (2 * torch.pi),
        singular=edges.is_singular(0) + 2 * edges.is_singular(1),
    ).pack(edge_geom.dtype)
