"""Which key of a file holds the label for each thing that a model predicts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...datasets._labels import Labels, _match, _stated_unit
from ...readers.labels import ENERGY_UNITS, unit_in
from ..quantities import quantities_of, why_no_potential


class LabelOptions(NamedTuple):
    """What the user said, under the names that ``AtomsDataset`` has."""

    energy: str | None
    forces: str | None
    stress: str | None
    targets: list[str]
    classes: list[str]
    energy_unit: str | None


class Keys:
    """Refuses options that do not suit the model, before any file is read.

    Attributes:
        named: The keys that the user gave, which every file must have.
        learned_energy: The key of the model's energy in training, if it has an energy.
    """

    def __init__(self, model: Any, options: LabelOptions) -> None:
        self.quantities, self._trained = (
            quantities_of(model),
            getattr(model, "info", {}).get("labels", {}),
        )
        objection, first = why_no_potential(model), self.quantities[0]
        self.is_potential = objection is None
        self.has_energy = self.is_potential or first.is_energy
        self.learned_energy = (self._trained.get("energy") or first.name) * self.has_energy
        if objection and (options.forces or options.stress):
            raise ValueError(f"There are no forces or stress to score. {objection}")
        if not self.has_energy and (options.energy or options.energy_unit):
            raise ValueError(f"This model gives {first}, and no energy. Name its key as a target.")
        if options.energy_unit and not unit_in(options.energy_unit):
            units = ", ".join(ENERGY_UNITS)
            raise ValueError(f"The energy's unit must be one of {units}, not {options.energy_unit}")
        places = range(self.has_energy, len(self.quantities))
        numbers = [place for place in places if not self.quantities[place].classes]
        if self.has_energy and not options.energy and len(options.targets) == len(numbers) + 1:
            # One of QM9's targets is an energy too.
            options = options._replace(energy=options.targets[0], targets=options.targets[1:])
        self._options = options
        self._targets = self._assign(numbers, options.targets, "targets")
        categories = [place for place in places if place not in numbers]
        self._classes = self._assign(categories, options.classes, "classes")
        self.named = [*filter(None, options[:3]), *options.targets, *options.classes]

    def _assign(self, places: list[int], keys: list[str], kind: str) -> dict[str, int]:
        """The key for each of these quantities that is to be scored."""
        names = [self.quantities[place].name for place in places]
        own = {name.lower(): place for name, place in zip(names, places, strict=True)}
        if all(key.lower() in own for key in keys):
            return {key: own[key.lower()] for key in keys or names}
        if len(set(keys)) != len(places) or len(keys) != len(places):
            choice = (
                f"{', '.join(names)}: name some of them, or a key for each" if names else "none"
            )
            raise ValueError(
                f"{', '.join(keys)} cannot be scored. The model's {kind} are {choice}."
            )
        return dict(zip(keys, places, strict=True))

    def for_file(self, records: Sequence[dict[str, Any]]) -> tuple[Labels, dict[str, int]]:
        """A reader for the labels of these records, and the quantity behind each of its keys."""
        present = {key.lower() for labels in records for key in labels}
        energy = self._energy_key(present)
        # How training read forces and units says nothing about another energy.
        trained = self._trained if (energy or "").lower() == self.learned_energy.lower() else {}

        def derivative(kind: str) -> str | None:
            if not self.is_potential:
                return ""
            if (named := getattr(self._options, kind)) is not None:
                return named
            key = trained.get(kind)
            return key if not key or key.lower() in present else None

        unit = unit_in(self._options.energy_unit or "")
        if not unit and (learned := trained.get("energy_unit")):
            stated = (_stated_unit(each, _match(each, energy or ""), False) for each in records)
            unit = None if any(stated) else learned
        categories: dict[str, list[str]] = {key: [] for key in self._classes}
        derivatives = derivative("forces"), derivative("stress")
        reader = Labels(energy, *derivatives, list(self._targets), categories, unit)
        return reader, ({energy: 0} if energy else {}) | self._targets | self._classes

    def _energy_key(self, present: set[str]) -> str | None:
        if self._options.energy or not self.has_energy:
            return self._options.energy or None
        # A total energy is the same thing under any name, which QM9's gap is not.
        is_total = self.is_potential or "energy" in self._trained
        choices = self.learned_energy, *["energy", "REF_energy"] * is_total
        return next((key for key in choices if key.lower() in present), choices[0])
