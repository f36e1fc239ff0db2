import torch
from torch import Tensor
from torch_geometric.data import Data

from ..geometry import Hierarchy
from ..groups import FieldType


class HoldsSpheres(torch.nn.Module):
    """Its geometry follows its device and dtype, and is not saved with it."""

    def __init__(self, spheres: Hierarchy) -> None:
        super().__init__()
        self.geometry = torch.nn.Module()
        for name, tensor in spheres.items():
            self.geometry.register_buffer(name, tensor, persistent=False)

    @property
    def spheres(self) -> Hierarchy:
        return Hierarchy(**dict(self.geometry.named_buffers()))


class SphereNet(HoldsSpheres):
    """A network that needs nothing but a field."""

    network: torch.nn.Module

    def __init__(self, in_fields: FieldType, spheres: Hierarchy) -> None:
        super().__init__(spheres)
        self.in_fields = in_fields

    def forward(self, x: Tensor | Data, spheres: Hierarchy | None = None) -> Tensor:
        """Take ``x`` on the model's own spheres, unless others are given or ``x`` is such."""
        out = self.network(*self._read(x, spheres))
        if not hasattr(self, "out_fields"):  # one result for each sphere
            return out
        return out.reshape(*(x.x if isinstance(x, Data) else x).shape[:-1], out.size(-1))

    def _spheres_for_a_call(self) -> Hierarchy:
        return self.spheres

    def _read(self, x: Tensor | Data, spheres: Hierarchy | None) -> tuple[Tensor, Hierarchy]:
        """Features and their geometry. A batch of plain spheres becomes ``[B, N, dim]``."""
        data, features = (x, x.x) if isinstance(x, Data) else (None, x)
        spheres = data if spheres is None and isinstance(data, Hierarchy) else spheres
        if spheres is not None:
            return features, spheres
        spheres = self._spheres_for_a_call()
        count, given = spheres.count(0), features.size(-2) if features.dim() > 1 else 0
        if given != count * getattr(data, "num_graphs", 1):
            raise ValueError(
                f"This model takes fields on {count} nodes, got {list(features.shape)}"
            )
        if data is None or features.dim() > 2:
            return features, spheres
        if (
            "frame" in data
            and (data.frame.view(-1, count, 2, 3) - spheres.frame).abs().max() > 1e-4
        ):
            raise ValueError("A sphere in another gauge must come as a whole hierarchy")
        return features.unflatten(-2, (-1, count)), spheres
