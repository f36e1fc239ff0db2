"""What the outputs of a model of atoms stand for."""

from typing import Any, NamedTuple

from .atomistic import AtomisticModel

_AXES = {"vector": 1, "tensor": 2}


class Quantity(NamedTuple):
    """One thing that a model predicts."""

    name: str
    outputs: list[int]  # its columns of the model's flattened output
    unit: str = ""
    classes: tuple[str, ...] = ()  # sorted, so that all models of one task agree on the order
    axes: int = 0  # 1 for a vector, and 2 for a tensor
    per_atom: bool = False  # then it comes from the model's atom_outputs, and has no columns

    @property
    def is_energy(self) -> bool:
        return self.unit == "eV" and not self.axes

    def __str__(self) -> str:
        detail = ", ".join(self.classes) or self.unit or ("", "a vector", "a tensor")[self.axes]
        name = f"{self.name} of each atom" if self.per_atom else self.name
        return f"{name} ({detail})" if detail else name

    @property
    def result_name(self) -> str:
        """For a label of each atom, among the results that a potential has of its own."""
        return f"predicted_{self.name}" if self.name in ("energies", "forces") else self.name


def quantities_of(model: Any) -> list[Quantity]:
    """Those of whole structures in the order of the model's outputs, then those of each atom."""
    widths = (
        getattr(model, "config", {}).get("atom_targets", {})
        if isinstance(model, AtomisticModel)
        else {}
    )
    of_atoms = [
        Quantity(name, [], axes=width // 3, per_atom=True) for name, width in widths.items()
    ]
    return _of_structures(model) + of_atoms


def _of_structures(model: Any) -> list[Quantity]:
    info, readout = getattr(model, "info", {}), getattr(model, "readout", "sum")
    if not isinstance(readout, list):
        name, axes = info.get("target", "prediction"), _AXES.get(readout, 0)
        return [Quantity(name, list(range(3**axes)), info.get("unit", ""), axes=axes)]
    quantities, start = [], 0
    for each in info.get("targets", [{"target": f"prediction_{n}"} for n in range(len(readout))]):
        classes = each.get("classes", [])
        outputs = [start + classes.index(name) for name in sorted(classes)] or [start]
        quantities.append(
            Quantity(each["target"], outputs, each.get("unit", ""), (*sorted(classes),))
        )
        start += len(outputs)
    return quantities


def why_not_of_atoms(model: Any) -> str | None:
    """A user's own module is taken on trust."""
    if type(model).__module__.startswith("pyg_gauge") and not isinstance(model, AtomisticModel):
        return f"{type(model).__name__} is no model of atoms"
    return None


def why_no_potential(model: Any) -> str | None:
    """Why the gradients of the model's output are no forces, if they are not."""
    info = getattr(model, "info", {})
    if objection := why_not_of_atoms(model):
        return objection
    if getattr(model, "readouts", ["sum"])[:1] != ["sum"] or (
        "target" in info and info.get("unit") != "eV"
    ):
        given = info.get("target") or model.readout or quantities_of(model)[0]
        return f"This model gives {given}, not an energy"
    if "target" in info and not info.get("forces"):
        return (
            "This model did not learn from forces, so its own would be wrong. Train it with "
            "forces, or get its energies from 'pyg-gauge predict'."
        )
    return None
