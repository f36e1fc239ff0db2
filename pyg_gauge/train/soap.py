"""Adam in the eigenbasis of each weight matrix's gradients."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._private import add_to_each, multiply_each
from ..kernels import Replay
from ..kernels.matrices import multiply

_LONGEST_SIDE = 160  # longer matrices are cut, since a basis costs the cube of its size


class _Layout(NamedTuple):
    """All parameters as one vector, in which matrices of one shape follow each other."""

    order: Tensor
    inverse: Tensor
    shapes: list[torch.Size]

    def stacks(self, flat: Tensor) -> list[Tensor]:
        """Views of such a vector, one for each shape."""
        sizes = [shape.numel() for shape in self.shapes]
        parts = flat.split([*sizes, len(flat) - sum(sizes)])
        return [part.view(shape) for part, shape in zip(parts, self.shapes, strict=False)]


class _Direction(torch.nn.Module):
    """From a gradient to the direction of a step. It updates the optimizer's state in place."""

    def __init__(self, layout: _Layout, state: dict[str, Any]) -> None:
        super().__init__()
        self.layout, self.mean, self.square = layout, state["mean"], state["square"]
        self.bases, self.covariances = state["bases"], state["covariances"]

    def forward(
        self, gradient: Tensor, debiasing: Tensor, first: float, second: float, max_norm: float
    ) -> Tensor:
        gradient = gradient.index_select(0, self.layout.order)
        gradient /= (gradient.norm() / max_norm).clamp(min=1)
        for stack, (rows, columns), (left, right) in zip(
            self.layout.stacks(gradient), self.covariances, self.bases, strict=True
        ):
            multiply(stack, stack.mT, out=rows, keep=second)
            multiply(stack.mT, stack, out=columns, keep=second)
            multiply(multiply(left.mT, stack), right, out=stack)
        self.mean.lerp_(gradient, 1 - first)
        self.square.lerp_(gradient.square_(), 1 - second)
        update = self.mean * (self.square * debiasing + 1e-20).rsqrt_()
        for stack, (left, right) in zip(self.layout.stacks(update), self.bases, strict=True):
            multiply(multiply(left, stack), right.mT, out=stack)
        return update.index_select(0, self.layout.inverse)


class Soap(torch.optim.Optimizer):
    """SOAP (arXiv 2409.11321), which reaches a given error in far fewer steps than Adam.

    It takes the model, not its parameters, because our layers keep many matrices in one flat
    weight. Matrices of one shape are rotated together, and whatever is no matrix gets plain Adam.

    Args:
        model: A module whose parameters share a dtype and a device.
        lr: The learning rate, on Adam's scale.
        betas: The decay of the mean gradient, and of all second moments.
        weight_decay: As in AdamW.
        max_norm: The norm that the whole gradient is clipped to.
        refresh: The number of steps that a basis is kept for.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        lr: float = 3e-3,
        betas: tuple[float, float] = (0.9, 0.96),
        weight_decay: float = 0.0,
        max_norm: float = 1.0,
        refresh: int = 20,
    ) -> None:
        parameters = [each for each in model.parameters() if each.requires_grad]
        settings = {"lr": lr, "betas": betas, "weight_decay": weight_decay}
        super().__init__(parameters, settings | {"max_norm": max_norm, "refresh": refresh})
        self._sizes = [each.numel() for each in parameters]
        everything = torch.arange(sum(self._sizes))
        places = dict(zip(parameters, everything.split(self._sizes), strict=True))
        by_shape = defaultdict(list)
        for matrix in _matrices(model, places):
            matrix = matrix if len(matrix) >= matrix.size(1) else matrix.T
            for part in matrix.tensor_split(math.ceil(len(matrix) / _LONGEST_SIDE)):
                by_shape[part.shape].append(part)
        stacks = [torch.stack(parts) for parts in by_shape.values()]
        order = torch.cat([everything[:0], *(stack.flatten() for stack in stacks)])
        order = torch.cat([order, everything[~torch.isin(everything, order)]])
        order = order.to(parameters[0].device)
        self._layout = _Layout(order, order.argsort(), [stack.shape for stack in stacks])
        self._direction: Any = None

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        (group,) = self.param_groups
        parameters, (first, second) = group["params"], group["betas"]
        pieces = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        gradient = torch.cat([piece.reshape(-1) for piece in pieces])
        state = self.state[parameters[0]] or self._start(self.state[parameters[0]], gradient)
        steps = state["steps"] = state["steps"] + 1
        if self._direction is None or self._direction.module.mean is not state["mean"]:
            self._direction = Replay(_Direction(self._layout, state))
        debiasing = gradient.new_full((), 1 / (1 - second**steps))
        update = self._direction(gradient, debiasing, first, second, float(group["max_norm"]))

        if group["weight_decay"]:
            multiply_each(parameters, 1 - group["lr"] * group["weight_decay"])
        parts = update.split(self._sizes)
        updates = [part.view_as(each) for part, each in zip(parts, parameters, strict=True)]
        add_to_each(parameters, updates, alpha=-group["lr"] / (1 - first**steps))
        if steps == 10 or steps % group["refresh"] == 0:
            self._refresh(state)
        return loss

    def _start(self, state: dict[str, Any], gradient: Tensor) -> dict[str, Any]:
        bases = [
            [torch.eye(side).to(gradient).repeat(count, 1, 1) for side in sides]
            for count, *sides in self._layout.shapes
        ]
        state.update(
            steps=0,
            mean=torch.zeros_like(gradient),
            square=torch.zeros_like(gradient),
            bases=bases,
            covariances=[[torch.zeros_like(basis) for basis in pair] for pair in bases],
        )
        return state

    def _refresh(self, state: dict[str, Any]) -> None:
        """Find the eigenvectors anew, and carry both moments over to them."""
        if not state["square"].isfinite().all():
            raise FloatingPointError("Training diverged: a gradient is NaN or infinite")
        moments = self._layout.stacks(state["mean"]), self._layout.stacks(state["square"])
        for mean, square, bases, pair in zip(
            *moments, state["bases"], state["covariances"], strict=True
        ):
            fresh = [_eigenvectors(covariance) for covariance in pair]
            left, right = (old.mT @ new for old, new in zip(bases, fresh, strict=True))
            mean.copy_(left.mT @ mean @ right)
            square.copy_(left.square().mT @ square @ right.square())
            for basis, new in zip(bases, fresh, strict=True):
                basis.copy_(new)


def _eigenvectors(covariance: Tensor) -> Tensor:
    scaled = covariance / (covariance.amax(dim=(1, 2), keepdim=True) + 1e-30)
    # Distinct values on the diagonal keep the solver from failing where gradients are zero.
    scaled.diagonal(dim1=1, dim2=2).add_(torch.linspace(1e-9, 1e-8, scaled.size(1)).to(scaled))
    try:
        return torch.linalg.eigh(scaled).eigenvectors
    except torch.linalg.LinAlgError:
        return torch.linalg.eigh(scaled.double()).eigenvectors.to(scaled)


def _matrices(model: torch.nn.Module, places: dict[Any, Tensor]) -> Iterator[Tensor]:
    """Each weight matrix, as the places of its entries among all parameters."""
    places = dict(places)
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if (found := places.pop(parameter, None)) is None or not len(found):
                continue
            if name == "weight" and hasattr(module, "weight_matrices"):
                yield from module.weight_matrices(found.view_as(parameter))  # type: ignore[operator]
            elif parameter.dim() > 1:
                yield found.view(len(parameter), -1)
