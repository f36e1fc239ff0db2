"""The elements of a PLY file.

trimesh and meshio misread binary faces of mixed sizes, or with colours, and know no strips.
"""

import re
import struct

import numpy as np

from ..geometry.triangles import Array

# The codes of NumPy and of struct. Most types have two names.
_NAMES = "char uchar short ushort int uint int8 uint8 int16 uint16 int32 uint32 int64 uint64"
_TYPES = dict(zip(_NAMES.split(), "bBhHiIbBhHiIqQ", strict=True))
_TYPES |= {"float": "f", "float32": "f", "double": "d", "float64": "d"}


def read_elements(content: bytes) -> dict[str, dict[str, Array]]:
    """Each element's properties. A list's rows are joined, with their sizes in ``NAME sizes``."""
    header, *rest = re.split(rb"[\r\n][ \t]*end_header[ \t]*(?:\r\n|\r|\n)", content, maxsplit=1)
    if not rest or not (layout := re.search(rb"(?m)^[ \t]*format\s+(\w+)", header)):
        raise ValueError("It has no whole PLY header")
    body, types, order = rest[0], _TYPES, ">" if b"big" in layout[1] else "<"
    if layout[1] == b"ascii":  # read as a binary file of doubles, whatever its header says
        body, types = np.array(body.split(), "<f8").tobytes(), dict.fromkeys(_TYPES, "d")

    elements, offset = {}, 0
    for block in re.split(r"\n[ \t]*element\s", header.decode("latin-1"))[1:]:
        name, count = block.split()[:2]
        properties = {}
        for *kinds, key in map(str.split, re.findall(r"\n[ \t]*property\s(.*\w)", block)):
            if not types.keys() >= {*kinds} - {"list"}:
                raise ValueError(f"Its property '{key}' has the unknown type {' '.join(kinds)}")
            properties[key] = [types[kind] for kind in kinds if kind != "list"]
        try:
            elements[name], offset = _read_rows(body, offset, int(count), properties, order)
        except (ValueError, struct.error):
            raise ValueError(f"It ends before the last of its {count} '{name}' rows") from None
    if body[offset:] if layout[1] == b"ascii" else body[offset:].strip():
        raise ValueError("It holds more than its header announces")
    return elements


def _read_rows(
    body: bytes, offset: int, count: int, properties: dict[str, list[str]], order: str
) -> tuple[dict[str, Array], int]:
    """One element's columns, and the offset after them."""
    if all(len(codes) == 1 for codes in properties.values()):
        row = np.dtype([(key, order + code) for key, (code,) in properties.items()])
        table = np.frombuffer(body, row, count, offset) if properties else np.zeros(0, row)
        return {key: table[key] for key in properties}, offset + table.nbytes

    def take(layout: str) -> tuple[float, ...]:
        nonlocal offset
        values = struct.unpack_from(order + layout, body, offset)
        offset += struct.calcsize(order + layout)
        return values

    columns: dict[str, list[float]] = {
        key + end: [] for key in properties for end in ("", " sizes")
    }
    for _ in range(count):
        for key, codes in properties.items():
            size = int(take(codes[0])[0]) if len(codes) > 1 else 1
            columns[key] += take(f"{size}{codes[-1]}")
            columns[f"{key} sizes"].append(size)
    return {key: np.array(values) for key, values in columns.items()}, offset
