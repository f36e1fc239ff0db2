"""The type of a feature tensor."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from dataclasses import field as attribute
from typing import Any

import torch
from torch import Tensor

from ._e3nn import o3
from .group import Group, Irrep, Representation
from .planar import PlanarGroup
from .spatial import O3


@dataclass(frozen=True, repr=False)
class FieldType:
    """Runs of fields, in the order in which a feature tensor holds them.

    A run is stored as ``[count, dim]`` if it is ``interleaved``, which is e3nn's layout and the
    default. See :meth:`by_component` for the other.
    """

    group: Group
    runs: tuple[tuple[int, Representation], ...]
    interleaved: bool = True
    dim: int = attribute(init=False, compare=False)
    num_fields: int = attribute(init=False, compare=False)

    def __post_init__(self) -> None:
        # Plain attributes, since every call of a layer reads them.
        object.__setattr__(self, "dim", sum(count * field.dim for count, field in self.runs))
        object.__setattr__(self, "num_fields", sum(count for count, _ in self.runs))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @property
    def is_permutation(self) -> bool:
        """Whether all fields are scalar or regular."""
        return all(field.is_permutation for _, field in self.runs)

    def __repr__(self) -> str:
        return "+".join(f"{count}x{field.name}" for count, field in self.runs)

    def __add__(self, other: "FieldType") -> "FieldType":
        other = field_type(other, self.group)
        layouts = {each.interleaved for each in (self, other) if each.dim > each.num_fields}
        if len(layouts) > 1:
            raise ValueError(f"{self} and {other} have different layouts, and cannot be joined")
        return FieldType(self.group, self.runs + other.runs, all(layouts))

    def by_component(self) -> "FieldType":
        """The same fields with each run stored as ``[dim, count]``, the kernels' own layout.

        Give this type to the layers inside a model, and they skip the conversions between them.
        Their weights are the same in both layouts, and ``other.join(self.split(x))`` converts.
        """
        return replace(self, interleaved=False)

    def component_fields(self) -> Tensor:
        """The number of the field that each column belongs to, ``[dim]``."""
        numbers = torch.arange(self.num_fields).split([count for count, _ in self.runs])
        pairs = zip(numbers, self.runs, strict=True)
        return self.join([each[:, None].expand(-1, field.dim) for each, (_, field) in pairs])

    def scalars(self, count: int) -> "FieldType":
        """``count`` invariant fields of the same group."""
        return field_type(f"{count}x0e", self.group)

    def placed_irreps(self) -> Iterator[tuple[int, int, int, Irrep]]:
        """Each irrep of each run: the run, its count, the irrep's first component, the irrep."""
        for run, (count, field) in enumerate(self.runs):
            for start, irrep in field.placed_irreps():
                yield run, count, start, irrep

    def check(self, x: Tensor) -> None:
        if x.dim() == 0 or x.size(-1) != self.dim:
            raise ValueError(
                f"Fields {self} need features of width {self.dim}, but got shape {list(x.shape)}"
            )

    def split(self, x: Tensor) -> list[Tensor]:
        """Views ``[..., count, dim]``, one for each run."""
        self.check(x)
        parts = x.split([count * field.dim for count, field in self.runs], dim=-1)
        pairs = zip(parts, self.runs, strict=True)
        if self.interleaved:
            return [part.unflatten(-1, (count, field.dim)) for part, (count, field) in pairs]
        return [part.unflatten(-1, (field.dim, count)).mT for part, (count, field) in pairs]

    def join(self, parts: list[Tensor]) -> Tensor:
        """The inverse of :meth:`split`."""
        flat = [(part if self.interleaved else part.mT).flatten(-2) for part in parts]
        return flat[0] if len(flat) == 1 else torch.cat(flat, dim=-1)

    def transform(self, x: Tensor, angle: Tensor, flip: Tensor | None = None) -> Tensor:
        """Act on ``[..., N, dim]`` with one element of a planar group for each of the N rows."""
        if not isinstance(self.group, PlanarGroup):
            raise TypeError("Rotate fields in 3D with e3nn's Irreps.D_from_matrix")
        flip = torch.zeros_like(angle) if flip is None else flip
        return self.join(
            [
                part @ self.group.matrices(field, angle, flip).to(x).mT
                for part, (_, field) in zip(self.split(x), self.runs, strict=True)
            ]
        )


def as_group(group: Group | str) -> Group:
    if isinstance(group, Group):
        return group
    return O3() if group.upper() in ("O3", "O(3)") else PlanarGroup.from_name(group)


def planar_group(group: Group | str) -> PlanarGroup:
    if not isinstance(found := as_group(group), PlanarGroup):
        raise ValueError(f"A surface needs a group of the plane, such as 'C4', not {found}")
    return found


def field_type(fields: Any, group: Group | str | None = None) -> FieldType:
    """Read a string, e3nn's ``Irreps`` or a number of scalars. The default group is O(3)."""
    fields = f"{fields}x0e" if isinstance(fields, int) else fields
    if isinstance(fields, FieldType):
        if group is not None and fields.group != as_group(group):
            raise ValueError(f"Fields {fields} belong to {fields.group}, not to {group}")
        return fields
    if group is None and any(name in str(fields) for name in ("scalar", "vector", "regular")):
        raise ValueError(f"Fields '{fields}' need a group, such as group='C6'")
    group = O3() if group is None else as_group(group)
    text = str(o3.Irreps(fields) if isinstance(group, O3) else fields)
    return FieldType(group, tuple(run for run in group.parse(text) if run[0]))
