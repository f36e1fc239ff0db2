"""Files with a class for each vertex of a mesh."""

import re
from pathlib import Path

from .labels import class_name
from .text import decode

_NUMBER = r"[-+]?\.?\d[-+.\deE]*"
# Several numbers, or a number beside a separator: further columns, or a decimal comma.
_COLUMNS = re.compile(rf"{_NUMBER}( +({_NUMBER}|nan))+|{_NUMBER} *[,;\t].*|.*[,;\t] *{_NUMBER}")


def read_vertex_labels(path: Path, vertices: int, nodes: int) -> list[str | None]:
    """A class name for each vertex of the mesh's file, or for each of the fewer joined nodes.

    A missing label is ``None``. A blank line is one if the count is right only with it.
    """
    try:
        lines = decode(path.read_bytes()).rstrip().split("\n")
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    # NumPy starts a header with "# ". Spreadsheets add quotes, and separators for empty cells.
    cells = [
        (number, line.strip().rstrip(",;\t ").strip('"').strip())
        for number, line in enumerate(lines, 1)
        if not re.match(r"\s*#(\s|$)", line)
    ]
    filled = [cell for cell in cells if cell[1]]
    names: dict[str, str | None] = {"": None}
    for number, text in filled:
        if text not in names:
            names[text] = _class_name(text, f"Line {number} of {path}")
    for count in (vertices, nodes):
        for found in (filled, cells):
            if len(found) == count:
                return [names[text] for _, text in found]
    raise ValueError(
        f"{path.name}'s mesh has {vertices} vertices, but its label file has {len(filled)} labels. "
        f"Give one a line in {path}, with no title."
    )


def _class_name(text: str, place: str) -> str | None:
    if _COLUMNS.fullmatch(text):
        raise ValueError(
            f"{place} is '{text[:40]}', which has several columns or a decimal comma. "
            "Give one class a line."
        )
    try:
        return class_name(text)
    except ValueError as error:
        raise ValueError(f"{place} {error}. Only classes can be learned on meshes.") from None
