"""Which variables of weather files a model reads or writes, and in what order."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from ..groups import FieldType, field_type


class Variable(NamedTuple):
    """Pressure levels are in hPa, whatever the unit of their ``vertical`` coordinate."""

    name: str
    attrs: dict[str, str]  # its units, and its standard and long names
    levels: Sequence[float] = ()
    vertical: str = ""
    vertical_attrs: dict[str, str] = {}  # noqa: RUF012 (never changed)

    @property
    def units(self) -> str:
        return self.attrs.get("units", "")

    @property
    def channels(self) -> list["Channel"]:
        return [Channel(self, level) for level in self.levels] or [Channel(self, None)]


class Channel(NamedTuple):
    variable: Variable
    level: float | None

    def __str__(self) -> str:
        return self.variable.name + ("" if self.level is None else f"@{self.level:g}")


class Layout(NamedTuple):
    """The channels of a state: all scalars, then each vector's eastward and northward parts."""

    scalars: Sequence[Variable] = ()
    vectors: Sequence[tuple[Variable, Variable]] = ()

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        vectors = [(Variable(**east), Variable(**north)) for east, north in config["vectors"]]
        return cls([Variable(**each) for each in config["scalars"]], vectors)

    def config(self) -> dict[str, Any]:
        def plain(variable: Variable) -> dict[str, Any]:
            return variable._asdict() | {"levels": list(variable.levels)}

        vectors = [list(map(plain, pair)) for pair in self.vectors]
        return {"scalars": list(map(plain, self.scalars)), "vectors": vectors}

    @property
    def variables(self) -> list[Variable]:
        return [*self.scalars, *(each for pair in self.vectors for each in pair)]

    @property
    def channels(self) -> list[Channel]:
        found = [channel for each in self.scalars for channel in each.channels]
        for east, north in self.vectors:
            for channel in east.channels:
                found += [channel, channel._replace(variable=north)]
        return found

    @property
    def counts(self) -> tuple[int, int]:
        """The number of scalar fields, and of vector fields."""
        scalars = sum(len(each.channels) for each in self.scalars)
        return scalars, sum(len(east.channels) for east, _ in self.vectors)


def scalars_and_vectors(scalars: int, vectors: int, group: str = "C6") -> FieldType:
    return field_type(f"{scalars}xscalar+{vectors}xvector", group)


_SPELLINGS = {
    r"kelvins?|degk|degrees?_?k": "K",
    r"celsius|degrees?_?c(elsius)?|degc|°c": "degC",
    r"pascals?": "Pa",
    r"millibars?|mbar|mb|hpa": "hPa",
    r"met(er|re)s?|gpm": "m",
    r"sec(ond)?s?": "s",
}


def same_units(first: str, second: str) -> bool:
    """Whether two spellings, such as ``m/s`` and ``m s**-1``, agree. Unstated units do."""
    return not first or not second or _powers(first) == _powers(second)


def _powers(units: str) -> list[tuple[str, int]]:
    found = []
    factor = r"(/?)\s*((?:[^\W\d]|[%°])+|\d+(?:\.\d+)?(?:e-?\d+)?)(?:\*\*|\^)?(-?\d+)?"
    for divides, name, power in re.findall(factor, units.replace("²", "2")):
        usual = (plain for each, plain in _SPELLINGS.items() if re.fullmatch(each, name.lower()))
        found.append((next(usual, name), int(power or 1) * (-1 if divides else 1)))
    return sorted(found)
