import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from .._expect import expect
from ..geometry import edge_vectors
from ..kernels import fixed_weights


class Energetics(NamedTuple):
    energy: Tensor  # as the model returns it
    forces: Tensor  # [N, 3]
    stress: Tensor | None  # [G, 3, 3], with ASE's sign: positive under tension


class ForceField(torch.nn.Module):
    """Conservative forces and stress, as derivatives of any model's energy.

    If the data has an ``edge_geom`` from :class:`~pyg_gauge.transforms.RadiusGraph`, the model gets
    one that follows the positions. Forces have gradients of their own in training mode, or if
    ``pos`` requires them. It works under ``no_grad`` and ``inference_mode`` too.

    Args:
        model: Maps a ``Data`` or ``Batch`` to one energy for each graph. If it gives several
            columns, the first is the energy.
        stress: Compute it. That of a graph with no periodic axis is zero.
        inputs: Pass these attributes in place of the data, such as ``("z", "pos", "batch")`` for
            PyG's SchNet.
    """

    def __init__(
        self, model: Callable[..., Tensor], stress: bool = False, inputs: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.model, self.stress, self.inputs = model, stress, tuple(inputs)
        self.training = getattr(model, "training", True)

    def forward(self, data: Data) -> Energetics:
        recording = torch.is_grad_enabled()
        twice = recording and (self.training or data.pos.requires_grad)
        weights = nullcontext() if twice else fixed_weights()
        with torch.inference_mode(False), torch.enable_grad(), weights:
            data = _differentiable_copy(data)
            variables = [data.pos]
            if self.stress:
                volumes = _volumes(data)
                variables.append(data.pos.new_zeros(len(volumes), 3, 3, requires_grad=True))
                _strain(data, variables[1])
            if "edge_geom" in data:
                shift, cell = getattr(data, "edge_shift", None), getattr(data, "cell", None)
                dtype = data.edge_geom.dtype  # reading it checks that the edges are current
                data.edge_geom = edge_vectors(
                    data.pos, data.edge_index, shift, cell, data.batch
                ).to(dtype)
            energy = self.model(*[getattr(data, name) for name in self.inputs] or [data])
            total = (energy[:, 0] if energy.dim() == 2 else energy).sum()
            gradients: Sequence[Any] = [None]
            if total.requires_grad:
                gradients = torch.autograd.grad(
                    total, variables, create_graph=twice, allow_unused=True
                )
        if gradients[0] is None:
            raise ValueError(
                "The model's energy does not depend on 'pos'. It must compute its geometry from "
                "'pos' or 'edge_geom', without detaching them."
            )
        stress = gradients[1] / volumes[:, None, None] if self.stress else None
        return Energetics(energy if twice else energy.detach(), -gradients[0], stress)


def _differentiable_copy(data: Data) -> Data:
    data = copy.copy(data).apply(
        lambda each: each.clone() if isinstance(each, Tensor) and each.is_inference() else each
    )
    if not data.pos.requires_grad:
        data.pos = data.pos.detach().requires_grad_()
    return data


def _volumes(data: Data) -> Tensor:
    """Infinite for a graph with no periodic axis."""
    if "cell" not in data:
        raise ValueError("Stress needs a 'cell'")
    a, b, c = data.cell.detach().reshape(-1, 3, 3).to(data.pos).unbind(1)
    volumes = (a * torch.linalg.cross(b, c)).sum(1).abs()  # det would make a GPU wait
    if "pbc" in data:
        volumes = volumes.where(data.pbc.reshape(-1, 3).any(dim=1), torch.inf)
    expect(
        (volumes > 0).all(), "Stress needs a cell with a volume: give a slab a third cell vector"
    )
    return volumes


def _strain(data: Data, strain: Tensor) -> None:
    strain = (strain + strain.mT) / 2
    at_atoms = strain if data.batch is None else strain.index_select(0, data.batch)
    data.pos = data.pos + (data.pos[:, :, None] * at_atoms).sum(dim=1)
    cell = data.cell.reshape(-1, 3, 3).to(strain)
    data.cell = (cell + (cell[..., None] * strain[:, None]).sum(dim=2)).view(data.cell.shape)
