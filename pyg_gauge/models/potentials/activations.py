"""The nonlinear steps of :class:`NequIP`."""

import math
from collections.abc import Callable
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ... import nn
from ...groups import FieldType
from ...kernels import EdgeProduct, Index, Operand, Path, Segment, Slot, Term, contract
from ...nn.base.constant import Constant
from ...nn.base.layout import segments

_ACTIVE, _OUT, _GATED = range(3)


def shifted_softplus(x: Tensor) -> Tensor:
    return functional.softplus(x) - math.log(2)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "elu": functional.elu,
    "gelu": functional.gelu,
    "mish": functional.mish,
    "relu": functional.relu,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "softplus": functional.softplus,
    "ssp": shifted_softplus,
    "tanh": torch.tanh,
}


class GatedActivation(torch.nn.Module):
    """e3nn's ``Gate``: activate scalars, and multiply each other field by an activated scalar.

    Args:
        in_fields: One run for each irrep, with the scalars first. The even ones end in the gates.
        out_fields: The same runs without the gates, in any order, which is that of the gates.
        acts: A name and a constant factor for each of ``"0e"``, ``"0o"`` and ``"gates"``.
    """

    def __init__(self, in_fields: FieldType, out_fields: FieldType, acts: dict[str, Any]) -> None:
        super().__init__()
        self.in_fields, self.out_fields = in_fields, out_fields
        gated = [(count, field.name) for count, field in out_fields.runs if field.dim > 1]
        counts = {field.name: count for count, field in out_fields.runs}
        # The stretches of scalars: their width, the run that they become or scale, and their role.
        scalars: list[tuple[int, str, str]] = []
        for _, field in (run for run in in_fields.runs if run[1].dim == 1):
            scalars.append((counts[field.name], field.name, field.name))
            scalars += [(*run, "gates") for run in gated] if field.name == "0e" else []
        rotating = FieldType(in_fields.group, tuple(r for r in in_fields.runs if r[1].dim > 1))
        by_function = groupby(scalars, key=lambda stretch: acts[stretch[2]][0])
        widths = [(name, sum(each[0] for each in group)) for name, group in by_function]
        self._functions = tuple(ACTIVATIONS[name] for name, _ in widths)
        self._widths = *(width for _, width in widths), *([rotating.dim] if gated else [])

        sources, targets = ([f.name for _, f in each.runs] for each in (rotating, out_fields))
        paths = []
        for n, (count, name, role) in enumerate(scalars):
            target = targets.index(name)
            components = range(out_fields.runs[target][1].dim)
            products: list[tuple[Slot, ...]] = [(Slot(_OUT, target, m),) for m in components]
            if role == "gates":
                source = sources.index(name)
                products = [(*each, Slot(_GATED, source, m)) for m, each in enumerate(products)]
            factor = (Term(acts[role][1], (Slot(_ACTIVE, n, 0),)),)
            paths.append(Path(count, (factor, tuple(Term(1.0, each) for each in products))))
        active = tuple(Segment(count) for count, _, _ in scalars)
        operands = (
            Operand("scalars", Index.RECEIVER, active, polynomial=True),
            Operand("out", Index.RECEIVER, segments(out_fields)),
            Operand("gated", Index.RECEIVER, segments(rotating.by_component()), polynomial=True),
        )
        self._form = EdgeProduct(operands if gated else operands[:_GATED], tuple(paths))

    def forward(self, x: Tensor) -> Tensor:
        parts, count = x.split(self._widths, dim=-1), len(self._functions)
        active = [act(part) for act, part in zip(self._functions, parts, strict=False)]
        scalars = active[0] if count == 1 else torch.cat(active, dim=-1)
        return contract(self._form, [scalars, None, *parts[count:]])


class RootMeanSquareNorm(torch.nn.Module):
    """Nequix's layer norm: one divisor for each node, and a learned factor for each field."""

    def __init__(self, fields: FieldType, eps: float = 1e-12) -> None:
        super().__init__()
        shares = [1 / (f.dim**2 * len(fields.runs)) for n, f in fields.runs for _ in range(n)]
        self.shares = Constant(torch.tensor(shares, dtype=torch.float64)[:, None])
        self.product, self.eps = nn.FieldProduct(fields), eps
        self.weight = torch.nn.Parameter(torch.ones(fields.num_fields))

    def forward(self, x: Tensor) -> Tensor:
        inverse = (self.product.dot(x, x) @ self.shares.value + self.eps).rsqrt()
        return self.product.scale(x, inverse * self.weight)
